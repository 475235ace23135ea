"""What makes a fault and an incident, which card they name, and who is suspect.

Tests start on the cards in turn, so with two cards the even ones are on GPU 0.
"""

import pytest

from gpushard.model import commands, decisions, events
from gpushard.model.decisions import Blame, StopReason, VoidReason
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import Fault, FaultClass, GpuKey
from tests.core.desk import (
    ABORT,
    FOREIGN_GPU,
    NO_DEVICE,
    NO_PROBE,
    Desk,
    controls,
    convicted,
    hang,
    reasons,
    suspects,
)

NAMELESS = Fault(FaultClass.RESET, "hang")
FOREIGN_HANG = Fault(FaultClass.RESET, "hang", foreign=True)
ON_DEMAND = {"slots_on_demand": True}


def faulted_twice(test):
    """Options with which the next fault that the test meets alone convicts it."""
    return {"faults": {test: 2}, "cleared": [test]}


def pool_prints(desk, line):
    desk.send(events.FaultSeen(GpuKey(0, 0), None, line))


def counted(desk):
    return len(desk.of(decisions.ResetCounted))


def opened(desk):
    """The GPU that each incident named as it opened."""
    return [incident.gpu for incident in desk.of(decisions.IncidentOpened)]


def located(desk):
    return [incident.gpu for incident in desk.of(decisions.IncidentLocated)]


def outages_of(desk, gpu):
    changes = desk.of(decisions.HealthChanged)
    return sum(c.gpu.gpu == gpu and c.health is decisions.Health.RECOVERING for c in changes)


class TestWhichCardIsNamed:
    @pytest.mark.parametrize(
        ("line", "gpu"),
        [
            (Fault(FaultClass.DEVICE, "bad memory"), 1),
            (Fault(FaultClass.DEVICE, "bad memory", 0), 0),
            (Fault(FaultClass.DEVICE, "bad memory", foreign=True), None),
            (NAMELESS, None),
        ],
    )
    def test_only_a_device_error_that_names_no_gpu_is_its_printers(self, line, gpu):
        desk = Desk(2, gpus=2)
        desk.prints(1, line)
        assert opened(desk) == [gpu]

    def test_a_line_that_names_another_jobs_gpu_counts_against_nothing(self):
        desk = Desk(1, max_incidents=0)
        desk.aborts(0, line=FOREIGN_HANG)
        desk.passes()
        assert (suspects(desk), desk.stopped.exit_code) == ([], 0)

    def test_another_jobs_hive_counts_against_nothing(self):
        desk = Desk(1, max_incidents=0)
        desk.resets(FOREIGN_GPU, FOREIGN_GPU + 1)
        desk.aborts(0)
        desk.passes()
        assert (suspects(desk), desk.stopped.exit_code) == ([], 0)

    @pytest.mark.parametrize(("echo", "accused"), [(NAMELESS, [0]), (FOREIGN_HANG, [])])
    def test_an_echo_clears_its_printer_only_by_naming_another_gpu(self, echo, accused):
        desk = Desk(1, gpus=2)
        desk.resets(0, 1)
        desk.aborts(0, line=echo)
        desk.wait(1)
        assert suspects(desk) == accused

    def test_a_count_names_the_card_that_the_line_did_not(self):
        desk = Desk(2, gpus=2)
        desk.opens(0, 1)
        desk.prints(0, NAMELESS)
        desk.resets(1)
        assert (located(desk), suspects(desk)) == ([1], [1])

    def test_a_name_has_half_a_second_to_come(self):
        desk = Desk(2, gpus=2)
        desk.resets(0, 1)
        desk.aborts(0)
        desk.wait(0.3)
        desk.send(events.Tick())
        desk.opens(1)
        desk.prints(1, hang(1))
        assert suspects(desk) == [1]

    def test_a_line_has_the_last_word_over_a_failed_check(self):
        desk = Desk(2, gpus=2)
        desk.opens(0, 1)
        desk.probes = dict.fromkeys(desk.probes)
        desk.wait(61)
        desk.probe_ends(0, ProbeOutcome.UNHEALTHY, status=1)
        desk.prints(1, hang(1))
        assert (opened(desk), located(desk), suspects(desk)) == ([0], [1], [1])
        quoted = decisions.IncidentQuoted(1, decisions.IncidentKind.HANG, "hang")
        assert desk.of(decisions.IncidentQuoted) == [quoted]

    def test_a_line_that_opened_the_incident_is_not_quoted_again(self):
        desk = Desk(2, gpus=2)
        desk.hangs(0)
        assert not desk.of(decisions.IncidentQuoted)

    def test_a_card_of_ours_has_the_last_word_over_another_jobs(self):
        desk = Desk(1)
        desk.prints(0, FOREIGN_HANG)
        desk.prints(0, hang(0))
        assert (opened(desk), located(desk)) == ([None], [0])

    def test_a_quarantined_card_stays_so_when_it_is_named_again(self):
        desk = Desk(2, gpus=2, recovery_timeout=5)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        desk.hangs(0)
        desk.wait(15)
        desk.resets(0)
        assert (counted(desk), desk.health(0)) == (2, "quarantined")


