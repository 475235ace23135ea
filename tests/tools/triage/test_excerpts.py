"""Logs that stock lit cannot print here: other shells and CI systems, and gpushard's own lines."""

import pytest

STARS = "*" * 20


def failure(name, output, code="FAIL"):
    return f"{code}: {name} (3 of 9)\n{STARS} TEST '{name}' FAILED {STARS}\n{output}\n{STARS}\n"


def test_external_shell(memory_fault_line, explain):
    output = f"Exit Code: 134\n+ ./a.out\n{memory_fault_line}\nFileCheck error: '<stdin>' is empty."
    text = explain(failure("SYCL :: a.cpp", output))
    assert "SYCL :: a.cpp (exit status 134, SIGABRT; GPU memory fault on node 5)" in text
    assert "Fallout   FileCheck's empty input" in text


def test_a_timeout_with_no_fault_line(triage, explain):
    log = failure(
        "SYCL :: a.cpp", "Exit Code: -9\nTimeout: Reached timeout of 600 seconds", "TIMEOUT"
    )
    assert (triage(log)["verdict"], triage(log)["faults"]) == ("failed", [])
    assert "timed out after 600 s" in explain(log)


def test_buildbot_banner_with_no_result_line(triage, explain):
    name = "libomptarget :: amdgcn-amd-amdhsa :: api/a (1).c"
    log = (
        f"Step 7 (check) failure: test (failure)\n{STARS} TEST '{name}' FAILED {STARS}\n"
        "Exit Code: 2\n# error: command failed with exit status: -11\n"
        "# | FileCheck error: '<stdin>' is empty.\n# error: command failed with exit status: 2\n"
    )
    assert (triage(log)["verdict"], triage(log)["failed_tests"]) == ("failed", [name])
    assert "exit status -11, SIGSEGV" in explain(log)


def test_buildbot_watchdog(triage):
    answer = triage("command timed out: 1200 seconds without output running [b'ninja'], attempting")
    assert answer["verdict"] == "interrupted"
    assert "time limit" in answer["summary"]


def test_a_fault_in_mid_line_with_no_lit_run(hang_line, triage):
    answer = triage(f"test_x.py::test_y 40%|####  | {hang_line}\n")
    assert (answer["verdict"], answer["runs"], answer["total"]) == ("infrastructure", 0, None)


def test_faults_are_grouped_by_node_and_time(hang_line, triage):
    other_node = hang_line.replace("node-2", "node-3")
    log = (
        f"23:59:58 {hang_line}\n23:59:59 {other_node}\n00:00:01 {hang_line}\n"
        "00:00:02 'hipMalloc(&p)' failed with 'hipErrorNoDevice'\n"
        f"00:20:00 {hang_line}\n"
    )
    answer = triage(log)
    assert [fault["node"] for fault in answer["faults"]] == [2, 3, 2]
    assert ["hipErrorNoDevice" in line for line in answer["fallout"]] == [True]


def test_a_hang_that_lit_outlived_did_not_abort_it(hang_line, triage):
    log = f"PASS: A :: a (1 of 90)\n{hang_line}\nPASS: A :: b (60 of 90, 2 of 3 attempts)\n"
    assert (triage(log)["verdict"], triage(log)["finished"]) == ("interrupted", 60)


def test_a_failure_wins_over_an_abort_and_both_are_told(hang_line, triage):
    answer = triage(failure("A :: a", "Exit Code: 1") + hang_line)
    assert answer["verdict"] == "failed"
    assert answer["summary"].startswith("1 test failed. A GPU hang on node 2 aborted lit")


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [("  Passed: 2", "passed"), ("  Skipped: 1\n  Passed : 1", "interrupted"), ("", None)],
)
def test_the_summary_of_lit_15(counts, verdict, triage):
    log = (
        f"-- Testing: 2 tests, 2 workers --\nTesting:  0.. 10..\n\nTesting Time: 1.00s\n{counts}\n"
    )
    assert triage(log)["verdict"] == verdict


