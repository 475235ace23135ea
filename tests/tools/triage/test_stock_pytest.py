"""Logs that pytest and pytest-xdist really printed."""

import pytest

from tests.tools.triage.shapes import SHAPES, TAGGED_SHAPES, each_line, facts

B = "test_x.py::TestB::test_b[1 - 2.hipErrorOutOfMemory]"
C, D, E = (f"test_x.py::test_{name}" for name in "cde")
HANG, MEMORY_FAULT = [("hang", 2)], [("memory-fault", None)]
XDIST = "-p xdist -n1"
# The suite's bug, then pytest's arguments.
EXPECTED = {
    "none": ("passed", 5, 5, [], []),
    "none -q": ("passed", 5, 5, [], []),
    "none -qq": (None, 5, None, [], []),
    "none -k absent": (None, 0, 0, [], []),
    "import": ("failed", 0, 5, ["test_y.py"], []),
    "fail -v --color=yes": ("failed", 5, 5, [B], []),
    "fail -x -rs": ("failed", 2, 5, [B], []),
    "fail -qx": ("failed", 2, None, [B], []),
    "interrupt": ("interrupted", 1, 5, [], []),
    "nested": ("failed", 5, 5, [B], []),
    "sticky": ("failed", 5, 5, [B, C, D, E], MEMORY_FAULT),
    "odd": ("failed", 5, 5, [B, C, D, E], []),
    "abort": ("interrupted", 1, 5, [], []),
    "abort -q": ("interrupted", 1, None, [], []),
    "hang -sv": ("infrastructure", 1, 5, [], HANG),
    f"hang -sv {XDIST}": ("failed", 5, 5, [B], HANG),
    f"abort {XDIST} --max-worker-restart=0": ("failed", 2, 5, [B], []),
}


@pytest.mark.parametrize("scenario", EXPECTED)
def test_every_shape_gives_the_same_answer(scenario, pytest_log, triage):
    log = pytest_log(scenario)
    plain = triage(log)
    assert facts(plain) == EXPECTED[scenario], log
    assert (plain["runs"], plain["cut"]) == (1, False)
    for name, reshape in SHAPES.items():
        if name != "links":  # It would rewrite colour codes and pytest's durations too.
            assert triage(reshape(log)) == plain, name
    for name, reshape in TAGGED_SHAPES.items():
        assert facts(triage(reshape(log))) == EXPECTED[scenario], name


def test_a_hang_names_the_running_case_and_the_abort_is_fallout(pytest_log, triage, explain):
    answer = triage(pytest_log("hang -sv"))
    assert answer["summary"].endswith(f"aborted pytest after at least 1 of 5 results, in {B}.")
    assert answer["faults"][0]["witnesses"] == [B]
    assert ["Fatal Python error" in line for line in answer["fallout"]] == [True]
    assert "`gpushard pytest ARGS`" in explain(pytest_log("hang -sv"))


def test_the_stack_names_the_case_and_a_bare_abort_is_not_put_on_the_gpu(pytest_log, explain):
    text = explain(pytest_log("abort"))
    assert "pytest died of SIGABRT after at least 1 of 5 results, in test_x.py::test_b." in text
    assert "capture hides the GPU runtime's line" in text


def test_a_worker_that_a_hang_aborted_is_a_witness(pytest_log, triage, explain):
    log = pytest_log(f"hang -sv {XDIST}")
    assert triage(log)["faults"][0]["witnesses"] == [B]
    assert f"{B} (its worker crashed; GPU hang on node 2)" in explain(log)


@pytest.mark.parametrize("scenario", ["sticky", "odd"])
def test_the_cases_after_a_sticky_error_are_fallout(scenario, pytest_log, triage):
    assert triage(pytest_log(scenario))["fallout"] == [
        f"3 later cases in the same process as {B}: a sticky error."
    ]


@pytest.mark.parametrize("scenario", ["fail -x -rs", "interrupt", "abort", "import", "sticky"])
def test_no_cut_makes_a_bad_run_pass(scenario, pytest_log, triage):
    lines = pytest_log(scenario).splitlines(keepends=True)
    # Cut down to its counts, an interrupted run is like one that passed.
    last = len(lines) - 3 * (scenario == "interrupt")
    for cut in range(last):
        assert triage("".join(lines[:cut]))["verdict"] != "passed"
        assert triage("".join(lines[cut:]))["verdict"] != "passed"


