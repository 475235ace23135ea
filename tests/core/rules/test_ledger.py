"""Which results count, and what may vouch for them."""

import pytest

from gpushard.model import commands, decisions, events
from gpushard.model.decisions import VoidReason
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import Fault, FaultClass
from gpushard.model.suite import Result
from tests.core.desk import (
    FOREIGN_GPU,
    NO_DEVICE,
    NO_MEMORY,
    NO_PROBE,
    Desk,
    controls,
    convicted,
    hang,
    reasons,
    suspects,
)

TRAP = Fault(FaultClass.TEST, "a trap")


def ends_unseen(desk, test, programs, code="PASS", *, statuses=None, line=None, hides=False):
    """Nobody saw it with the GPU open, so only its programs tell what it is like."""
    if line is not None:
        desk.prints(test, line)
    statuses = (int(code != "PASS"),) if statuses is None else statuses
    attempt, result = desk.running.pop(test).attempt, Result(code, failed=code == "FAIL")
    desk.send(events.AttemptEnded(attempt, result, statuses, hides, programs))


def finds_no_device(desk, code="FAIL"):
    """In every test that is left."""
    while desk.running and not desk.stopped:
        ends_unseen(desk, min(desk.running), "run", code, statuses=(1,), line=NO_DEVICE)
        desk.wait(1)


class TestWhenAControlRuns:
    def test_at_once_for_a_failure_that_would_end_the_run(self):
        desk = Desk(9, jobs=2, plan={"max_failures": 1})
        desk.ends(0)
        desk.ends(1, "FAIL")
        assert controls(desk) == [0]

    def test_at_once_for_a_timeout(self):
        desk = Desk(9, stall_timeout=1000)
        desk.ends(0)
        desk.wait(100.1)
        assert controls(desk) == [0]

    def test_soon_if_no_test_is_left_to_pass_in_its_place(self):
        desk = Desk(3, jobs=3)
        desk.ends(0)
        desk.ends(1, "FAIL")
        desk.wait(2)
        assert controls(desk) == [0]

    def test_never_for_a_tool(self):
        desk = Desk(2, recovers=False)
        desk.ends(0)
        desk.wait(70)
        assert not controls(desk)


class TestWhatAControlIs:
    @pytest.mark.parametrize(("code", "statuses"), [("PASS", ()), ("UNSUPPORTED", (0,))])
    def test_not_a_test_that_ran_nothing_or_did_not_pass(self, code, statuses):
        desk = Desk(2)
        ends_unseen(desk, 0, "run", code, statuses=statuses)
        ends_unseen(desk, 1, "run", "FAIL")
        desk.wait(1)
        assert (controls(desk), desk.stopped.exit_code) == ([], 1)

    def test_the_shortest_test_even_after_a_slow_run_as_a_control(self):
        desk = Desk(3, stall_timeout=20)
        desk.ends(0)
        desk.wait(1)
        desk.ends(1)
        desk.wait(24)
        desk.ends(0)
        desk.wait(20)
        assert controls(desk) == [0, 0]

    def test_one_that_lit_no_longer_runs_says_nothing_against_the_card(self):
        desk = Desk(2)
        desk.ends(0)
        desk.wait(61)
        ends_unseen(desk, 0, "run", "UNSUPPORTED", statuses=())
        assert desk.health(0) == "in service" and len(desk.of(decisions.CheckConcluded)) == 1


class TestUntilATestIsSeenOnTheGpu:
    @pytest.mark.parametrize(("first", "doubted"), [("opt", "new"), ("", "")])
    def test_a_failure_of_unknown_programs_needs_each_common_kind_to_pass(self, first, doubted):
        desk = Desk(3)
        ends_unseen(desk, 0, first)
        ends_unseen(desk, 1, "run")
        ends_unseen(desk, 2, doubted, "FAIL")
        ends_unseen(desk, 0, first)
        desk.wait(1)
        assert 2 not in desk.finals
        ends_unseen(desk, 1, "run")
        assert desk.stopped.exit_code == 1

    @pytest.mark.parametrize("sign", [{"line": TRAP}, {"hides": True}])
    def test_other_programs_cannot_vouch_for_a_test_that_met_the_gpu(self, sign):
        desk = Desk(4)
        ends_unseen(desk, 0, "run", **sign)
        ends_unseen(desk, 1, "opt")
        desk.wait(1)
        assert 0 not in desk.finals
        ends_unseen(desk, 2, "run")
        assert 0 in desk.finals


