"""Each sentence of docs/blame.md, one event at a time."""

import pytest

from gpushard.model import commands, decisions, events
from gpushard.model.decisions import StopReason, VoidReason
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import Fault, FaultClass
from gpushard.model.plan import Earlier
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


class TestWhatCounts:
    def test_a_plain_pass_counts_at_once_and_asks_for_no_check(self):
        desk = Desk(2)
        probes = len(desk.of(commands.StartProbe))
        desk.ends(0)
        assert desk.finals[0].is_plain_pass
        assert len(desk.of(commands.StartProbe)) == probes

    @pytest.mark.parametrize(
        ("code", "status", "line"),
        [("FAIL", 0, None), ("XFAIL", 0, None), ("PASS", 1, None), ("PASS", 0, FaultClass.TEST)],
    )
    def test_any_other_result_waits_for_a_later_pass_on_its_card(self, code, status, line):
        desk = Desk(4, jobs=2)
        desk.ends(0)
        desk.ends(1, code, status=status, line=line and Fault(line, "a trap"))
        desk.ends(2)  # It began before the other ended.
        desk.wait(0.6)
        assert 1 not in desk.finals
        desk.ends(3)
        assert 1 in desk.finals and not controls(desk)

    def test_a_pass_that_used_no_gpu_vouches_for_nothing(self):
        desk = Desk(4)
        desk.ends(0)
        desk.ends(1, "XFAIL")
        desk.ends(2, on_gpu=False)
        desk.wait(0.6)
        assert 1 not in desk.finals

    def test_a_control_runs_for_five_waiting_results(self):
        desk = Desk(20)
        desk.ends(0)
        for test in range(1, 6):
            assert not controls(desk)
            desk.ends(test, "XFAIL")
        assert controls(desk) == [0]

    def test_a_failure_that_would_end_the_run_stops_its_card_for_a_control(self):
        desk = Desk(5, plan={"max_failures": 1})
        desk.ends(0)
        desk.ends(1, "FAIL")
        assert list(desk.running) == [0]
        desk.ends(0)
        assert desk.stopped.reason is StopReason.MAX_FAILURES

    def test_with_no_control_a_failure_stands_on_the_probe_after_a_while(self):
        desk = Desk(3, jobs=3)
        desk.ends(0, "FAIL")
        desk.ends(1, "XFAIL")
        desk.wait(9)
        assert not desk.finals
        desk.wait(30)
        assert list(desk.finals) == [0]
        assert not desk.of(decisions.Warned)

    def test_with_no_probe_either_it_stands_last_and_with_a_warning(self):
        desk = Desk(2, probe=NO_PROBE)
        desk.ends(0, "FAIL")
        desk.wait(30)
        assert not desk.finals
        desk.ends(1, "FAIL")
        desk.wait(1)
        assert desk.stopped.exit_code == 1
        assert len(desk.of(decisions.Warned)) == len(desk.of(decisions.Noted)) == 1

    @pytest.mark.parametrize(("probe", "exit_code"), [(NO_PROBE, 75), (ProbeOutcome.HEALTHY, 1)])
    def test_if_no_test_can_open_the_gpu_only_a_probe_can_blame_them(self, probe, exit_code):
        desk = Desk(1, probe=probe)
        for _ in range(2):
            desk.ends(0, "FAIL", line=NO_DEVICE)
            desk.wait(1)
        assert desk.stopped.exit_code == exit_code

    def test_a_timeout_is_checked_before_the_kill(self):
        desk = Desk(2, stall_timeout=1000)
        desk.ends(0)
        desk.wait(101)
        assert sorted(desk.running) == [0, 1]
        desk.ends(0)
        assert desk.stopped.exit_code == 1

    def test_an_unchecked_timeout_sends_each_test_to_run_alone(self):
        desk = Desk(2, jobs=2, probe=NO_PROBE)
        desk.wait(101)
        assert reasons(desk) == [VoidReason.UNCHECKED_TIMEOUT] * 2
        assert len(desk.running) == 1
        desk.wait(101)
        assert len(desk.finals) == 1

    def test_a_result_that_a_signal_shaped_waits_for_our_own(self):
        desk = Desk(1)
        desk.ends(0, "FAIL", status=-15)
        desk.wait(1)
        desk.send(events.Signalled(15))
        assert (desk.finals, desk.stopped.exit_code) == ({}, 143)

    def test_a_failure_that_waits_only_for_a_first_control_outlives_max_time(self):
        desk = Desk(2, jobs=2, plan={"max_time": 5.0})
        desk.ends(0, "FAIL")
        desk.wait(6)
        assert desk.stopped.exit_code == 1


