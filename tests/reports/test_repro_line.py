import json
import os
import re
import subprocess
import sys

import pytest

from gpushard.cli.options import split_words
from gpushard.model import suite
from gpushard.model.gpus import GpuRequest, PinMode
from gpushard.model.settings import LitCommand
from gpushard.reports.repro_line import repro_line
from tests.reports.journals import HOSTILE


@pytest.fixture
def paste(tmp_path):
    """Gives a line to bash, and returns the arguments and variables that its command got."""
    for name in ("gpushard", "gpushard-lit"):
        dump = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
        (tmp_path / name).write_text(f"#!{sys.executable} -S\n{dump}")
        (tmp_path / name).chmod(0o755)

    def paste(line, **inherited):
        assert line.isprintable()
        env = {**os.environ, "PATH": f"{tmp_path}:/usr/bin:/bin", "LC_ALL": "C.UTF-8", **inherited}
        return json.loads(subprocess.check_output(["bash", "-c", line], env=env, cwd=tmp_path))

    return paste


def lit_arguments(words):
    return split_words(words[-1].removeprefix("--lit-args="), "--lit-args")


def test_the_usual_line_is_short_and_has_no_path_of_the_ci_node(script):
    script.start(variables={"HIP_VISIBLE_DEVICES": "4,5", "LD_LIBRARY_PATH": "/ci"})
    script.plan(["conv/a.mlir"], suites=["ROCK E2E"])
    assert repro_line(script.log, [0]) == (
        "gpushard run --build-dir=build "
        r"""--lit-args='-v "--filter=^(?-i:ROCK E2E :: conv/a\.mlir)$"'"""
    )


def test_the_filter_selects_just_those_tests_whatever_their_names(script, paste):
    names = ["a.b", "A.B", "aXb", "a.b2", "x\\", "x|.*", "!! #", HOSTILE]
    script.start().plan([suite.Test(0, (name,)) for name in names])
    for tests in ([0], [4, 5, 6, 7]):
        words, _ = paste(repro_line(script.log, tests))
        pattern = re.compile(lit_arguments(words)[-1].removeprefix("--filter="), re.IGNORECASE)
        assert [t for t in range(len(names)) if pattern.search(script.log.name(t))] == tests
        assert ("--no-fail-fast" in words) == (len(tests) > 1)


def test_what_would_drop_the_test_goes_and_what_matters_stays(script, paste):
    kept = ["-v", "-D", f"text={HOSTILE.replace(chr(0), '')}\\", "--timeout=9"]
    dropped = ["--filter", "x", "--max-tests=1", "-oout.json", "--num-sh", "2", "--filter-failed"]
    variables = {"LIT_OPTS": "-a --run-shard=2", "LIT_FILTER_OUT": ".", "HSA_XNACK": "1 '$x\n"}
    script.start(
        lit=LitCommand(("python3",), "/ci/my lit", (*dropped, *kept), ("/ci/t", "/opt/t")),
        command=["gpushard", "run", "--lit", "my lit"],
        gpu_tools=("mlir-runner",),
        variables=variables,
    ).plan(1)
    words, environment = paste(repro_line(script.log, [0]), LIT_OPTS="-x", LIT_FILTER_OUT=".")
    options = ["--build-dir=build", "--lit=my lit", "--gpu-tool=mlir-runner"]
    assert words[:-1] == ["run", "t", "/opt/t", *options]
    assert lit_arguments(words)[:-1] == [*kept, "-a"]
    assert environment["HSA_XNACK"] == variables["HSA_XNACK"]
    assert not {"LIT_OPTS", "LIT_FILTER_OUT"} & set(environment)


def test_a_shard_is_found_under_any_core_count(script, paste):
    script.start().plan([suite.Test(0, ("Unit", "MathTests", "3", "64"), is_shard=True)])
    pattern = lit_arguments(paste(repro_line(script.log, [0]))[0])[-1].removeprefix("--filter=")
    assert re.search(pattern, "A :: Unit/MathTests/0/8")
    assert not re.search(pattern, "A :: Unit/MathTests2/0/8")


def test_a_run_behind_ninja_is_repeated_with_lits_command_line(script, paste):
    lit = LitCommand(("python3",), "/ci/bin/llvm-lit", ("-sv", "/ci/test"))
    script.start(lit=lit, build_dir=None, request=GpuRequest(pin=PinMode.ROCR)).plan(1)
    words, environment = paste(repro_line(script.log, [0]))
    assert words[:2] == ["-sv", "test"]
    assert environment["GPUSHARD_OPTS"] == "--lit=bin/llvm-lit --pin=rocr"