@pytest.mark.parametrize("first", ["abort", "abort -q", "fail -qx", "none -k absent"])
@pytest.mark.parametrize("second", ["none", "none -q"])
def test_a_later_run_that_passes_hides_nothing(first, second, pytest_log, triage):
    answer = triage(pytest_log(first) + pytest_log(second))
    assert (answer["verdict"], answer["runs"]) == (EXPECTED[first][0], 2)


def test_lit_and_pytest_in_one_job(pytest_log, lit_log, triage):
    good, bad = pytest_log("none -q"), pytest_log("fail -x -rs")
    assert facts(triage(lit_log("pass") + good)) == ("passed", 9, 9, [], [])
    assert facts(triage(lit_log("pass") + bad)) == ("failed", 6, 9, [B], [])
    assert facts(triage(bad + lit_log("pass"))) == ("failed", 6, 9, [B], [])
    assert triage(good + lit_log("fail"))["verdict"] == "failed"
    assert triage(good + lit_log("abort"))["verdict"] == "infrastructure"
    assert triage(lit_log("pass") + pytest_log("hang -sv"))["verdict"] == "infrastructure"


@pytest.mark.parametrize("prefix", ["", "# | "])
@pytest.mark.parametrize(
    ("opening", "failed"),
    [
        ("FAIL: A :: a (1 of 1)\n**** TEST 'A :: a' FAILED ****\n", ["A :: a"]),
        ("XFAIL: A :: a (1 of 1)\n", []),
    ],
)
def test_pytest_in_a_lit_tests_output_is_no_run(prefix, opening, failed, pytest_log, triage):
    answer = triage(opening + each_line(prefix + "{}")(pytest_log("fail -x -rs")) + "*" * 20)
    assert (answer["runs"], answer["total"], answer["failed_tests"]) == (1, 1, failed)


FIRST_LINES = "[gpushard] pytest 9.2.0: /bin/pytest\n[gpushard] 5 tests found, 5 selected\n"
LAST_LINES = f"""\
[gpushard] 5 found, 5 selected, 5 finished, 0 not run
[gpushard] incident 1 (hang): GPU 0 GPU-5eed, blame unknown, suspects: a.py::t[1, 2], {C}
[gpushard] run directory: /runs/1
"""


@pytest.mark.parametrize("lines_before", [0, 1, 4])
@pytest.mark.parametrize("word", ["passed", "interrupted: SIGINT", "infrastructure: no GPU"])
def test_gpushard_pytest_is_one_run_and_has_the_last_word(lines_before, word, pytest_log, triage):
    lines = pytest_log("none").splitlines(keepends=True)
    lines.insert(lines_before, FIRST_LINES)
    answer = triage("".join(lines) + f"{LAST_LINES}[gpushard] {word}\n")
    assert facts(answer) == (word.partition(":")[0], 5, 5, [], [("hang", None)])
    assert (answer["runs"], answer["cut"]) == (1, False)
    assert answer["faults"][0]["suspects"] == ["a.py::t[1, 2]", C]


def test_gpushard_pytest_that_failed_or_was_cut(pytest_log, triage, explain):
    log = f"{FIRST_LINES}{pytest_log('fail -qx')}{LAST_LINES}[gpushard] failed: 1 test failed\n"
    assert (triage(log)["failed_tests"], triage(log)["runs"]) == ([B], 1)
    assert "gpushard repro /runs/1" in explain(log)
    unfinished = FIRST_LINES + pytest_log("none") + LAST_LINES
    assert triage(unfinished)["verdict"] == "interrupted"
    assert "gpushard pytest --resume /runs/1" in explain(unfinished)
    headless = triage(unfinished.partition("5 items")[2] + "[gpushard] passed\n")
    assert (headless["verdict"], headless["runs"], headless["cut"]) == ("passed", 1, True)


def test_gpushard_pytest_after_other_runs(pytest_log, lit_log, triage):
    ours = f"{FIRST_LINES}{pytest_log('none')}{LAST_LINES}[gpushard] passed\n"
    answer = triage(lit_log("pass") + ours + pytest_log("none") + ours)
    assert (answer["verdict"], answer["runs"], answer["finished"]) == ("passed", 4, 19)
    assert triage(pytest_log("abort -q") + ours)["verdict"] == "interrupted"