class TestWithNoProbe:
    def test_a_test_that_runs_nothing_is_not_taken_for_a_closed_gpu(self):
        desk = Desk(1, probe=NO_PROBE)
        ends_unseen(desk, 0, "run", "UNSUPPORTED", statuses=())
        assert desk.stopped.exit_code == 0

    def test_tests_that_cannot_open_the_gpu_fail_if_their_like_could(self):
        desk = Desk(3, probe=NO_PROBE)
        ends_unseen(desk, 0, "run", "XFAIL")
        finds_no_device(desk)
        assert (desk.stopped.exit_code, len(desk.finals)) == (1, 3)

    @pytest.mark.parametrize(
        ("shut_out", "code", "exit_code"), [(1, "FAIL", 1), (2, "FAIL", 75), (1, "PASS", 75)]
    )
    def test_other_programs_outvote_only_a_single_failure(self, shut_out, code, exit_code):
        desk = Desk(1 + shut_out, probe=NO_PROBE)
        ends_unseen(desk, 0, "opt")
        finds_no_device(desk, code)
        assert desk.stopped.exit_code == exit_code

    def test_a_test_that_runs_nothing_does_not_show_the_gpu_open(self):
        desk = Desk(2, probe=NO_PROBE)
        ends_unseen(desk, 0, "run", "UNSUPPORTED", statuses=())
        finds_no_device(desk)
        assert desk.stopped.exit_code == 75

    def test_nor_does_one_that_lost_its_worker(self):
        desk = Desk(1, probe=NO_PROBE)
        desk.loses_worker(0)
        desk.wait(1)
        finds_no_device(desk)
        assert desk.stopped.exit_code == 75

    def test_a_tool_gets_the_failure_of_a_test_that_cannot_open_the_gpu(self):
        desk = Desk(1, probe=NO_PROBE, recovers=False)
        finds_no_device(desk)
        assert (list(desk.finals), desk.stopped) == ([0], None)


class TestWithNoGpu:
    def test_a_failure_counts_at_once(self):
        desk = Desk(2, gpus=0, jobs=2)
        ends_unseen(desk, 0, "opt", "FAIL")
        assert list(desk.finals) == [0]

    def test_a_stall_runs_no_control(self):
        desk = Desk(2, gpus=0, jobs=2)
        ends_unseen(desk, 0, "opt")
        desk.wait(70)
        assert not controls(desk)


class TestTimeouts:
    def test_a_pass_after_the_limit_is_a_timeout_and_holds_up_no_later_one(self):
        desk = Desk(3, stall_timeout=1000)
        desk.ends(0)
        desk.wait(101)
        desk.ends(1)
        desk.passes(but=[2])
        desk.wait(101)
        desk.ends(0)
        assert desk.finals[1].overruling.code == "TIMEOUT"
        assert desk.stopped.cause == "2 tests failed"

    def test_a_pass_after_the_limit_runs_again_if_the_card_was_at_fault(self):
        desk = Desk(2, stall_timeout=1000)
        desk.ends(0)
        desk.wait(101)
        desk.ends(1)
        desk.hangs(0)
        desk.passes()
        assert desk.runs(1) > 1 and desk.stopped.exit_code == 0

    def test_the_kill_waits_for_a_long_control(self):
        desk = Desk(2, stall_timeout=1000)
        desk.wait(30)
        desk.ends(0)
        desk.wait(125)
        assert sorted(desk.running) == [0, 1]

    def test_the_kill_waits_for_a_control_that_another_card_is_using(self):
        desk = Desk(3, gpus=3, stall_timeout=1000)
        desk.ends(0)
        desk.wait(115)
        assert sorted(desk.running) == [0, 1, 2]

    def test_the_kill_waits_to_hear_why_a_long_control_aborted(self):
        desk = Desk(2, stall_timeout=1000)
        desk.wait(30)
        desk.ends(0)
        desk.wait(125)
        desk.aborts(0)
        assert not desk.of(commands.EndAttempt)

    def test_the_kill_waits_ten_seconds_for_a_control_of_its_own_group(self):
        desk = Desk(2, grouped=[0, 1], stall_timeout=1000)
        desk.ends(0)
        desk.wait(109)
        assert [*desk.running] == [1]
        desk.wait(2)
        assert desk.stopped.exit_code == 1

    def test_the_kill_waits_for_the_probe(self):
        desk = Desk(1, stall_timeout=1000)
        desk.probes[0] = None
        desk.wait(103)
        assert not desk.of(commands.EndAttempt)

    def test_no_probe_runs_for_tests_that_are_slow_to_die(self):
        desk = Desk(2, jobs=2, probe=NO_PROBE, slow=commands.EndAttempt)
        desk.wait(101)
        probes = len(desk.of(commands.StartProbe))
        desk.wait(5)
        assert len(desk.of(commands.EndAttempt)) == 2
        assert len(desk.of(commands.StartProbe)) == probes

    def test_a_tool_loses_no_other_test_to_an_unchecked_timeout(self):
        desk = Desk(3, jobs=2, probe=NO_PROBE, recovers=False)
        desk.wait(50)
        desk.ends(1)
        desk.wait(51)
        assert (list(desk.running), list(desk.finals)) == ([2], [1, 0])

    def test_a_reset_long_after_the_kill_is_not_put_down_to_it(self):
        desk = Desk(2)
        desk.wait(110)
        desk.hangs(1)
        assert suspects(desk) == [1]