class TestOneResetOrTwo:
    @pytest.mark.parametrize(("gpu", "resets"), [(0, 1), (1, 2)])
    def test_a_late_line_is_an_echo_unless_it_names_another_working_card(self, gpu, resets):
        desk = Desk(2, gpus=2)
        desk.ends(0)
        desk.resets(0)
        desk.wait(1)
        desk.ends(0)
        assert desk.health(0) == desk.health(1) == "in service"
        desk.prints(1, hang(gpu))
        assert counted(desk) == resets

    def test_a_late_count_does_not_take_the_card_out_again(self):
        desk = Desk(1)
        desk.hangs(0)
        desk.resets(0)
        assert outages_of(desk, 0) == 1

    @pytest.mark.parametrize(
        ("line", "seconds", "resets"),
        [(hang(0), 15, 1), (NAMELESS, 15, 1), (hang(1), 0.1, 1), (hang(1), 1, 2)],
    )
    def test_a_count_in_an_outage_is_its_own_unless_late_and_of_another_card(
        self, line, seconds, resets
    ):
        desk = Desk(1, gpus=2)
        desk.probes = dict.fromkeys(desk.probes)
        desk.prints(0, line)
        desk.wait(seconds)
        desk.resets(0)
        assert counted(desk) == resets

    def test_a_count_after_the_node_is_back_is_a_new_reset_if_the_line_named_no_card(self):
        desk = Desk(1)
        desk.prints(0, NAMELESS)
        desk.wait(1)
        desk.resets(0)
        assert counted(desk) == 2

    def test_another_jobs_count_does_not_pass_for_one_that_named_no_card(self):
        desk = Desk(1, gpus=2)
        desk.resets(0, 1)
        desk.resets(FOREIGN_GPU)
        assert counted(desk) == 2

    def test_a_count_is_a_new_reset_once_a_stalled_card_is_back(self):
        desk = Desk(2, gpus=2, stall_timeout=2.0)
        desk.probes[0] = None
        desk.wait(7.2)
        assert opened(desk) == [0]
        desk.probes[0] = ProbeOutcome.HEALTHY
        desk.wait(2)
        assert desk.health(0) == "in service"
        desk.resets(0)
        assert outages_of(desk, 0) == 2

    def test_a_second_reset_loses_no_test_that_waited_for_the_first_ones_name(self):
        desk = Desk(1, gpus=2)
        desk.resets(0, 1)
        desk.aborts(0)
        desk.resets(0, 1)
        desk.passes()
        assert desk.stopped.exit_code == 0

    @pytest.mark.parametrize(("status", "outages"), [(1, 2), (None, 1)])
    def test_a_card_that_closes_again_stops_its_neighbour_and_one_that_hangs_does_not(
        self, status, outages
    ):
        desk = Desk(2, gpus=2)
        desk.probes[0] = None
        desk.resets(0)
        desk.loses_pool(0)
        desk.wait(1)
        desk.probe_ends(0, ProbeOutcome.HEALTHY)  # The pool loads again, which needs a probe too.
        if status:
            desk.probe_ends(0, ProbeOutcome.UNHEALTHY, status)
        desk.wait(31)
        assert outages_of(desk, 1) == outages

    def test_a_control_that_cannot_open_a_card_that_is_out_does_not_stop_its_neighbour(self):
        desk = Desk(3, gpus=2)
        desk.ends(0)
        desk.hangs(2)
        desk.aborts(0, line=NO_DEVICE)
        desk.wait(1)
        assert (outages_of(desk, 1), desk.health(0)) == (1, "recovering")

    def test_a_reset_on_a_node_that_was_lost_is_no_incident(self):
        desk = Desk(1, nodes=[[0], [0]])
        desk.send(events.NodeLost(1, "it went silent"))
        before = opened(desk)
        desk.resets(0, node=1)
        assert opened(desk) == before and not desk.stopped


