"""What makes a fault and an incident, which card they name, and who is suspect."""

import pytest

from gpushard.core.scheduler import Scheduler
from gpushard.model import commands, decisions, events
from gpushard.model.decisions import Blame, StopReason, VoidReason
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import Fault, FaultClass, Gpu, GpuKey
from gpushard.model.plan import Earlier
from gpushard.model.settings import Policy
from tests.core.desk import NO_DEVICE, NO_PROBE, Desk, controls, convicted, reasons, suspects

ABORT = -6
FOREIGN_GPU = 7
NAMELESS = Fault(FaultClass.RESET, "hang")
FOREIGN = Fault(FaultClass.RESET, "hang", foreign=True)
ON_DEMAND = {"slots_on_demand": True}


def hang(gpu):
    return Fault(FaultClass.RESET, "hang", gpu)


def faulted_twice(test):
    """A plan in which the next fault that the test meets alone convicts it."""
    return {"earlier": Earlier(faults={test: 2})}


class FaultDesk(Desk):
    """Tests start on the cards in turn, so with two cards the even ones are on GPU 0."""

    obeys_kills = True

    def _feed(self, event):
        running = dict(self.running)
        super()._feed(event)
        if not self.obeys_kills:
            self._answers = [a for a in self._answers if not isinstance(a, events.AttemptEnded)]
            stopped = {stop.gpu for stop in self.of(commands.StopPool)}
            killed = {t: a for t, a in running.items() if a.gpu not in stopped}
            self.running = killed | self.running

    def counts(self, *gpus):
        self.send(events.ResetWitnessed(0, gpus))

    def pool_prints(self, line):
        self.send(events.FaultSeen(GpuKey(0, 0), None, line))

    def aborts(self, *tests):
        for test in tests:
            self.ends(test, "FAIL", status=ABORT)

    def holds_probes(self):
        self.probes = dict.fromkeys(self.probes)

    def probe_ends(self, gpu, status=0):
        """Answers the card's latest probe."""
        probe = [start for start in self.of(commands.StartProbe) if start.gpu.gpu == gpu][-1]
        outcome = ProbeOutcome.UNHEALTHY if status else ProbeOutcome.HEALTHY
        self.send(events.ProbeEnded(probe.attempt, outcome, status))

    @property
    def resets(self):
        return len(self.of(decisions.ResetCounted))

    @property
    def incidents(self):
        """The GPU that each one named as it opened."""
        return [incident.gpu for incident in self.of(decisions.IncidentOpened)]

    @property
    def located(self):
        return [incident.gpu for incident in self.of(decisions.IncidentLocated)]

    def outages(self, gpu):
        changes = self.of(decisions.HealthChanged)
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
        desk = FaultDesk(2, gpus=2)
        desk.prints(1, line)
        assert desk.incidents == [gpu]

    def test_a_line_that_names_another_jobs_gpu_counts_against_nothing(self):
        desk = FaultDesk(1, max_incidents=0)
        desk.ends(0, "FAIL", status=ABORT, line=FOREIGN)
        desk.passes()
        assert (suspects(desk), desk.stopped.exit_code) == ([], 0)

    def test_another_jobs_hive_counts_against_nothing(self):
        desk = FaultDesk(1, max_incidents=0)
        desk.counts(FOREIGN_GPU, FOREIGN_GPU + 1)
        desk.aborts(0)
        desk.passes()
        assert (suspects(desk), desk.stopped.exit_code) == ([], 0)

    @pytest.mark.parametrize(("echo", "accused"), [(NAMELESS, [0]), (FOREIGN, [])])
    def test_an_echo_clears_its_printer_only_by_naming_another_gpu(self, echo, accused):
        desk = FaultDesk(1, gpus=2)
        desk.counts(0, 1)
        desk.ends(0, "FAIL", status=ABORT, line=echo)
        desk.wait(1)
        assert suspects(desk) == accused

    def test_a_count_names_the_card_that_the_line_did_not(self):
        desk = FaultDesk(2, gpus=2)
        desk.opens(0, 1)
        desk.prints(0, NAMELESS)
        desk.counts(1)
        assert (desk.located, suspects(desk)) == ([1], [1])

    def test_a_name_has_half_a_second_to_come(self):
        desk = FaultDesk(2, gpus=2)
        desk.counts(0, 1)
        desk.aborts(0)
        desk.wait(0.3)
        desk.send(events.Tick())
        desk.opens(1)
        desk.prints(1, hang(1))
        assert suspects(desk) == [1]

    def test_a_line_has_the_last_word_over_a_failed_check(self):
        desk = FaultDesk(2, gpus=2)
        desk.opens(0, 1)
        desk.holds_probes()
        desk.wait(61)
        desk.probe_ends(0, status=1)
        desk.prints(1, hang(1))
        assert (desk.incidents, desk.located, suspects(desk)) == ([0], [1], [1])

    def test_a_card_of_ours_has_the_last_word_over_another_jobs(self):
        desk = FaultDesk(1)
        desk.prints(0, FOREIGN)
        desk.prints(0, hang(0))
        assert (desk.incidents, desk.located) == ([None], [0])

    def test_a_quarantined_card_stays_so_when_it_is_named_again(self):
        desk = FaultDesk(2, gpus=2, recovery_timeout=5)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        desk.hangs(0)
        desk.wait(15)
        desk.counts(0)
        assert (desk.resets, desk.health(0)) == (2, "quarantined")