class TestSecondLook:
    @pytest.mark.parametrize("gpus", [1, 2, 3])
    def test_no_memory_counts_alone_on_two_cards_or_on_the_only_one(self, gpus):
        desk = Desk(1, gpus=gpus)
        for _ in range(min(gpus, 2)):
            desk.ends(0, "FAIL", line=NO_MEMORY)
            desk.wait(1)
        assert desk.stopped.exit_code == 1

    def test_a_third_lost_worker_does_not_count_in_company(self):
        desk = Desk(2, jobs=2, voids=[(0, VoidReason.WORKER_LOST)] * 2)
        desk.loses_worker(0)
        desk.passes()
        assert (reasons(desk), desk.stopped.exit_code) == ([VoidReason.WORKER_LOST], 0)


class TestSignsOfAReset:
    def test_the_last_test_waits_for_the_count_if_it_aborted(self):
        desk = Desk(2)
        desk.ends(0)
        desk.aborts(1)
        desk.ends(0)
        desk.wait(0.2)
        desk.resets(0)
        assert suspects(desk) == [1]

    def test_a_failure_is_a_suspect_for_as_long_as_no_probe_has_answered(self):
        desk = Desk(1)
        desk.probes[0] = None
        desk.ends(0, "FAIL")
        desk.wait(3)
        desk.resets(0)
        assert suspects(desk) == [0]

    @pytest.mark.parametrize(
        ("category", "accused"),
        [(FaultClass.RESET, [0]), (FaultClass.AMBIGUOUS, [0]), (FaultClass.TEST, [])],
    )
    def test_where_no_card_is_named_only_a_victims_line_makes_a_suspect(self, category, accused):
        desk = Desk(1, gpus=2)
        desk.resets(0, 1)
        desk.ends(0, "FAIL", line=Fault(category, "an error"))
        desk.wait(1)
        assert suspects(desk) == accused

    def test_so_does_a_lost_worker(self):
        desk = Desk(1, gpus=2)
        desk.resets(0, 1)
        desk.loses_worker(0)
        desk.wait(1)
        assert suspects(desk) == [0]

    def test_finding_no_device_first_is_no_excuse_for_a_hang(self):
        desk = Desk(1)
        desk.prints(0, NO_DEVICE)
        desk.hangs(0)
        assert suspects(desk) == [0]


class TestTrials:
    def test_the_attempt_that_convicts_is_not_also_void(self):
        desk = Desk(1)
        for _ in range(3):
            desk.hangs(0)
        assert (convicted(desk), reasons(desk)) == ([0], [VoidReason.SUSPECT] * 2)

    @pytest.mark.parametrize(("code", "voids"), [("PASS", 1), ("FAIL", 2)])
    def test_an_attempt_that_outlives_its_tests_conviction_changes_nothing(self, code, voids):
        desk = Desk(2, faults={0: 2}, slow=commands.EndAttempt, plan={"slots_on_demand": True})
        desk.resets(FOREIGN_GPU)
        desk.aborts(0)
        desk.wait(0.3)
        desk.resets(0)
        assert convicted(desk) == list(desk.running) == [0]
        desk.ends(0, code, on_gpu=False)
        assert desk.finals[0].overruling.code == "FAIL"
        assert len(reasons(desk)) == voids

    def test_a_run_as_a_control_is_none_of_the_five(self):
        desk = Desk(1)
        desk.hangs(0)
        desk.ends(0)
        desk.hangs(0)
        before = desk.runs(0)  # The control that brings the card back is the last of these.
        desk.passes()
        assert desk.runs(0) - before == 5

    def test_a_suspect_that_fails_as_expected_runs_five_times_too(self):
        desk = Desk(1)
        desk.hangs(0)
        for _ in range(5):
            desk.ends(0, "XFAIL")
            desk.wait(1)
        assert desk.stopped.exit_code == 0

    def test_a_partner_that_fails_keeps_its_pass(self):
        desk = Desk(2, jobs=2)
        desk.ends(1)
        desk.hangs(0)
        desk.ends(1)
        desk.passes(until=lambda: 1 in desk.running)
        desk.ends(1, "FAIL")
        desk.passes()
        assert desk.stopped.exit_code == 0

    def test_a_test_that_hangs_beside_its_only_partner_is_never_cleared(self):
        desk = Desk(2, jobs=2)
        desk.ends(1)
        desk.hangs(0)
        while not desk.stopped:
            desk.passes(until=lambda: len(desk.running) == 2)
            if not desk.stopped:
                desk.hangs(0)
        assert desk.stopped.exit_code == 75