class TestSecondLook:
    def test_no_device_counts_the_second_time_and_moves_to_another_card(self):
        desk = Desk(1, gpus=2)
        first = desk.gpu_of(0)
        desk.ends(0, "PASS", status=1, line=NO_DEVICE)
        desk.wait(1)
        assert desk.gpu_of(0) != first
        desk.ends(0, "PASS", status=1, line=NO_DEVICE)
        desk.wait(1)
        assert (reasons(desk), desk.stopped.exit_code) == ([VoidReason.NO_DEVICE], 0)

    def test_no_memory_halves_the_company_and_then_changes_the_card(self):
        desk = Desk(8, gpus=2, jobs=4)
        crowds = []
        while not desk.stopped:
            gpu = desk.gpu_of(0)
            crowds.append((gpu, sum(start.gpu.gpu == gpu for start in desk.running.values())))
            desk.ends(0, "FAIL", line=NO_MEMORY)
            desk.passes(but=[0])
        assert crowds[0][1] == 4
        assert {gpu for gpu, crowd in crowds if crowd == 1} == {0, 1}
        assert desk.stopped.exit_code == 1 and not desk.of(decisions.IncidentOpened)

    def test_a_lost_worker_counts_the_third_time_and_alone(self):
        desk = Desk(2, jobs=2)
        desk.ends(1)
        for _ in range(3):
            desk.loses_worker(0)
            desk.passes(but=[0])
        assert desk.finals[0].overruling.code == "UNRESOLVED"
        assert reasons(desk) == [VoidReason.WORKER_LOST] * 2

    def test_a_resumed_run_keeps_the_count_of_void_attempts(self):
        desk = Desk(1, voids=[(0, VoidReason.VICTIM)] * 40)
        desk.hangs(0)
        assert "in 41 tries" in desk.finals[0].overruling.reason


