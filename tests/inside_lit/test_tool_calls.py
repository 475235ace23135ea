"""Which RUN lines are rewritten, and which make a test hold its slot throughout."""

import pytest

from gpushard.inside_lit.gpu_tools.calls import ToolFinder

FINDER = ToolFinder(["tool", "/opt/bin/wrap"])
BOTH_SHELLS = pytest.mark.parametrize("is_bash", [False, True])


def marked(script, is_bash):
    """The script with @ where the shim would go."""
    lines = script.split(" ¶ ")
    for call in reversed(FINDER.calls(lines, is_bash=is_bash)):
        line = lines[call.line]
        lines[call.line] = f"{line[: call.column]}@{line[call.column :]}"
    return " ¶ ".join(lines)


@BOTH_SHELLS
@pytest.mark.parametrize(
    "expected",
    [
        "@tool",
        "%dbg(RUN: at line 1)  gen | @/a/bin/tool -x | FileCheck a.mlir",
        "gen|@tool|@tool;@tool&&@tool||@tool",
        "gen > a ¶ @tool a 2>&1 >b ¶ check < b",
        "@'/a b/tool' ¶ @\"tool\" ¶ @/a\\ b/tool",
        "not @tool ¶ /llvm/not --crash @tool ¶ ! @tool",
        "env A=1 'B=x y' not env -u C @tool",
        "env LD_LIBRARY_PATH=/lib @tool",
        "gen --out=tool.txt test/tool/a.mlir libtool tool-19 | @tool",
        "gen 'a | b (c) $(d) # &' \"(e) $F\" | @tool",
        "@wrap /a/tool --fast",
        "@tool --name=tool",
    ],
)
def test_plain_calls_are_found(expected, is_bash):
    assert marked(expected.replace("@", ""), is_bash) == expected


@BOTH_SHELLS
@pytest.mark.parametrize(
    "line",
    [
        "sh -c 'gen | tool'",
        "python run.py --with=/a/tool",
        "timeout 5 tool",
        "xargs tool",
        "xargs to'ol'",
        "env -i tool",
        "env RUNNER=tool script",
        "env PATH=/other tool",
        "export PATH=/other",
        "env LD_PRELOAD=libasan.so tool",
        "ulimit -v 1000",
        "trap '' PIPE",
        "source settings",
        "$RUNNER a",
        "server &",
        "cat << END",
        "echo 'open",
        "gen\ntool",
        "gen > tool",
        "for a in 1 2; do tool; done",
    ],
)
def test_one_doubtful_line_leaves_the_whole_test_alone(line, is_bash):
    assert FINDER.calls(["tool", line], is_bash=is_bash) == []


@pytest.mark.parametrize("word", ["$(gen)", "`gen`", '"$(gen)"', "<(gen)", "# note", "$'a'"])
def test_only_bash_gives_some_words_a_meaning(word):
    assert FINDER.calls([f"tool {word}"], is_bash=True) == []
    assert len(FINDER.calls([f"tool {word}"], is_bash=False)) == 1
