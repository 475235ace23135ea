"""When a card is out, when it returns, and when it is quarantined: `blame/cards.py`."""

import pytest

from gpushard.core.attempt import ON_GPU
from gpushard.core.blame.controls import Controls
from gpushard.model import commands, decisions, events
from gpushard.model.decisions import Health
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import GpuKey
from gpushard.model.suite import Result
from tests.core.desk import ABORT, FOREIGN_GPU, NO_MEMORY, NO_PROBE, Desk, controls, convicted

HEALTHY, UNHEALTHY = ProbeOutcome.HEALTHY, ProbeOutcome.UNHEALTHY


def only_test_on(desk, gpu):
    (test,) = desk.on(gpu)
    return test


def quarantined(desk):
    changes = desk.of(decisions.HealthChanged)
    return [change.gpu.gpu for change in changes if change.health is Health.QUARANTINED]


class TestReturn:
    def test_a_card_is_not_in_service_until_its_pool_has_loaded(self):
        desk = Desk(1, slow=commands.StartPool)
        desk.wait(5)
        assert not desk.of(decisions.HealthChanged)
        desk.catches_up()
        assert desk.health(0) == "in service"

    def test_a_card_stays_out_while_a_test_on_it_is_being_killed(self):
        desk = Desk(1, slow=commands.EndAttempt)
        desk.wait(59.5)
        desk.probes[0] = None
        desk.resets(FOREIGN_GPU, wait=1)  # The test stalls while the probe runs.
        desk.probe_ends(0, HEALTHY)
        assert desk.health(0) == "recovering"
        desk.catches_up()
        assert desk.health(0) == "in service"

    def test_a_node_with_no_gpu_reports_no_check(self):
        desk = Desk(1, gpus=0)
        desk.ends(0, on_gpu=False)
        assert (desk.stopped.exit_code, desk.of(decisions.CheckConcluded)) == (0, [])

    def test_a_bystander_that_is_then_named_returns_from_its_own_incident(self):
        desk = Desk(1, gpus=2)
        desk.probes[1] = None
        desk.resets(FOREIGN_GPU, wait=1)
        desk.probes[1] = HEALTHY
        desk.resets(1, wait=1)
        last = [check for check in desk.of(decisions.CheckConcluded) if check.gpu.gpu == 1][-1]
        assert (last.passed, last.incident) == (True, 2)

    def test_a_probe_that_a_signal_ended_is_tried_again_with_no_wait_for_the_tests(self):
        desk = Desk(2, jobs=2)
        desk.probes[0] = None
        desk.ends(0, "FAIL")
        desk.wait(1)
        probes = len(desk.of(commands.StartProbe))
        desk.probe_ends(0, UNHEALTHY, status=-15)
        desk.wait(3)
        assert len(desk.of(commands.StartProbe)) > probes
        assert not desk.of(decisions.IncidentOpened)


class TestLongControls:
    """The probe alone will do only where it is real, and nothing else speaks against the card."""

    def desk(self, **options):
        desk = Desk(2, **options)
        desk.wait(20)
        desk.ends(0)
        return desk

    def test_a_card_waits_for_one_after_its_second_incident(self):
        desk = self.desk()
        desk.hangs(1)
        desk.hangs(1)
        assert (desk.health(0), list(desk.running)) == ("recovering", [0])

    def test_a_card_waits_for_one_where_there_is_no_probe(self):
        desk = self.desk(probe=NO_PROBE)
        desk.hangs(1)
        assert (desk.health(0), list(desk.running)) == ("recovering", [0])

    def test_a_card_waits_for_one_once_its_probe_has_reset_it(self):
        desk = self.desk()
        desk.probes[0] = None
        desk.hangs(1)
        desk.probes[0] = HEALTHY
        desk.probe_ends(0, UNHEALTHY, status=ABORT)
        desk.wait(1)
        assert (desk.health(0), list(desk.running)) == ("recovering", [0])