class TestTrials:
    def test_a_suspect_runs_five_times_and_its_verdict_waits(self):
        desk = Desk(1)
        desk.hangs(0)
        desk.passes(until=lambda: desk.runs(0) == 6)
        assert not desk.finals
        desk.passes()
        assert (desk.runs(0), desk.stopped.exit_code) == (6, 0)
        assert len(desk.of(decisions.Cleared)) == 1

    def test_a_long_suspect_runs_for_a_minute(self):
        desk = Desk(1)
        desk.hangs(0)
        for _ in range(2):
            desk.wait(35)
            desk.ends(0)
        assert desk.stopped.exit_code == 0

    def test_a_suspect_that_fails_needs_no_repeat(self):
        desk = Desk(1)
        desk.hangs(0)
        desk.ends(0, "FAIL")
        desk.wait(1)
        assert (desk.runs(0), desk.stopped.exit_code) == (2, 1)

    def test_a_suspect_that_ran_alone_gets_one_run_beside_a_partner(self):
        desk = Desk(2, jobs=2)
        desk.ends(1)
        desk.hangs(0)
        desk.passes()
        assert (desk.runs(0), desk.stopped.exit_code) == (7, 0)

    def test_only_users_of_the_named_card_are_suspects(self):
        desk = Desk(4, gpus=2, jobs=2)
        beside = next(t for t in (1, 2, 3) if desk.gpu_of(t) == desk.gpu_of(0))
        desk.opens(*{1, 2, 3} - {beside})
        desk.hangs(0)
        assert suspects(desk) == [0]

    def test_the_third_fault_alone_convicts_and_each_is_on_another_card(self):
        desk, cards = Desk(1, gpus=2), []
        for _ in range(3):
            assert not convicted(desk)
            cards.append(desk.gpu_of(0))
            desk.hangs(0)
        assert cards[0] != cards[1] != cards[2]
        assert "No second GPU" not in desk.finals[0].overruling.reason
        assert {blamed.incident for blamed in desk.of(decisions.Blamed)} == {1, 2, 3}

    @pytest.mark.parametrize(("has_passed", "faults"), [(False, 3), (True, 4)])
    def test_on_the_only_card_a_pass_earns_a_fourth(self, has_passed, faults):
        desk = Desk(2)
        desk.ends(0)
        for number in range(faults):
            assert not convicted(desk)
            desk.hangs(1)
            desk.passes(but=[1])
            if has_passed and not number:
                desk.ends(1)
        assert "No second GPU was at hand" in desk.finals[1].overruling.reason

    def test_after_a_second_fault_ordinary_work_waits(self):
        desk = Desk(20, jobs=4)
        desk.ends(1)
        for _ in range(2):
            desk.hangs(0)
            desk.ends(1)
        assert list(desk.running) == [0]

    def test_the_innocent_need_one_run_once_the_culprit_is_known(self):
        desk = Desk(3, jobs=3)
        desk.ends(2)
        for _ in range(2):
            desk.opens(1)
            desk.hangs(0)
            desk.ends(2)
        desk.hangs(0)
        desk.passes()
        assert convicted(desk) == [0]
        assert desk.runs(1) == 4  # Two that were void, one alone, and one in company.

    def test_a_resumed_run_keeps_a_suspects_faults(self):
        desk = Desk(1, faults={0: 2})
        desk.hangs(0)
        assert convicted(desk) == [0]

    def test_a_reset_that_killing_a_timeout_caused_makes_no_other_suspect(self):
        desk = Desk(3, jobs=2)
        desk.wait(50)
        desk.ends(1, on_gpu=False)
        desk.opens(0, 2)
        desk.wait(50.5)
        desk.resets(0)
        assert suspects(desk) == [0]
        assert desk.finals[0].overruling is None

    @pytest.mark.parametrize(("earlier", "exit_code"), [(0, 75), (1, 1)])
    def test_too_many_incidents_stop_the_run_once_the_trials_are_over(self, earlier, exit_code):
        plan = {"earlier": Earlier(incident_stops=earlier)}
        desk = Desk(3, plan=plan, max_incidents=0)
        desk.hangs(0)
        desk.passes()
        assert (list(desk.finals), desk.stopped.exit_code) == ([0], exit_code)


class TestFaults:
    def test_a_line_and_its_count_are_one_fault(self):
        desk = Desk(1)
        desk.hangs(0)
        desk.resets(0)
        assert len(desk.of(decisions.ResetCounted)) == 1
        desk.resets(0)
        assert len(desk.of(decisions.ResetCounted)) == 2

    def test_a_late_line_names_the_card_of_a_hive(self):
        desk = Desk(2, gpus=2)
        desk.opens(0, 1)
        gpu = desk.gpu_of(1)
        desk.resets(0, 1)
        desk.prints(0, hang(gpu))
        assert suspects(desk) == [1]
        assert [incident.gpu for incident in desk.of(decisions.IncidentLocated)] == [gpu]

    def test_another_jobs_resets_count_against_nothing(self):
        desk = Desk(1, max_incidents=0)
        desk.opens(0)
        desk.resets(FOREIGN_GPU)
        desk.aborts(0)
        desk.passes()
        assert (suspects(desk), desk.runs(0), desk.stopped.exit_code) == ([], 2, 0)

    def test_a_spoiled_attempt_that_blocks_is_ended_at_the_stall(self):
        desk = Desk(1)
        desk.opens(0)
        desk.resets(FOREIGN_GPU)
        desk.wait(61)
        assert (reasons(desk), desk.runs(0)) == ([VoidReason.VICTIM], 2)

    def test_twenty_faults_give_the_node_up(self):
        desk = Desk(1)
        for _ in range(20):
            assert not desk.stopped
            desk.resets(FOREIGN_GPU)
            desk.wait(1)
        assert (desk.stopped.exit_code, desk.health(0)) == (75, "retired")

    @pytest.mark.parametrize(("jobs", "incidents"), [(1, 1), (2, 0)])
    def test_no_queue_is_a_fault_unless_the_card_is_crowded(self, jobs, incidents):
        desk = Desk(2, jobs=jobs)
        desk.probes[0] = ProbeOutcome.NO_QUEUE
        desk.wait(61)
        assert len(desk.of(decisions.IncidentOpened)) == incidents


