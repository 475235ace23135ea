"""What may start on a card, and what must wait."""

import pytest

from gpushard.model import commands, events
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import GpuKey
from gpushard.model.records import Capacity
from tests.core.desk import FOREIGN_GPU, NO_MEMORY, Desk, controls, suspects


class TestProbes:
    def test_a_busy_card_gets_one_probe_for_a_burst_of_results(self):
        desk = Desk(10)
        desk.wait(1)
        before = len(desk.probes_of(0))
        for test in range(4):
            desk.ends(test, "XFAIL")
        assert len(desk.probes_of(0)) == before + 1

    def test_a_card_is_not_probed_until_its_suspect_is_dead(self):
        desk = Desk(1)
        desk.slow, before = commands.EndAttempt, len(desk.probes_of(0))
        desk.hangs(0)
        assert len(desk.probes_of(0)) == before
        desk.catches_up()
        desk.wait(1)
        assert desk.health(0) == "in service"

    def test_a_test_that_is_slow_to_die_at_its_timeout_holds_up_no_other_result(self):
        desk = Desk(4, jobs=2, passed=[3], stall_timeout=1000)
        desk.slow = commands.EndAttempt
        desk.wait(50)
        desk.ends(1)
        desk.wait(50.5)
        desk.passes(but=[0, 2])
        assert desk.of(commands.EndAttempt)
        desk.ends(2, "FAIL")
        desk.passes(but=[0])
        desk.wait(1)
        desk.passes(but=[0])
        assert 2 in desk.finals and 0 not in desk.finals

    def test_one_probe_at_a_time_watches_over_a_nodes_loads(self):
        desk = Desk(1, gpus=3)
        desk.slow = commands.StartPool
        desk.wait(5)
        desk.probes, before = dict.fromkeys(desk.probes), len(desk.of(commands.StartProbe))
        desk.loses_pool(1)
        desk.loses_pool(2)
        desk.wait(1)
        assert len(desk.of(commands.StartProbe)) == before + 1

    def test_a_long_suspect_is_watched_closely_only_for_one_stall_timeout(self):
        desk = Desk(1, stall_timeout=10)
        desk.opens(0)
        desk.probes[0] = None
        desk.wait(15.1)
        desk.probes[0] = ProbeOutcome.HEALTHY
        desk.wait(1)
        assert (suspects(desk), desk.runs(0)) == ([0], 2)
        counts = []
        for _ in range(3):
            before = len(desk.probes_of(0))
            desk.wait(10)
            counts.append(len(desk.probes_of(0)) - before)
        assert (counts[0], counts[2]) == (3, 1)


class TestControls:
    def test_nothing_starts_in_a_pool_that_is_loading(self):
        desk = Desk(3, passed=[2])
        desk.slow = commands.StartPool
        desk.loses_pool(0)
        desk.wait(5)
        assert not desk.running
        desk.catches_up()
        desk.wait(1)
        assert desk.running

    def test_a_failure_that_would_end_the_run_gets_its_control_beside_other_tests(self):
        desk = Desk(9, jobs=2, passed=[8], plan={"max_failures": 1})
        desk.ends(0, "FAIL")
        assert controls(desk) == [8]

    def test_it_does_not_stop_another_card(self):
        desk = Desk(9, gpus=2, passed=[8], plan={"max_failures": 1})
        other = desk.gpu_of(1)
        desk.ends(0, "FAIL")
        desk.ends(1, "XFAIL")
        assert desk.on(other) == [2]

    def test_a_suspects_verdict_gets_a_control_on_its_own_card_only(self):
        desk = Desk(9, gpus=2, faults={0: 1}, passed=[7, 8])
        card = desk.gpu_of(0)
        desk.ends(0, "XFAIL")
        desk.ends(1, "XFAIL")
        desk.wait(1)
        assert [desk.gpu_of(control) for control in controls(desk)] == [card]

    def test_a_suspects_repeats_get_none_for_other_results(self):
        desk = Desk(9, jobs=2, faults={0: 1}, passed=[8])
        desk.ends(0)
        desk.probes[0] = None
        desk.ends(0, "XFAIL")
        desk.ends(1, "XFAIL")
        desk.wait(1)
        assert 8 not in controls(desk)


class TestWaitersForASlot:
    @staticmethod
    def waiting(grouped):
        desk = Desk(
            9, jobs=2, passed=[8], grouped=grouped, plan={"slots_on_demand": True}, stall_timeout=9
        )
        desk.send(events.SlotWanted(desk.running[0].attempt))
        return desk

    @pytest.mark.parametrize(("grouped", "is_ended"), [((1, 8), True), ((), False)])
    def test_on_a_card_that_is_out_they_are_ended_if_they_block_its_control(
        self, grouped, is_ended
    ):
        desk = self.waiting(grouped)
        desk.hangs(0)
        desk.send(events.SlotWanted(desk.running[1].attempt))
        assert (1 not in desk.running, controls(desk)) == (is_ended, [8])

    def test_on_a_card_in_service_they_are_not(self):
        one_slot = {"slots_on_demand": True, "capacities": [Capacity(GpuKey(0, 0), 2, 1)]}
        desk = Desk(3, jobs=2, passed=[2], grouped=(1, 2), plan=one_slot)
        for test in (0, 1):
            desk.send(events.SlotWanted(desk.running[test].attempt))
        desk.wait(61)
        assert not desk.of(commands.EndAttempt)