class TestAControlOnTrial:
    @pytest.mark.parametrize(("line", "health"), [(None, "recovering"), (NO_MEMORY, "in service")])
    def test_its_failure_pauses_the_neighbour_too_unless_memory_ran_out(self, line, health):
        desk = Desk(3, gpus=2)
        desk.ends(0)
        desk.ends(1)
        desk.ends(2, "FAIL")
        (control,) = desk.running
        neighbour = 1 - desk.gpu_of(control)
        desk.ends(control, "FAIL")
        desk.wait(1)
        assert desk.gpu_of(control) == neighbour
        desk.ends(control, "FAIL", line=line)
        desk.wait(1)
        assert desk.health(neighbour) == health


class TestWhenNoControlWillCome:
    def test_the_last_failure_stands_as_soon_as_the_probe_is_good(self):
        desk = Desk(1)
        desk.ends(0, "FAIL")
        assert desk.stopped.exit_code == 1

    def test_nothing_stands_before_the_last_probe_has_answered(self):
        desk = Desk(2)
        desk.ends(0, "XFAIL")
        desk.wait(1)
        desk.probes[0] = None
        desk.ends(1, "XFAIL")
        desk.wait(1)
        assert not desk.finals

    def test_nor_while_a_control_for_another_result_may_show_the_card_bad(self):
        desk = Desk(3)
        ends_unseen(desk, 0, "opt")
        ends_unseen(desk, 1, "run", "FAIL", line=TRAP)
        ends_unseen(desk, 2, "opt", "XFAIL")
        desk.wait(1)
        assert (controls(desk), list(desk.finals)) == ([0], [0])

    def test_nor_while_a_test_waits_for_its_pool_to_load_again(self):
        desk = Desk(2)
        desk.slow = commands.StartPool
        desk.ends(0, "XFAIL")
        desk.loses_pool(0)
        desk.wait(1)
        assert not desk.finals

    def test_nor_while_a_test_waits_for_a_card_that_is_due_back(self):
        desk = Desk(2, gpus=2)
        desk.probes[1] = None
        desk.resets(FOREIGN_GPU)
        for test in (0, 1):
            desk.aborts(test)
        desk.wait(0.3)
        desk.ends(0, "XFAIL")
        desk.ends(1, "FAIL", line=NO_MEMORY)
        desk.wait(1)
        assert not desk.running and not desk.finals

    def test_a_suspect_still_gets_its_partner_after_an_outage(self):
        desk = Desk(2, jobs=2)
        desk.hangs(0)
        for _ in range(5):
            desk.ends(0)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        desk.resets(FOREIGN_GPU)
        desk.ends(1, "FAIL", on_gpu=False)
        desk.probes[0] = None
        desk.wait(10)
        assert not desk.finals

    def test_what_waited_behind_a_suspect_with_no_partner_stands_at_once(self):
        desk = Desk(2, gpus=2, jobs=2)
        desk.prints(0, hang(desk.gpu_of(0)))
        desk.wait(1)
        ends_unseen(desk, 0, "run")
        ends_unseen(desk, 1, "other", hides=True)
        desk.wait(1)
        for _ in range(4):
            ends_unseen(desk, 0, "run")
        assert desk.stopped.exit_code == 0

    def test_failures_that_give_up_the_node_at_max_time_are_ruled_on_once(self):
        voids = [(0, VoidReason.NO_DEVICE)]
        desk = Desk(3, jobs=3, probe=NO_PROBE, plan={"max_time": 3.0}, voids=voids)
        for test in (0, 1):
            desk.aborts(test, line=NO_DEVICE, on_gpu=False)
        desk.wait(4)
        assert sorted(void.test for void in desk.of(decisions.Voided)) == [0, 1, 2]
        assert (desk.finals, desk.stopped.exit_code) == ({}, 124)

    @pytest.mark.parametrize(("seconds", "failures"), [(0.7, []), (3, [0])])
    def test_a_signal_lets_no_failure_stand_that_it_may_have_caused(self, seconds, failures):
        desk = Desk(2, jobs=2)
        desk.ends(0, "FAIL")
        desk.wait(seconds)
        desk.send(events.Signalled(15))
        assert [*desk.finals] == failures

    def test_max_time_lets_no_failure_stand_that_a_control_was_checking(self):
        desk = Desk(2, plan={"max_time": 3.0})
        desk.ends(0)
        desk.ends(1, "FAIL")
        desk.wait(4)
        assert desk.stopped.exit_code == 124