class TestMemory:
    def test_on_the_only_card_a_lone_test_that_runs_out_fails_at_once(self):
        desk = Desk(1)
        desk.ends(0, "FAIL", line=NO_MEMORY)
        desk.wait(1)
        assert (desk.runs(0), desk.stopped.exit_code) == (1, 1)

    def test_a_control_that_took_a_tests_memory_is_not_used_there_again(self):
        desk = Desk(3)
        desk.ends(0)
        desk.wait(1)
        desk.ends(1)
        desk.wait(61)
        desk.ends(2, "FAIL", line=NO_MEMORY)
        desk.ends(0)
        assert controls(desk) == [0, 1]

    def test_a_test_that_must_run_alone_waits_for_a_control_to_end(self):
        desk = Desk(2)
        desk.ends(0)
        desk.wait(61)
        desk.ends(1, "FAIL", line=NO_MEMORY)
        desk.wait(1)
        assert [*desk.running] == controls(desk) == [0]
        desk.ends(0)
        assert [*desk.running] == [1]

    def test_a_test_that_took_anothers_memory_can_still_be_a_control(self):
        desk = Desk(2, jobs=2)
        desk.ends(0, "FAIL", line=NO_MEMORY)
        desk.ends(1)
        desk.ends(0, "FAIL")
        assert controls(desk) == [1]


class TestWaitingForACard:
    def test_the_tests_of_a_card_that_fails_two_checks_go_to_its_neighbour(self):
        desk = Desk(2, gpus=2)
        stranded = only_test_on(desk, 1)
        desk.ends(only_test_on(desk, 0))
        desk.probes[1] = UNHEALTHY
        desk.resets(FOREIGN_GPU, wait=1)
        desk.wait(1)
        assert desk.gpu_of(stranded) == 0

    @pytest.mark.parametrize("probe", [None, UNHEALTHY])
    def test_a_suspect_does_not_wait_for_a_neighbour_that_is_late_or_failing(self, probe):
        desk = Desk(1, gpus=2)
        desk.probes[1] = probe
        desk.hangs(0)
        desk.wait(2)
        assert desk.gpu_of(0) == 0

    def test_a_suspect_waits_for_a_neighbour_that_is_still_loading(self):
        desk = Desk(1, gpus=2, slow=commands.StartPool)
        desk.wait(5)
        desk.catches_up()
        desk.wait(6)
        desk.hangs(0)
        desk.probes[1] = None
        desk.wait(5)
        assert not desk.running
        desk.probes[1] = HEALTHY
        desk.probe_ends(1, HEALTHY)
        desk.wait(1)
        desk.catches_up()
        assert desk.gpu_of(0) == 1

    def test_the_end_of_the_run_does_not_wait_for_a_bystander(self):
        desk = Desk(1, gpus=2)
        desk.probes[1] = None
        desk.resets(FOREIGN_GPU, wait=1)
        desk.ends(0)
        assert desk.stopped.exit_code == 0


class TestNamedAgain:
    """Such a card leaves its suspects to a neighbour, if that is of any use."""

    def named_twice_beside_a_late_neighbour(self):
        desk = Desk(1, gpus=2)
        desk.probes[1] = None
        for _ in range(2):
            desk.hangs(0)
            desk.wait(2)
        return desk

    def test_it_does_not_leave_them_to_a_neighbour_that_is_late(self):
        assert self.named_twice_beside_a_late_neighbour().gpu_of(0) == 0

    def test_it_does_not_leave_them_to_a_neighbour_that_is_failing(self):
        desk = self.named_twice_beside_a_late_neighbour()
        desk.probes[1] = UNHEALTHY
        desk.probe_ends(1, UNHEALTHY)
        desk.wait(1)
        desk.probes[0] = ProbeOutcome.FULL
        desk.ends(0, "FAIL")
        assert desk.health(0) == "recovering"
        desk.probes[0] = HEALTHY
        desk.wait(2)
        assert desk.gpu_of(0) == 0

    def test_it_does_not_wait_out_the_recovery_timeout_of_a_dead_neighbour(self):
        desk = Desk(1, gpus=2)
        desk.probes[1] = UNHEALTHY
        for _ in range(2):
            desk.hangs(0)
            desk.wait(2)
        assert desk.gpu_of(0) == 0

    def test_its_recovery_timeout_runs_while_they_are_elsewhere(self):
        desk = Desk(1, gpus=2, recovery_timeout=20)
        desk.resets(0, wait=1)
        desk.probes[0] = UNHEALTHY
        desk.resets(0, wait=1)
        desk.wait(25)
        assert (desk.gpu_of(0), quarantined(desk)) == (1, [0])

    def test_once_it_is_back_ordinary_work_waits_for_the_suspects_verdict(self):
        desk = Desk(20, jobs=4)
        desk.ends(1)
        for _ in range(2):
            desk.hangs(0)
            desk.ends(1)
        desk.ends(0, "XFAIL")
        desk.wait(1)
        assert list(desk.running) == [1]