class TestOneResetOrTwo:
    @pytest.mark.parametrize(("gpu", "resets"), [(0, 1), (1, 2)])
    def test_a_late_line_is_an_echo_unless_it_names_another_working_card(self, gpu, resets):
        desk = FaultDesk(2, gpus=2)
        desk.ends(0)
        desk.counts(0)
        desk.wait(1)
        desk.ends(0)
        assert desk.health(0) == desk.health(1) == "in service"
        desk.prints(1, hang(gpu))
        assert desk.resets == resets

    def test_a_late_count_does_not_take_the_card_out_again(self):
        desk = FaultDesk(1)
        desk.hangs(0)
        desk.counts(0)
        assert desk.outages(0) == 1

    @pytest.mark.parametrize(
        ("line", "seconds", "resets"),
        [(hang(0), 15, 1), (NAMELESS, 15, 1), (hang(1), 0.1, 1), (hang(1), 1, 2)],
    )
    def test_a_count_in_an_outage_is_its_own_unless_late_and_of_another_card(
        self, line, seconds, resets
    ):
        desk = FaultDesk(1, gpus=2)
        desk.holds_probes()
        desk.prints(0, line)
        desk.wait(seconds)
        desk.counts(0)
        assert desk.resets == resets

    def test_a_count_after_the_node_is_back_is_a_new_reset_if_the_line_named_no_card(self):
        desk = FaultDesk(1)
        desk.prints(0, NAMELESS)
        desk.wait(1)
        desk.counts(0)
        assert desk.resets == 2

    def test_a_second_reset_loses_no_test_that_waited_for_the_first_ones_name(self):
        desk = FaultDesk(1, gpus=2)
        desk.counts(0, 1)
        desk.aborts(0)
        desk.counts(0, 1)
        desk.passes()
        assert desk.stopped.exit_code == 0

    @pytest.mark.parametrize(("status", "outages"), [(1, 2), (None, 1)])
    def test_a_card_that_closes_again_stops_its_neighbour_and_one_that_hangs_does_not(
        self, status, outages
    ):
        desk = FaultDesk(2, gpus=2)
        desk.probes[0] = None
        desk.counts(0)
        desk.send(events.PoolExited(GpuKey(0, 0), -9))
        desk.wait(1)
        desk.probe_ends(0)  # The pool loads again, and the load needs a probe too.
        if status:
            desk.probe_ends(0, status)
        desk.wait(31)
        assert desk.outages(1) == outages

    def test_a_control_that_cannot_open_a_card_that_is_out_does_not_stop_its_neighbour(self):
        desk = FaultDesk(3, gpus=2)
        desk.ends(0)
        desk.hangs(2)
        desk.ends(0, "FAIL", status=ABORT, line=NO_DEVICE)
        desk.wait(1)
        assert (desk.outages(1), desk.health(0)) == (1, "recovering")

    def test_a_reset_on_a_node_that_was_lost_is_no_incident(self):
        gpus = [Gpu(0, "GPU-0", "gfx942")]
        nodes = {node: events.NodeReady(node, "", gpus, 64, 0, "", None, []) for node in (0, 1)}
        core = Scheduler(Policy(), nodes)
        core.handle(0, events.Tick())
        core.handle(1, events.NodeLost(1, "it went silent"))
        actions = core.handle(2, events.ResetWitnessed(1, (0,)))
        assert not any(isinstance(action, decisions.IncidentOpened) for action in actions)