def test_googletests_that_skip_themselves_have_finished(triage):
    answer = triage(
        "-- Testing: 2 tests, 2 workers --\nTesting Time: 1.00s\nTotal Discovered Tests: 10\n"
        "  Skipped: 1 (10.00%)\n  Passed : 9 (90.00%)\n"
    )
    assert (answer["verdict"], answer["finished"]) == ("passed", 10)


RECOVERED = """\
[gpushard] 3 tests found, 2 selected
-- Testing: 2 of 3 tests, 2 workers --
[gpushard] incident 1: hang on GPU 0 (GPU-5eed00000000a222) at 13:20:19 UTC; pausing
[gpushard] incident 1: HW-Exception by GPU node-2 (Agent handle: 0x1c9aac0) reason :GPU-Hang
PASS: A :: a.mlir (1 of 2)
PASS: A :: b, c.mlir (2 of 2)

Testing Time: 3.00s

Total Discovered Tests: 3
  Excluded: 1 (33.33%)
  Passed  : 2 (66.67%)
[gpushard] 3 found, 2 selected, 2 finished, 0 not run
[gpushard] incident 1 (hang): GPU 0 GPU-5eed00000000a222, blame unknown, suspects: \
A :: a.mlir, A :: b, c.mlir
[gpushard] incident 2 (pool-lost): no GPU of this run, blame unknown, suspects: none
[gpushard] run directory: /runs/my run
"""


def test_gpushard_recovered(triage, explain):
    log = RECOVERED + "[gpushard] passed\n"
    answer = triage(log)
    assert (answer["verdict"], answer["finished"], answer["cut"]) == ("passed", 2, False)
    assert [(f["kind"], f["node"], f["suspects"]) for f in answer["faults"]] == [
        ("hang", 2, ["A :: a.mlir", "A :: b, c.mlir"]),
        ("pool-lost", None, []),
    ]
    assert "GPU hang on GPU 0 (GPU-5eed00000000a222) at 13:20:19" in explain(log)


def test_gpushard_without_its_last_line_has_not_passed(triage):
    assert (triage(RECOVERED)["verdict"], triage(RECOVERED)["cut"]) == ("interrupted", True)


@pytest.mark.parametrize(
    ("word", "step"),
    [
        ("failed", "gpushard repro '/runs/my run'"),
        ("interrupted", "gpushard run --resume '/runs/my run'"),
        ("infrastructure", "another machine: gpushard run --resume '/runs/my run'"),
    ],
)
def test_gpushard_has_the_last_word(word, step, hang_line, triage, explain):
    log = f"{RECOVERED}{hang_line}\n[gpushard] {word}: the reason\n"
    answer = triage(log)
    assert (answer["verdict"], answer["runs"], len(answer["faults"])) == (word, 1, 2)
    assert "the reason" in answer["summary"]
    assert step in explain(log)


def test_gpushard_refusing_after_a_good_run(triage):
    answer = triage(RECOVERED + "[gpushard] passed\n[gpushard] error: no such option\n")
    assert (answer["verdict"], answer["runs"]) == (None, 2)
    assert "no such option" in answer["summary"]


def test_a_test_that_prints_gpushards_last_line_still_failed(triage):
    assert triage(failure("A :: a", "[gpushard] passed"))["verdict"] == "failed"


def test_a_pass_that_gpushard_overturns_is_one_failure(triage, explain):
    log = (
        "[gpushard] lit 23.1.8: lit\nPASS: A :: a (3 of 9)\n"
        + failure("A :: a", "It hangs.")
        + "PASS: A :: b (4 of 9)\n"
    )
    answer = triage(log)
    assert (answer["verdict"], answer["failed_tests"]) == ("failed", ["A :: a"])
    assert (answer["finished"], answer["total"], answer["runs"]) == (4, 9, 1)
    assert "it shows 2 results" in explain(log)