class TestCards:
    def test_only_the_named_card_needs_a_control(self):
        desk = Desk(4, gpus=2)
        desk.ends(0)
        named = desk.gpu_of(1)
        desk.hangs(1)
        assert (desk.health(named), desk.health(1 - named)) == ("recovering", "in service")
        desk.ends(0)
        assert desk.health(named) == "in service"

    def test_a_long_control_is_not_waited_for_after_a_first_incident(self):
        desk = Desk(2)
        desk.wait(20)
        desk.ends(0)
        desk.hangs(1)
        assert list(desk.running) == [1]
        desk.hangs(1)
        assert list(desk.running) == [0]

    def test_a_card_that_fails_its_probe_is_quarantined_at_the_recovery_timeout(self):
        desk = Desk(2, gpus=2, recovery_timeout=20)
        desk.probes[desk.gpu_of(1)] = ProbeOutcome.UNHEALTHY
        bad = desk.gpu_of(1)
        desk.hangs(1)
        desk.wait(15)
        assert desk.health(bad) == "recovering"
        desk.wait(10)
        assert desk.health(bad) == "quarantined"

    def test_a_neighbour_that_is_running_a_control_is_not_given_up_with_it(self):
        desk = Desk(3, gpus=2, passed=[2], recovery_timeout=20)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        desk.ends(0, "FAIL")
        desk.ends(1)
        desk.wait(15)
        desk.ends(0, "XFAIL")
        desk.wait(10)
        assert desk.on(1) == controls(desk)[-1:]
        assert (desk.health(0), desk.health(1)) == ("quarantined", "in service")

    def test_if_every_card_fails_its_probe_none_is_blamed(self):
        desk = Desk(2, gpus=2, recovery_timeout=20)
        desk.probes = dict.fromkeys(desk.probes, ProbeOutcome.UNHEALTHY)
        desk.hangs(0)
        desk.wait(25)
        assert (desk.stopped.exit_code, desk.of(decisions.Blamed)) == (75, [])

    def test_if_the_probe_hangs_on_every_card_none_is_blamed(self):
        desk = Desk(4, gpus=3, probe=None)
        desk.wait(250)
        assert (desk.stopped.exit_code, desk.of(decisions.Blamed)) == (75, [])

    def test_three_failed_controls_give_the_node_up_with_the_last_ones_words(self):
        desk = Desk(4)
        for test in range(3):
            desk.ends(test)
        desk.ends(3, "FAIL")
        for _ in range(3):
            (control,) = desk.running
            desk.ends(control, "FAIL")
            desk.wait(1)
        assert desk.stopped.cause.endswith(f"output of {control}")
        assert (desk.stopped.exit_code, desk.of(decisions.Blamed)) == (75, [])

    def test_controls_that_keep_faulting_give_the_node_up(self):
        desk = Desk(3)
        desk.ends(0)
        desk.ends(1)
        for _ in range(9):
            (test,) = desk.running
            desk.hangs(test)
        assert (desk.stopped.exit_code, convicted(desk)) == (75, [])

    def test_a_check_that_runs_out_of_memory_waits_until_a_test_ends(self):
        desk = Desk(2, jobs=2)
        desk.probes[0] = ProbeOutcome.FULL
        desk.ends(0, "XFAIL")
        desk.wait(1)
        probes = len(desk.of(commands.StartProbe))
        desk.wait(30)
        assert len(desk.of(commands.StartProbe)) == probes
        desk.probes[0] = ProbeOutcome.HEALTHY
        desk.ends(1)
        desk.passes()
        assert (desk.stopped.exit_code, reasons(desk)) == (0, [])


def test_a_tool_gets_each_result_at_once_and_no_trial():
    desk = Desk(3, recovers=False)
    desk.ends(0, "FAIL", line=NO_MEMORY)
    desk.ends(1, "XFAIL")
    desk.resets(0)
    desk.wait(5)
    assert sorted(desk.finals) == [0, 1, 2]
    assert (reasons(desk), controls(desk), desk.stopped) == ([], [], None)