class TestOneIncidentOrTwo:
    def test_resets_are_one_incident_while_the_whole_node_is_out(self):
        desk = FaultDesk(1, gpus=2)
        desk.counts(0, 1)
        desk.counts(0, 1)
        assert (desk.resets, desk.incidents) == (2, [None])

    @pytest.mark.parametrize(("slow", "incidents"), [(0, [0]), (1, [0, 1])])
    def test_a_card_that_is_still_out_joins_only_an_incident_that_named_it(self, slow, incidents):
        desk = FaultDesk(1, gpus=2)
        desk.probes[slow] = None
        desk.counts(0)
        desk.wait(1)
        desk.counts(slow)
        assert (desk.resets, desk.incidents) == (2, incidents)

    @pytest.mark.parametrize(("has_passed", "incidents"), [(False, 1), (True, 2)])
    def test_a_failed_check_is_a_resets_aftermath_until_a_test_passes(self, has_passed, incidents):
        desk = FaultDesk(3)
        desk.counts(FOREIGN_GPU)
        desk.ends(0)
        desk.wait(1)
        if has_passed:
            desk.ends(1)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        desk.ends(*desk.running, "FAIL")
        desk.wait(1)
        assert (desk.outages(0), len(desk.incidents)) == (2, incidents)


class TestWhatExplainsAnIncident:
    def test_one_that_names_no_card_counts_towards_the_limit(self):
        desk = FaultDesk(4, gpus=2, max_incidents=0)
        desk.counts(0, 1)
        desk.passes()
        assert desk.stopped.reason is StopReason.MAX_INCIDENTS

    def test_the_limit_waits_for_a_name_and_spares_what_a_guilty_test_explains(self):
        desk = FaultDesk(2, gpus=2, max_incidents=0, plan=faulted_twice(0))
        desk.ends(1)
        desk.counts(0, 1)
        desk.aborts(0)
        desk.passes()
        assert (convicted(desk), desk.stopped.reason) == ([0], StopReason.COMPLETE)

    @pytest.mark.parametrize(("named", "blamed"), [([0], 1), ([0, 1], 2)])
    def test_a_bad_card_explains_a_reset_only_if_no_other_was_named(self, named, blamed):
        desk = FaultDesk(2, gpus=2, recovery_timeout=5)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        for gpu in named:
            desk.pool_prints(hang(gpu))
        assert not desk.located
        desk.wait(10)
        assert desk.of(decisions.Blamed) == [decisions.Blamed(blamed, Blame.GPU)]

    def test_a_bad_card_explains_an_outage_in_which_a_neighbour_failed_checks_too(self):
        desk = FaultDesk(2, gpus=2, recovery_timeout=5)
        desk.probes = dict.fromkeys(desk.probes, ProbeOutcome.UNHEALTHY)
        desk.ends(0, "FAIL")
        desk.wait(2)
        desk.probes[1] = ProbeOutcome.HEALTHY
        desk.wait(10)
        assert desk.located == [None, 0]
        assert desk.of(decisions.Blamed) == [decisions.Blamed(1, Blame.GPU)]


class TestResetsThatNameNoCard:
    def test_the_cards_are_probed_one_at_a_time(self):
        desk = FaultDesk(1, gpus=2)
        desk.holds_probes()
        probes = len(desk.of(commands.StartProbe))
        desk.counts(0, 1)
        desk.wait(1)
        assert len(desk.of(commands.StartProbe)) == probes + 1

    def test_once_a_late_line_names_one_its_neighbour_need_not_wait(self):
        desk = FaultDesk(4, gpus=2)
        desk.holds_probes()
        desk.counts(0, 1)
        desk.wait(0.6)
        desk.probes[1] = ProbeOutcome.HEALTHY
        desk.pool_prints(hang(0))
        desk.wait(0.5)
        assert [start.gpu.gpu for start in desk.running.values()] == [1]