class TestThreeIncidents:
    def test_the_card_is_quarantined_only_when_the_suspect_has_passed_elsewhere(self):
        desk = Desk(2, gpus=2)
        desk.ends(only_test_on(desk, 0))
        for _ in range(2):
            desk.resets(0, wait=1)
            desk.ends(only_test_on(desk, 0))
        desk.ends(only_test_on(desk, 1), "FAIL", line=NO_MEMORY)  # Which sends it to GPU 0.
        desk.hangs(only_test_on(desk, 0))
        assert not quarantined(desk)
        desk.passes()
        assert quarantined(desk) == [0]

    def test_a_reset_that_names_no_card_does_not_shield_it(self):
        desk = Desk(1, gpus=2)
        desk.resets(0, 1, wait=1)
        for _ in range(3):
            assert not quarantined(desk)
            desk.resets(1, wait=1)
        assert quarantined(desk) == [1]

    def test_a_reset_on_another_node_does_not_shield_it(self):
        desk = Desk(1, nodes=[[0, 1], [2]])
        desk.resets(2, node=1, wait=1)
        for _ in range(3):
            desk.resets(1, wait=1)
        assert quarantined(desk) == [1]

    def test_the_only_card_is_kept(self):
        desk = Desk(2)
        desk.ends(0)
        for _ in range(3):
            desk.resets(0, wait=1)
            desk.ends(0)
        assert desk.health(0) == "in service"


class TestFailedControls:
    def test_a_pass_of_a_test_between_them_keeps_the_node(self):
        desk = Desk(4)
        for test in range(3):
            desk.ends(test)
            desk.resets(0, wait=1)
            desk.ends(test, "FAIL")
            desk.wait(1)
        assert desk.health(0) == "in service"

    def test_so_does_the_pass_of_a_control_too_brief_to_be_seen_on_the_gpu(self):
        desk = Desk(5)
        for test in range(4):
            desk.ends(test)
        for _ in range(3):
            desk.resets(0, wait=1)
            desk.ends(only_test_on(desk, 0), "FAIL")
            desk.wait(1)
            desk.ends(only_test_on(desk, 0), on_gpu=False)
        assert desk.health(0) == "in service"

    def test_a_node_whose_controls_fail_in_silence_is_given_up_with_no_quotation(self):
        desk = Desk(4)
        for test in range(3):
            desk.ends(test)
        desk.ends(3, "FAIL")
        for _ in range(3):
            _, start = desk.running.popitem()
            desk.send(events.AttemptEnded(start.attempt, Result("FAIL", failed=True), (1,)))
            desk.wait(1)
        assert desk.stopped.cause.endswith("the last said: no output")

    def test_a_card_is_quarantined_once_however_many_then_pass_on_its_neighbour(self):
        desk = Desk(4, gpus=2)
        for _ in range(3):
            desk.ends(only_test_on(desk, 0))
        desk.probes[0] = None
        desk.resets(1, wait=1)
        desk.wait(2)
        for _ in range(3):
            desk.ends(only_test_on(desk, 1), "FAIL")
            desk.wait(1)
        desk.probes[0] = HEALTHY
        desk.probe_ends(0, HEALTHY)
        while not desk.stopped:
            desk.ends(only_test_on(desk, 0))
        assert (quarantined(desk), desk.stopped.exit_code) == ([1], 0)


class TestGivingUp:
    def test_the_only_card_is_quarantined_if_it_never_passes_its_probe(self):
        desk = Desk(1, probe=UNHEALTHY, recovery_timeout=5)
        desk.wait(10)
        assert (quarantined(desk), desk.stopped.exit_code) == ([0], 75)

    def test_if_the_controls_hang_on_every_card_none_is_blamed(self):
        desk = Desk(3, gpus=2, probe=NO_PROBE)
        desk.ends(0)
        desk.ends(1)
        desk.resets(FOREIGN_GPU, wait=1)
        desk.wait(250)
        assert (quarantined(desk), desk.stopped.exit_code) == ([], 75)

    def test_the_cards_of_a_node_that_is_given_up_cite_their_incident(self):
        desk = Desk(1, gpus=2, probe=UNHEALTHY, recovery_timeout=5)
        desk.wait(10)
        changes = desk.of(decisions.HealthChanged)[-2:]
        assert [(c.health, c.incident) for c in changes] == [(Health.RETIRED, 1)] * 2

    def test_the_cards_of_a_lost_node_cite_the_loss(self):
        desk = Desk(1, gpus=2)
        desk.send(events.NodeLost(0, "ssh ended"))
        changes = desk.of(decisions.HealthChanged)[-2:]
        assert [(c.health, c.incident) for c in changes] == [(Health.RETIRED, 1)] * 2


