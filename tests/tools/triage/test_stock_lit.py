"""Logs of stock lit, in every shape in which they reach people."""

import re

import pytest

from tests.support.reference import REFERENCE_DATA
from tests.tools.triage.shapes import SHAPES, TAGGED_SHAPES, facts

B, C, D = (f"ROCK E2E :: gfx :: {name}.test" for name in "bcd")
EXPECTED = {
    "pass": ("passed", 4, 4, [], []),
    "fail": ("failed", 4, 4, [B, D], []),
    "succinct": ("failed", 4, 4, [B], []),
    "max-failures": ("failed", 2, 4, [B], []),
    "abort": ("infrastructure", 2, 4, [], [("hang", 2)]),
    "interrupt": ("interrupted", 2, 4, [], []),
    "witness": ("failed", 4, 4, [B, C, D], [("hang", 2), ("memory-fault", 5)]),
    "nested": ("passed", 4, 4, [], []),
    "no-device": ("infrastructure", None, None, [], [("runtime-error", None)]),
}


@pytest.fixture
def jenkins_log():
    path = REFERENCE_DATA / "jenkins-hang.log"
    if not path.exists():
        pytest.skip("rocMLIR's Jenkins log is not in ../shared")
    return path.read_text()


@pytest.mark.parametrize("scenario", EXPECTED)
def test_every_shape_gives_the_same_answer(scenario, lit_log, triage):
    log = lit_log(scenario)
    plain = triage(log)
    assert facts(plain) == EXPECTED[scenario]
    assert not plain["cut"]
    for name, reshape in SHAPES.items():
        assert triage(reshape(log)) == plain, name
    for name, reshape in TAGGED_SHAPES.items():
        assert facts(triage(reshape(log))) == EXPECTED[scenario], name


def test_the_jenkins_log(jenkins_log, triage, explain):
    plain = triage(jenkins_log)
    assert facts(plain) == ("infrastructure", 7466, 11567, [], [("hang", 2)])
    assert plain["cut"]
    for name, reshape in SHAPES.items():
        assert triage(reshape(jenkins_log)) == plain, name
    text = explain(jenkins_log)
    assert "A GPU hang on node 2 aborted lit after 7,466 of 11,567 results." in text
    assert "4,101 have no result; no test failed" in text
    assert "does not name the culprit" in text
    assert re.search(r"Fallout +BrokenPipeError.*\n.*250 \(SIGABRT\).*\n.*checkout error", text)
    assert "config_8_12" not in text


def test_a_quiet_run_shows_no_pass(lit_log, triage):
    answer = triage(lit_log("quiet"))
    assert (answer["verdict"], answer["finished"]) == (None, None)
    assert "-q" in answer["summary"]


def test_broken_pipes_are_fallout(lit_log, triage):
    assert ["BrokenPipeError" in line for line in triage(lit_log("abort"))["fallout"]] == [True]


def test_a_death_with_no_fault_line_is_not_put_on_the_gpu(lit_log, hang_line, triage):
    answer = triage(lit_log("abort").replace(hang_line, "") + "script returned exit code 137\n")
    assert facts(answer) == ("interrupted", 2, 4, [], [])
    assert "died of SIGKILL" in answer["summary"]


def test_a_fault_in_a_tests_output_names_a_witness(lit_log, triage, explain):
    hang, memory_fault = triage(lit_log("witness"))["faults"]
    assert (hang["witnesses"], memory_fault["witnesses"]) == ([B, C], [D])
    assert "3 tests failed, 2 of them during a GPU hang" in explain(lit_log("witness"))


@pytest.mark.parametrize("scenario", ["fail", "succinct", "max-failures", "abort", "interrupt"])
def test_no_cut_makes_a_bad_run_pass(scenario, lit_log, triage):
    lines = lit_log(scenario).splitlines(keepends=True)
    for cut in range(len(lines) + 1):
        assert triage("".join(lines[:cut]))["verdict"] != "passed"
        assert triage("".join(lines[cut:]))["verdict"] != "passed"


def test_a_good_run_passes_only_with_its_summary(lit_log, triage):
    answer = triage(lit_log("pass").partition("Testing Time")[0])
    assert (answer["verdict"], answer["cut"]) == ("interrupted", True)


def test_a_log_cut_at_the_start_counts_by_the_counter(lit_log, triage):
    answer = triage(lit_log("abort").split("\n", 2)[2])
    assert (answer["finished"], answer["cut"]) == (2, True)


def test_the_worst_of_several_runs_decides(lit_log, triage, explain):
    assert facts(triage(lit_log("pass") * 2)) == ("passed", 8, 8, [], [])
    assert facts(triage(lit_log("fail") + lit_log("pass"))) == ("failed", 8, 8, [B, D], [])
    assert triage(lit_log("pass") + lit_log("no-device"))["verdict"] == "infrastructure"
    retried = explain(lit_log("abort") + lit_log("pass"))
    assert retried.startswith("infrastructure:")
    assert "It may be the retry" in retried


def sharded(*logs, announced):
    shards = [[f"[GPU {n}] {line}" for line in log.splitlines()] for n, log in enumerate(logs)]
    lines = [line for row in range(200) for shard in shards for line in shard[row : row + 1]]
    return f"[run_e2e_multigpu] {announced} shard(s), 8 lit workers each\n" + "\n".join(lines)


def test_interleaved_shards_are_read_apart(lit_log, triage):
    answer = triage(sharded(lit_log("abort"), lit_log("pass"), lit_log("abort"), announced=3))
    assert facts(answer) == ("infrastructure", 8, 12, [], [("hang", 2)])
    assert answer["runs"] == 3


def test_shards_that_the_driver_stopped_are_fallout(lit_log, triage):
    stopped = lit_log("pass").partition("XFAIL")[0]
    answer = triage(
        sharded(lit_log("max-failures"), stopped, announced=2)
        + "\n[run_e2e_multigpu] FAILED shards: GPU 0 (exit 1)"
        + "\n[run_e2e_multigpu] aborted (fail-fast): GPU 1\n"
    )
    assert facts(answer) == ("failed", 4, 8, [B], [])
    assert (answer["fallout"], answer["cut"]) == (
        ["The driver stopped the shards on GPU 1."],
        False,
    )


def test_a_silent_shard_does_not_pass(lit_log, triage):
    assert triage(sharded(lit_log("pass"), lit_log("pass"), announced=2))["verdict"] == "passed"
    assert triage(sharded(lit_log("pass"), announced=2))["verdict"] == "interrupted"