class TestWhoIsSuspect:
    def test_tests_on_other_cards_run_on_and_may_pass(self):
        desk = FaultDesk(3, gpus=2)
        desk.ends(0)
        desk.hangs(2)
        desk.ends(1)
        assert (list(desk.finals), desk.runs(1)) == ([0, 1], 1)

    def test_a_test_that_gave_its_slot_back_runs_on_and_is_only_a_victim(self):
        desk = FaultDesk(1, plan=ON_DEMAND)
        attempt = desk.running[0].attempt
        desk.send(events.SlotWanted(attempt))
        desk.opens(0)
        desk.send(events.SlotReleased(attempt))
        desk.wait(1)
        desk.counts(0)
        assert not desk.of(commands.EndAttempt)
        desk.ends(0, "FAIL")
        assert reasons(desk) == [VoidReason.VICTIM]

    def test_a_test_that_opened_the_gpu_without_a_slot_is_one(self):
        desk = FaultDesk(2, jobs=2, plan=ON_DEMAND)
        desk.opens(1)
        desk.counts(0)
        assert suspects(desk) == [1]

    def test_a_test_that_ended_just_before_the_count_is_one(self):
        desk = FaultDesk(1)
        desk.aborts(0)
        desk.counts(0)
        assert reasons(desk) == [VoidReason.SUSPECT]

    def test_a_test_that_aborts_on_the_named_card_is_one_even_if_it_was_not_seen_there(self):
        desk = FaultDesk(2)
        desk.ends(0)
        desk.ends(1, "FAIL", status=ABORT, on_gpu=False)
        desk.counts(0)
        assert suspects(desk) == [1]

    def test_a_result_that_has_waited_for_long_is_only_a_victim(self):
        desk = FaultDesk(2)
        desk.ends(0, "XFAIL")
        desk.wait(2)
        desk.hangs(1)
        assert (reasons(desk), suspects(desk)) == ([VoidReason.VICTIM, VoidReason.SUSPECT], [1])

    def test_a_test_that_could_not_open_the_gpu_is_only_a_victim(self):
        desk = FaultDesk(1)
        desk.opens(0)
        desk.prints(0, NO_DEVICE)
        desk.counts(0)
        assert reasons(desk) == [VoidReason.VICTIM]

    def test_a_test_that_passes_before_its_card_is_named_counts_at_once_and_is_none(self):
        desk = FaultDesk(2, gpus=2)
        desk.counts(0, 1)
        desk.ends(0)
        assert list(desk.finals) == [0]
        desk.prints(1, hang(0))
        assert not suspects(desk)

    def test_a_test_that_passes_before_the_kill_reaches_it_is_none(self):
        desk = FaultDesk(1)
        desk.obeys_kills = False
        desk.counts(0)
        desk.ends(0)
        assert (list(desk.finals), suspects(desk)) == ([0], [])

    def test_a_victim_of_one_reset_can_be_the_suspect_of_the_next(self):
        desk = FaultDesk(1)
        desk.counts(FOREIGN_GPU)
        desk.wait(1)
        desk.hangs(0)
        assert suspects(desk) == [0]

    @pytest.mark.parametrize(("status", "accused"), [(ABORT, [0]), (1, [])])
    def test_a_victim_that_ends_just_before_the_next_is_one_if_it_aborted(self, status, accused):
        desk = FaultDesk(1)
        desk.counts(FOREIGN_GPU)
        desk.wait(1)
        desk.ends(0, "FAIL", status=status)
        desk.counts(0)
        assert suspects(desk) == accused

    def test_a_suspect_that_is_slow_to_die_is_not_cleared_by_another_jobs_reset(self):
        desk = FaultDesk(1)
        desk.obeys_kills = False
        desk.hangs(0)
        desk.counts(FOREIGN_GPU)
        desk.ends(0, "FAIL", status=-9)
        assert (desk.resets, suspects(desk)) == (2, [0])

    def test_a_test_that_was_being_killed_at_the_reset_is_one(self):
        desk = FaultDesk(2, jobs=2, probe=NO_PROBE)
        desk.obeys_kills = False
        desk.wait(101)
        desk.counts(0)
        desk.ends(0, "FAIL", status=-9)
        assert suspects(desk) == [0]