class TestOneIncidentOrTwo:
    def test_resets_are_one_incident_while_the_whole_node_is_out(self):
        desk = Desk(1, gpus=2)
        desk.resets(0, 1)
        desk.resets(0, 1)
        assert (counted(desk), opened(desk)) == (2, [None])

    @pytest.mark.parametrize(("slow", "incidents"), [(0, [0]), (1, [0, 1])])
    def test_a_card_that_is_still_out_joins_only_an_incident_that_named_it(self, slow, incidents):
        desk = Desk(1, gpus=2)
        desk.probes[slow] = None
        desk.resets(0)
        desk.wait(1)
        desk.resets(slow)
        assert (counted(desk), opened(desk)) == (2, incidents)

    @pytest.mark.parametrize(("has_passed", "incidents"), [(False, 1), (True, 2)])
    def test_a_failed_check_is_a_resets_aftermath_until_a_test_passes(self, has_passed, incidents):
        desk = Desk(3)
        desk.resets(FOREIGN_GPU)
        desk.ends(0)
        desk.wait(1)
        if has_passed:
            desk.ends(1)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        desk.ends(*desk.running, "FAIL")
        desk.wait(1)
        assert (outages_of(desk, 0), len(opened(desk))) == (2, incidents)


class TestWhatExplainsAnIncident:
    def test_one_that_names_no_card_counts_towards_the_limit(self):
        desk = Desk(4, gpus=2, max_incidents=0)
        desk.resets(0, 1)
        desk.passes()
        assert desk.stopped.reason is StopReason.MAX_INCIDENTS

    def test_the_limit_waits_for_a_name_and_spares_what_a_guilty_test_explains(self):
        desk = Desk(2, gpus=2, max_incidents=0, **faulted_twice(0))
        desk.ends(1)
        desk.resets(0, 1)
        desk.aborts(0)
        desk.passes()
        assert (convicted(desk), desk.stopped.reason) == ([0], StopReason.COMPLETE)

    @pytest.mark.parametrize(("named", "blamed"), [([0], 1), ([0, 1], 2)])
    def test_a_bad_card_explains_a_reset_only_if_no_other_was_named(self, named, blamed):
        desk = Desk(2, gpus=2, recovery_timeout=5)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        for gpu in named:
            pool_prints(desk, hang(gpu))
        assert not located(desk)
        desk.wait(10)
        assert desk.of(decisions.Blamed) == [decisions.Blamed(blamed, Blame.GPU)]

    def test_a_bad_card_explains_an_outage_in_which_a_neighbour_failed_checks_too(self):
        desk = Desk(2, gpus=2, recovery_timeout=5)
        desk.probes = dict.fromkeys(desk.probes, ProbeOutcome.UNHEALTHY)
        desk.ends(0, "FAIL")
        desk.wait(2)
        desk.probes[1] = ProbeOutcome.HEALTHY
        desk.wait(10)
        assert located(desk) == [None, 0]
        assert desk.of(decisions.Blamed) == [decisions.Blamed(1, Blame.GPU)]


class TestResetsThatNameNoCard:
    def test_the_cards_are_probed_one_at_a_time(self):
        desk = Desk(1, gpus=2)
        desk.probes = dict.fromkeys(desk.probes)
        probes = len(desk.of(commands.StartProbe))
        desk.resets(0, 1)
        desk.wait(1)
        assert len(desk.of(commands.StartProbe)) == probes + 1

    def test_once_a_late_line_names_one_its_neighbour_need_not_wait(self):
        desk = Desk(4, gpus=2)
        desk.probes = dict.fromkeys(desk.probes)
        desk.resets(0, 1)
        desk.wait(0.6)
        desk.probes[1] = ProbeOutcome.HEALTHY
        pool_prints(desk, hang(0))
        desk.wait(0.5)
        assert [start.gpu.gpu for start in desk.running.values()] == [1]


