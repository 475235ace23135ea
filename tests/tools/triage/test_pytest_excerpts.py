"""Logs that the installed pytest cannot print here, or only by chance: plugins, older versions."""

import pytest

from tests.tools.triage.shapes import facts

HEADER = "===== test session starts =====\n"
STACK = '  File "/src/t.py", line 9{} in test_b\n  File "/lib/_pytest/python.py", line 1{} in f\n'
ABORT = "Fatal Python error: Aborted\n\n" + STACK.format("", "")


def report(title, worker, text):
    return f"___ {title} ___\n[{worker}] linux -- Python 3.10.1 /bin/python\n{text}\n"


def crash(worker, name):
    return report("t.py", worker, f"worker '{worker}' crashed while running 't.py::{name}'")


def test_what_a_reset_costs_under_xdist_2_is_fallout(hang_line, triage, explain):
    log = (
        f"{HEADER}gw0 I / gw1 I\ngw0 [9] / gw1 [9]\n\n..F{hang_line}\n{ABORT}{hang_line}\n{ABORT}"
        "[gw0] node down: Not properly terminated\nF\nreplacing crashed worker gw0\n"
        "[gw1] node down: Not properly terminated\nF\nmaximum crashed workers reached: 1\nF\n"
        "=== FAILURES ===\n"
        + report("test_own", "gw0", "E   assert 1 == 2")
        + crash("gw0", "test_a")
        + crash("gw1", "test_b")
        + report("test_c", "gw2", "E   RuntimeError: no ROCm-capable device is detected")
        + "=== xdist: maximum crashed workers reached: 1 ===\n=== short test summary info ===\n"
        + "".join(f"FAILED t.py::test_{name}\n" for name in ("own", "a", "b", "c"))
        + "=== 4 failed, 2 passed in 61.00s (0:01:01) ===\n"
    )
    names = [f"t.py::test_{name}" for name in ("own", "a", "b", "c")]
    assert facts(triage(log)) == ("failed", 6, 9, names, [("hang", 2)])
    assert triage(log)["fallout"][0].startswith("3 cases crashed or failed in the GPU hang")
    assert triage(log)["fallout"][0].endswith(", ".join(names[1:]) + ".")
    assert "(xdist: maximum crashed workers reached: 1)" in explain(log)
    assert "`gpushard pytest ARGS`" in explain(log)


def test_a_sticky_error_spoils_only_its_own_worker(triage):
    error = "E   RuntimeError: CUDA error: device-side assert triggered\n\nt.py:3: RuntimeError"
    workers = {"test_a": "gw0", "test_b": "gw1", "test_c": "gw0"}
    reports = "".join(report(name, worker, error) for name, worker in workers.items())
    answer = triage(f"{HEADER}2 workers [3 items]\n=== FAILURES ===\n{reports}")
    assert answer["fallout"] == [
        "1 later case in the same process as t.py::test_a: a sticky error."
    ]


def test_cases_of_one_name_in_two_files(memory_fault_line, triage):
    answer = triage(
        f"=== FAILURES ===\n___ test_a ___\nE   assert 0\n___ test_a ___\n{memory_fault_line}\n"
        "=== short test summary info ===\nFAILED a.py::test_a\nFAILED b.py::test_a\n"
    )
    assert answer["failed_tests"] == ["a.py::test_a", "b.py::test_a"]
    assert answer["faults"][0]["witnesses"] == ["b.py::test_a"]


@pytest.mark.parametrize("words", [">60.0s", "(>60.0s) from pytest-timeout."])
def test_a_timeout_by_signal(words, explain):
    log = (
        f"=== FAILURES ===\n___ test_b ___\nE       Failed: Timeout {words}\n"
        "+++++ Timeout +++++\n=== short test summary info ===\nFAILED t.py::test_b - Failed: T...\n"
    )
    assert "t.py::test_b (timed out after 60 s)" in explain(log)


def test_a_timeout_by_thread_ends_pytest(triage):
    bar = "++++++++ Timeout ++++++++\n"
    answer = triage(f"{HEADER}collected 3 items\n\nt.py .{bar}{STACK.format(',', ',')}{bar}")
    assert facts(answer) == ("failed", 1, 3, ["t.py::test_b"], [])
    assert "pytest-timeout ended pytest" in answer["summary"]
    assert not answer["cut"]


def test_a_memory_fault_that_ends_pytest_fails_its_case(memory_fault_line, triage):
    answer = triage(f"{HEADER}collected 3 items\n\nt.py .{memory_fault_line}\n{ABORT}")
    assert facts(answer) == ("failed", 1, 3, ["t.py::test_b"], [("memory-fault", 5)])


def test_a_hang_in_the_first_case_of_a_quiet_run(hang_line, triage):
    answer = triage(f"{hang_line}\n{ABORT}")
    assert (answer["verdict"], answer["runs"]) == ("infrastructure", 1)
    assert answer["faults"][0]["witnesses"] == ["/src/t.py::test_b"]


def test_a_child_that_aborts_does_not_end_the_run(triage):
    log = f"{HEADER}collected 1 item\n\nt.py {ABORT}.\n\n=== 1 passed in 1.00s ===\n"
    assert facts(triage(log)) == ("passed", 1, 1, [], [])


def test_a_conftest_that_finds_no_gpu(triage):
    log = "ImportError while loading conftest '/src/conftest.py'.\nE   RuntimeError: "
    assert triage(log + "no ROCm-capable device is detected")["verdict"] == "infrastructure"
    assert triage(log + "other")["verdict"] is None


def test_pytest_right_after_the_short_summary_of_lit_15(triage):
    log = "PASS: A :: a (1 of 1)\nTesting Time: 1s\n  Passed: 1\n1 failed in 0.01s\n"
    assert (triage(log)["verdict"], triage(log)["runs"]) == ("failed", 2)


def test_only_collecting_is_no_run(triage):
    collected = f"{HEADER}collected 2 items\n=== 2 tests collected in 0.01s ===\n"
    answer = triage(collected + "2 passed, 1 warning, 1 rerun in 0.10s\n")
    assert (answer["verdict"], answer["runs"], answer["finished"]) == ("passed", 1, 2)


@pytest.mark.parametrize(
    "early", ["warning: 1 name(s) match no test", "note: no probe", "GPU 0 is back in service"]
)
@pytest.mark.parametrize("place", [0, 1])
def test_what_gpushard_says_before_it_names_pytest_is_of_the_same_run(early, place, triage):
    lines = [HEADER, "[gpushard] pytest 9.2.0: /bin/pytest\n[gpushard] 1 test found, 1 selected\n"]
    lines.insert(place, f"[gpushard] {early}\n")
    ending = "collected 1 item\n.   [100%]\n===== 1 passed in 1.16s =====\n[gpushard] passed\n"
    answer = triage("".join(lines) + ending)
    assert (answer["verdict"], answer["runs"], answer["cut"]) == ("passed", 1, False)