class TestControlsAtAFault:
    @staticmethod
    def beside_a_test(**options):
        """Test 0 runs as a control, for the failure of test 1, beside test 2."""
        desk = FaultDesk(3, **options)
        desk.ends(0)
        desk.ends(1, "FAIL")
        desk.wait(1.1)
        desk.opens(0, 2)
        return desk

    @pytest.mark.parametrize(("pool_answers", "accused"), [(True, [0]), (False, [])])
    def test_one_that_hangs_alone_is_suspect_unless_its_pool_is_stuck(self, pool_answers, accused):
        desk = FaultDesk(2)
        desk.ends(0)
        desk.ends(1, "FAIL")
        desk.obeys_kills = pool_answers
        desk.opens(0)
        desk.wait(50)
        assert (desk.incidents, suspects(desk)) == ([0], accused)

    @pytest.mark.parametrize(("printer", "accused"), [(2, [2]), (0, [0, 2])])
    def test_beside_a_test_it_is_suspect_only_if_it_met_the_reset(self, printer, accused):
        desk = self.beside_a_test()
        desk.hangs(printer)
        assert sorted(suspects(desk)) == accused

    def test_one_that_faults_beside_a_test_does_not_keep_its_card_out(self):
        desk = FaultDesk(5, gpus=2)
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
        desk = FaultDesk(3)
        desk.ends(0)
        desk.ends(1)
        desk.hangs(2)
        desk.wait(31)
        assert sorted(controls(desk)) == [0, 1]


class TestWhoWasAlone:
    """Only a test that faults alone is convicted, and only a probe alone strikes its card."""

    def test_a_test_with_a_slot_is_company_even_if_it_was_not_seen_on_the_gpu(self):
        desk = FaultDesk(2, jobs=2, plan=faulted_twice(0))
        desk.hangs(0)
        assert (suspects(desk), convicted(desk)) == ([0], [])

    @pytest.mark.parametrize(("status", "guilty"), [(1, [0]), (ABORT, [])])
    def test_a_test_that_came_later_is_company_only_if_it_aborted_too(self, status, guilty):
        desk = FaultDesk(2, plan=faulted_twice(0))
        desk.aborts(0)
        desk.ends(1, "FAIL", status=status)
        desk.counts(0)
        assert convicted(desk) == guilty

    def test_a_control_on_another_card_is_company_if_no_card_is_named(self):
        desk = FaultDesk(3, gpus=2, plan=faulted_twice(1))
        desk.ends(0)
        desk.ends(2, "FAIL")
        desk.wait(1)
        assert controls(desk) == [0]
        desk.ends(1, "FAIL", status=ABORT, line=NAMELESS)
        desk.wait(1)
        assert (suspects(desk), convicted(desk)) == ([1], [])

    @pytest.mark.parametrize(
        ("gpu", "status", "guilty"), [(1, 1, [0]), (1, ABORT, []), (0, ABORT, [0])]
    )
    def test_a_probe_is_a_tests_company_only_if_it_aborted_on_another_card(
        self, gpu, status, guilty
    ):
        desk = FaultDesk(2, gpus=2, plan=faulted_twice(0))
        desk.holds_probes()
        desk.wait(61)
        desk.ends(1)
        desk.aborts(0)
        desk.probe_ends(gpu, status)
        desk.wait(1)
        assert (suspects(desk), convicted(desk)) == ([0], guilty)

    @pytest.mark.parametrize(("first", "health"), [(1, "recovering"), (ABORT, "quarantined")])
    def test_a_card_is_quarantined_when_its_probe_alone_has_reset_it_twice(self, first, health):
        desk = FaultDesk(1, probe=None)
        for status in (first, ABORT):
            desk.probe_ends(0, status)
            desk.wait(1)
        assert desk.health(0) == health

    def test_a_probe_is_not_alone_while_a_neighbours_runs(self):
        desk = FaultDesk(2, gpus=2, probe=None)
        for _ in range(2):
            desk.probe_ends(0, ABORT)
            desk.wait(1)
        assert desk.health(0) == "recovering"