class TestWhoIsSuspect:
    def test_tests_on_other_cards_run_on_and_may_pass(self):
        desk = Desk(3, gpus=2)
        desk.ends(0)
        desk.hangs(2)
        desk.ends(1)
        assert (list(desk.finals), desk.runs(1)) == ([0, 1], 1)

    def test_a_test_that_gave_its_slot_back_runs_on_and_is_only_a_victim(self):
        desk = Desk(1, plan=ON_DEMAND)
        attempt = desk.running[0].attempt
        desk.send(events.SlotWanted(attempt))
        desk.opens(0)
        desk.send(events.SlotReleased(attempt))
        desk.wait(1)
        desk.resets(0)
        assert not desk.of(commands.EndAttempt)
        desk.ends(0, "FAIL")
        assert reasons(desk) == [VoidReason.VICTIM]

    def test_a_test_that_opened_the_gpu_without_a_slot_is_one(self):
        desk = Desk(2, jobs=2, plan=ON_DEMAND)
        desk.opens(1)
        desk.resets(0)
        assert suspects(desk) == [1]

    def test_a_test_that_ended_just_before_the_count_is_one(self):
        desk = Desk(1)
        desk.aborts(0)
        desk.resets(0)
        assert reasons(desk) == [VoidReason.SUSPECT]

    def test_a_test_that_aborts_on_the_named_card_is_one_even_if_it_was_not_seen_there(self):
        desk = Desk(2)
        desk.ends(0)
        desk.aborts(1, on_gpu=False)
        desk.resets(0)
        assert suspects(desk) == [1]

    def test_a_result_that_has_waited_for_long_is_only_a_victim(self):
        desk = Desk(2)
        desk.ends(0, "XFAIL")
        desk.wait(2)
        desk.hangs(1)
        assert (reasons(desk), suspects(desk)) == ([VoidReason.VICTIM, VoidReason.SUSPECT], [1])

    def test_a_test_that_could_not_open_the_gpu_is_only_a_victim(self):
        desk = Desk(1)
        desk.opens(0)
        desk.prints(0, NO_DEVICE)
        desk.resets(0)
        assert reasons(desk) == [VoidReason.VICTIM]

    def test_a_test_that_passes_before_its_card_is_named_counts_at_once_and_is_none(self):
        desk = Desk(2, gpus=2)
        desk.resets(0, 1)
        desk.ends(0)
        assert list(desk.finals) == [0]
        desk.prints(1, hang(0))
        assert not suspects(desk)

    def test_a_test_that_passes_before_the_kill_reaches_it_is_none(self):
        desk = Desk(1)
        desk.slow = commands.EndAttempt
        desk.resets(0)
        desk.ends(0)
        assert (list(desk.finals), suspects(desk)) == ([0], [])

    def test_a_victim_of_one_reset_can_be_the_suspect_of_the_next(self):
        desk = Desk(1)
        desk.resets(FOREIGN_GPU)
        desk.wait(1)
        desk.hangs(0)
        assert suspects(desk) == [0]

    @pytest.mark.parametrize(("status", "accused"), [(ABORT, [0]), (1, [])])
    def test_a_victim_that_ends_just_before_the_next_is_one_if_it_aborted(self, status, accused):
        desk = Desk(1)
        desk.resets(FOREIGN_GPU)
        desk.wait(1)
        desk.ends(0, "FAIL", status=status)
        desk.resets(0)
        assert suspects(desk) == accused

    def test_a_suspect_that_is_slow_to_die_is_not_cleared_by_another_jobs_reset(self):
        desk = Desk(1)
        desk.slow = commands.EndAttempt
        desk.hangs(0)
        desk.resets(FOREIGN_GPU)
        desk.ends(0, "FAIL", status=-9)
        assert (counted(desk), suspects(desk)) == (2, [0])

    def test_a_test_that_was_being_killed_at_the_reset_is_one(self):
        desk = Desk(2, jobs=2, probe=NO_PROBE)
        desk.slow = commands.EndAttempt
        desk.wait(101)
        desk.resets(0)
        desk.ends(0, "FAIL", status=-9)
        assert suspects(desk) == [0]


class TestControlsAtAFault:
    @staticmethod
    def beside_a_test(**options):
        """Test 0 runs as a control, for the failure of test 1, beside test 2."""
        desk = Desk(3, **options)
        desk.ends(0)
        desk.ends(1, "FAIL")
        desk.wait(1.1)
        desk.opens(0, 2)
        return desk

    @pytest.mark.parametrize(("pool_answers", "accused"), [(True, [0]), (False, [])])
    def test_one_that_hangs_alone_is_suspect_unless_its_pool_is_stuck(self, pool_answers, accused):
        desk = Desk(2)
        desk.ends(0)
        desk.ends(1, "FAIL")
        desk.slow = () if pool_answers else commands.EndAttempt
        desk.opens(0)
        desk.wait(50)
        assert (opened(desk), suspects(desk)) == ([0], accused)

    @pytest.mark.parametrize(("printer", "accused"), [(2, [2]), (0, [0, 2])])
    def test_beside_a_test_it_is_suspect_only_if_it_met_the_reset(self, printer, accused):
        desk = self.beside_a_test()
        desk.hangs(printer)
        assert sorted(suspects(desk)) == accused

    def test_one_that_faults_beside_a_test_does_not_keep_its_card_out(self):
        desk = Desk(5, gpus=2)
        for test in (0, 2):
            desk.ends(test)
        desk.ends(3, "FAIL")
        desk.wait(1.1)
        (control,) = controls(desk)
        desk.opens(4)
        desk.hangs(control)
        (other,) = {0, 2} - {control}
        desk.ends(other)
        assert desk.health(0) == "in service"

    def test_one_that_hangs_on_a_card_that_is_out_gives_way_to_another(self):
        desk = Desk(3)
        desk.ends(0)
        desk.ends(1)
        desk.hangs(2)
        desk.wait(31)
        assert sorted(controls(desk)) == [0, 1]


