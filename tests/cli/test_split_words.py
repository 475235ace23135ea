import shlex

import pytest

from gpushard.cli.options import split_words


@pytest.mark.parametrize("text", [r"--filter=conv\d+ -v", r"--filter a\.b\(c\)", "-Dx=d\\"])
def test_a_backslash_stays_as_under_rocmlirs_driver(text):
    assert split_words(text, "--lit-args") == text.split()


@pytest.mark.parametrize(
    "text",
    [
        r"""--filter='a b\d\' -D "x=it's \d" ''""",
        r"""-Dx=a\ b -Dy=\"c\" 'it'\''s'""",
        r'''-v "--filter=^(?-i:A :: x\\\\\.mlir)$" "-Dx=\"a\"\\"''',  # From a line to paste.
        r"--filter=conv\\d+",  # As 0.1.0 needed it.
        shlex.join(["it's\\", '\\"', "\\\\"]),
    ],
)
def test_quotes_work_as_in_a_shell(text):
    assert split_words(text + r" \d", "--lit-args") == [*shlex.split(text), r"\d"]