class TestResetsThatNameNoCard:
    def test_a_card_is_checked_only_once_its_neighbour_is_empty(self):
        desk = Desk(1, gpus=2)
        desk.slow, idle = commands.EndAttempt, 1 - desk.gpu_of(0)
        desk.resets(0, 1)
        before = len(desk.probes_of(idle))
        desk.wait(3)
        assert len(desk.probes_of(idle)) == before
        desk.catches_up()
        desk.wait(1)
        assert desk.health(idle) == "in service"

    def test_cards_are_probed_one_at_a_time(self):
        desk = Desk(1, gpus=2)
        desk.probes, before = dict.fromkeys(desk.probes), len(desk.of(commands.StartProbe))
        desk.resets(0, 1)
        desk.wait(1.5)
        assert len(desk.of(commands.StartProbe)) == before + 1

    def test_two_cards_that_fail_slowly_leave_the_third_its_turn(self):
        desk = Desk(1, gpus=3)
        desk.probes |= {0: None, 1: None}
        desk.resets(0, 1, 2, wait=1)
        for gpu in (0, 1):
            desk.wait(1)
            desk.probe_ends(gpu, ProbeOutcome.UNHEALTHY, 1)
        assert desk.health(2) == "in service"

    def test_a_card_that_keeps_failing_is_probed_beside_its_neighbours_tests(self):
        desk = Desk(9, gpus=2)
        desk.probes[1] = ProbeOutcome.UNHEALTHY
        desk.resets(0, 1)
        desk.wait(10)
        desk.passes(until=lambda: desk.on(0))
        assert desk.on(0) and desk.health(1) == "recovering"
        desk.probes[1] = ProbeOutcome.HEALTHY
        desk.wait(15)
        assert desk.health(1) == "in service"

    def test_a_card_that_is_short_of_memory_does_not_hold_up_the_node(self):
        desk = Desk(9, gpus=2, passed=[8])
        desk.resets(0, 1)
        desk.passes(until=lambda: desk.finals)
        (test,), (other,) = desk.on(0), desk.on(1)
        desk.ends(test, "FAIL", line=NO_MEMORY)
        desk.ends(other)
        assert desk.health(0) == "recovering" and desk.on(1)

    def test_suspects_run_one_at_a_time_on_the_node(self):
        desk = Desk(2, gpus=2)
        desk.resets(0, 1)
        for test in (0, 1):
            desk.aborts(test)
        desk.wait(3)
        assert (sorted(suspects(desk)), len(desk.running)) == ([0, 1], 1)


class TestOrdinaryWork:
    def test_it_waits_once_open_trials_have_two_incidents_between_them(self):
        desk = Desk(9, jobs=3, passed=[8], plan={"slots_on_demand": True})
        desk.hangs(0)
        desk.ends(8)
        desk.ends(1)
        desk.hangs(3)
        desk.ends(8)
        assert suspects(desk) == [0, 3] and len(desk.running) == 1

    def test_it_waits_for_a_resumed_suspect_of_two_faults(self):
        desk = Desk(9, jobs=3, faults={0: 2}, passed=[8])
        desk.passes(but=range(8))
        assert list(desk.running) == [0]

    def test_it_goes_on_while_a_suspects_verdict_lacks_a_control(self):
        desk = Desk(2, faults={0: 1})
        desk.ends(0, "XFAIL")
        desk.wait(1)
        assert list(desk.running) == [1]

    def test_past_the_incident_limit_only_trials_go_on(self):
        desk = Desk(9, jobs=2, passed=[8], max_incidents=0)
        desk.hangs(0)
        desk.passes()
        assert desk.stopped.exit_code == 75 and not desk.runs(2)

    def test_and_work_that_may_give_them_a_first_control(self):
        desk = Desk(2, max_incidents=0)
        desk.hangs(0)
        desk.ends(0, "XFAIL")
        desk.wait(1)
        assert list(desk.running) == [1]


class TestWhereTrialsRun:
    def test_a_lone_trial_waits_for_the_end_of_a_control(self):
        desk = Desk(2, faults={0: 2}, passed=[1], stall_timeout=30)
        desk.passes(but=[0])
        desk.wait(31)
        assert sorted(desk.running) == [0, 1]
        desk.ends(0)
        assert list(desk.running) == [1]

    def test_a_failed_control_is_not_tried_on_the_card_where_it_failed(self):
        desk = Desk(3, gpus=2, passed=[1, 2])
        card = desk.gpu_of(0)
        desk.probes[1 - card] = None
        desk.hangs(0)
        desk.wait(2.5)
        desk.ends(1, "FAIL")
        desk.wait(0.6)
        desk.passes()
        assert desk.health(card) == "in service" and desk.runs(1) == 1


class TestPartners:
    @staticmethod
    def in_company(tests=2, gpus=1, **options):
        desk = Desk(tests, gpus, jobs=2, faults={0: 1}, passed=[1], **options)
        for _ in range(5):
            desk.ends(0)
        return desk

    def test_a_partner_runs_again_and_again_for_a_minute(self):
        desk = self.in_company(stall_timeout=1000)
        for _ in range(2):
            desk.wait(35)
            desk.ends(1)
        assert list(desk.running) == [0]

    def test_a_partner_counts_against_the_job_limit(self):
        desk = self.in_company(3, gpus=2, plan={"total_workers": 2})
        assert sorted(desk.running) == [0, 2]

    def test_no_partner_starts_on_a_card_that_is_out(self):
        desk = self.in_company()
        desk.probes[0] = None
        desk.resets(FOREIGN_GPU)
        desk.ends(1)
        assert list(desk.running) == [0]