class TestEndOfTheRun:
    def test_a_card_that_is_still_failing_is_quarantined_and_not_waited_for(self):
        desk = Desk(1, gpus=2)
        desk.probes[1] = UNHEALTHY
        desk.resets(1, wait=1)
        desk.wait(1)
        desk.ends(0)
        assert (quarantined(desk), desk.stopped.exit_code) == ([1], 0)

    @pytest.mark.parametrize(("failures", "cards"), [(2, []), (3, [1])])
    def test_a_check_that_began_before_the_neighbour_was_back_is_no_evidence(self, failures, cards):
        desk = Desk(1, gpus=2)
        desk.probes = {0: None, 1: None}
        desk.resets(FOREIGN_GPU, wait=1)
        desk.probe_ends(0, HEALTHY)
        for _ in range(failures):
            desk.probe_ends(1, UNHEALTHY)
            desk.wait(0.5)
        desk.ends(0)
        assert (quarantined(desk), desk.stopped.exit_code) == (cards, 0)

    def test_a_card_that_a_guilty_test_has_wedged_is_not_blamed(self):
        desk = Desk(2, gpus=2, faults={0: 2})
        desk.probes[desk.gpu_of(0)] = UNHEALTHY
        desk.hangs(0)
        desk.wait(2)
        desk.ends(1)
        assert (convicted(desk), quarantined(desk), desk.stopped.exit_code) == ([0], [], 1)

    def test_a_card_that_is_slow_to_answer_after_a_reset_is_not_blamed(self):
        desk = Desk(1, gpus=2)
        desk.probes[1] = None
        desk.resets(1, wait=1)
        desk.wait(5)
        desk.ends(0)
        assert (quarantined(desk), desk.stopped.exit_code) == ([], 0)


class TestCutShortAfterAStall:
    def stalls(self, desk):
        """The test on GPU 0 stalls, and the probe there misses its deadline."""
        desk.probes[0] = None
        while not desk.of(decisions.IncidentOpened):
            desk.wait(0.5)

    def blamed_after(self, desk, seconds):
        desk.wait(seconds)
        desk.send(events.Halted("the run directory is full", 75))
        return quarantined(desk)

    @pytest.mark.parametrize(("gpus", "seconds", "cards"), [(2, 5, [0]), (2, 1, []), (1, 5, [])])
    def test_the_card_is_blamed_if_its_check_is_late_and_another_works(self, gpus, seconds, cards):
        desk = Desk(1, gpus=gpus)
        self.stalls(desk)
        assert self.blamed_after(desk, seconds) == cards

    def test_a_bystander_whose_check_is_late_is_not(self):
        desk = Desk(1, gpus=3)
        desk.probes[1] = None
        self.stalls(desk)
        assert self.blamed_after(desk, 5) == [0]

    def test_a_card_that_only_waits_for_the_control_is_not(self):
        desk = Desk(2, gpus=2, probe=NO_PROBE)
        desk.ends(only_test_on(desk, 1))
        self.stalls(desk)
        desk.wait(1)
        desk.ends(1)
        desk.ends(0, "FAIL")
        desk.probe_ends(0, NO_PROBE)
        assert desk.gpu_of(1) == 1
        assert self.blamed_after(desk, 5) == []


def test_a_neighbour_that_only_waits_for_a_control_in_use_does_not_cost_the_node():
    desk = Desk(3, nodes=[[2], [0, 1]], passed=[2], grouped=(0, 2), recovery_timeout=10)
    dead, waiting = sorted((0, 1), key=desk.gpu_of(1).__eq__)
    desk.probes |= {dead: UNHEALTHY, waiting: UNHEALTHY}
    desk.hangs(1)
    desk.probes[waiting] = HEALTHY
    desk.wait(12)
    assert (desk.health(dead), desk.health(waiting)) == ("quarantined", "recovering")


def test_the_only_control_serves_no_more_once_it_has_faulted_on_two_cards():
    kept, first, second = Controls(), GpuKey(0, 0), GpuKey(0, 1)
    kept.offer(7, 1.0, "run", opened_gpu=True)
    kept.distrust(7, first)
    assert kept.usable(ON_GPU, second) == [(7, 1.0)]
    kept.distrust(7, second)
    assert kept.usable(ON_GPU, first) == []