class TestWhoWasAlone:
    """Only a test that faults alone is convicted, and only a probe alone strikes its card."""

    def test_a_test_with_a_slot_is_company_even_if_it_was_not_seen_on_the_gpu(self):
        desk = Desk(2, jobs=2, **faulted_twice(0))
        desk.hangs(0)
        assert (suspects(desk), convicted(desk)) == ([0], [])

    @pytest.mark.parametrize(("status", "guilty"), [(1, [0]), (ABORT, [])])
    def test_a_test_that_came_later_is_company_only_if_it_aborted_too(self, status, guilty):
        desk = Desk(2, **faulted_twice(0))
        desk.aborts(0)
        desk.ends(1, "FAIL", status=status)
        desk.resets(0)
        assert convicted(desk) == guilty

    def test_so_is_one_that_is_still_running(self):
        desk = Desk(2, **faulted_twice(0))
        desk.aborts(0)
        desk.resets(0)
        assert (suspects(desk), convicted(desk)) == ([0], [])

    def test_so_is_one_whose_end_was_never_heard(self):
        desk = Desk(2, nodes=[[0], [1]], plan={"total_workers": 1}, **faulted_twice(0))
        desk.probes[0] = None
        desk.wait(1)
        desk.aborts(0)
        desk.probe_ends(0, ProbeOutcome.UNHEALTHY, ABORT)
        desk.send(events.NodeLost(0, "it went silent"))
        desk.wait(1)
        assert 0 in suspects(desk) and not convicted(desk)

    def test_a_control_on_another_card_is_company_if_no_card_is_named(self):
        desk = Desk(3, gpus=2, **faulted_twice(1))
        desk.ends(0)
        desk.ends(2, "FAIL")
        desk.wait(1)
        assert controls(desk) == [0]
        desk.aborts(1, line=NAMELESS)
        desk.wait(1)
        assert (suspects(desk), convicted(desk)) == ([1], [])

    @pytest.mark.parametrize(
        ("gpu", "status", "guilty"), [(1, 1, [0]), (1, ABORT, []), (0, ABORT, [0])]
    )
    def test_a_probe_is_a_tests_company_only_if_it_aborted_on_another_card(
        self, gpu, status, guilty
    ):
        desk = Desk(2, gpus=2, **faulted_twice(0))
        desk.probes = dict.fromkeys(desk.probes)
        desk.wait(61)
        desk.ends(1)
        desk.aborts(0)
        desk.probe_ends(gpu, ProbeOutcome.UNHEALTHY, status)
        desk.wait(1)
        assert (suspects(desk), convicted(desk)) == ([0], guilty)

    @pytest.mark.parametrize(("first", "health"), [(1, "recovering"), (ABORT, "quarantined")])
    def test_a_card_is_quarantined_when_its_probe_alone_has_reset_it_twice(self, first, health):
        desk = Desk(1, probe=None)
        for status in (first, ABORT):
            desk.probe_ends(0, ProbeOutcome.UNHEALTHY, status)
            desk.wait(1)
        assert desk.health(0) == health

    def test_a_probe_is_not_alone_while_a_neighbours_runs(self):
        desk = Desk(2, gpus=2, probe=None)
        for _ in range(2):
            desk.probe_ends(0, ProbeOutcome.UNHEALTHY, ABORT)
            desk.wait(1)
        assert desk.health(0) == "recovering"


class TestBystandersWithNoProbe:
    @pytest.mark.parametrize(
        ("probe", "health"), [(NO_PROBE, "recovering"), (ProbeOutcome.HEALTHY, "in service")]
    )
    def test_after_a_reset_they_need_a_control(self, probe, health):
        desk = Desk(4, gpus=2, probe=probe, passed=[2, 3])
        desk.resets(0, wait=1)
        assert desk.health(1) == health

    def test_after_a_failed_check_they_need_one_only_the_second_time(self):
        desk = Desk(5, gpus=3, probe=NO_PROBE, passed=[3, 4])
        desk.ends(1)
        for gpu, health in ((0, "in service"), (1, "recovering")):
            desk.probes[gpu] = ProbeOutcome.UNHEALTHY
            desk.ends(*desk.on(gpu), "FAIL")
            desk.wait(1)
            assert desk.health(2) == health
