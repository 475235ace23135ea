import pytest

from gpushard.inside_lit.gpu_tools.calls import all_calls
from gpushard.inside_lit.gpu_tools.names import SuitePaths, name_of

PLACES = SuitePaths(("/src/test", "/build/test"), ("/src/test/a/t.py", "/build/test/a/Output"))


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("opt -O2 < in", "opt"),
        ("not env A=1 /build/bin/opt", "opt"),
        ("/src/test/a/../Inputs/run.sh", "Inputs/run.sh"),
        ("/src/tests/run.sh", "run.sh"),
        ("/usr/bin/python3.11 -u /src/test/b/gen.py x", "python3.11 b/gen.py"),
        ("bash > log /opt/run.sh", "bash run.sh"),
        ("bash -ec a", "bash -c 'a'"),
        ("sh -e -c 'b; a | /bin/b'", "sh -c 'a; b'"),
        ("sh -c 'for n in 1 2; do a; done'", ""),
        ("sh -c 'a &'", ""),
        ("python -c 'import torch'", ""),
        ("python -m pytest", ""),
        ("python", ""),
        ("python gen.py", ""),
        ("python /src/test/a/t.py", ""),
        ("/build/test/a/Output/t.py.tmp.dir/a.out", ""),
        ("./a.out", ""),
        ("/usr/bin/sort", "sort"),
        ("/build/bin/sort", "./sort"),
        ("/build/bin/count 0", "count"),
        ("timeout 5 opt", ""),
    ],
)
def test_only_what_does_the_same_in_every_test_has_a_name(command, name):
    (call,) = all_calls([command], is_bash=False)
    assert name_of(call.words, PLACES) == name
