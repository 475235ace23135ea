"""Spare cards, and other runs on the node."""

import pytest

from gpushard.model import commands, decisions, events
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import GpuKey
from tests.core.desk import NO_MEMORY, Desk, controls, convicted, suspects


def touched(desk):
    return {action.gpu.gpu for action in desk.of((commands.StartPool, commands.StartProbe))}


def told(desk):
    last = desk.of(commands.TakeTurns)[-1]
    return {word for word in ("wants_turn", "is_paused") if getattr(last, word)}


class TestSpares:
    @pytest.mark.parametrize(
        ("tests", "widths", "cards"), [(1, {}, 1), (2, {}, 2), (9, {}, 4), (1, {0: 2}, 2)]
    )
    def test_a_run_takes_the_cards_that_it_has_tests_for(self, tests, widths, cards):
        desk = Desk(tests, gpus=4, spares=True, widths=widths)
        desk.passes()
        assert (touched(desk), desk.stopped.exit_code) == ({*range(cards)}, 0)

    def test_a_fault_brings_them_all_in(self):
        desk = Desk(1, gpus=3, spares=True)
        desk.hangs(0)
        desk.wait(1)
        assert touched(desk) == {0, 1, 2} and desk.gpu_of(0) != 0

    def test_a_config_that_fails_on_the_first_is_tried_on_the_others(self):
        desk = Desk(1, gpus=2, spares=True, slow=commands.StartPool)
        desk.send(events.PoolExited(GpuKey(0, 0), 2))
        desk.wait(1)
        assert touched(desk) == {0, 1}

    def test_one_that_another_run_has_reserved_is_replaced(self):
        desk = Desk(2, gpus=3, spares=True)
        desk.send(events.CardReserved(GpuKey(0, 1)))
        desk.passes()
        assert (desk.health(1), desk.stopped.exit_code) == ("retired", 0)
        assert 2 in touched(desk) and not desk.of(decisions.IncidentOpened)


class TestTurns:
    def test_in_anothers_turn_our_tests_finish_and_no_more_start(self):
        desk = Desk(3)
        desk.sees_neighbour(0, is_their_turn=True)
        assert not desk.of(commands.TakeTurns)
        desk.ends(0)
        desk.wait(60)
        assert not desk.running and told(desk) == {"is_paused"}
        desk.sees_neighbour(0)
        assert list(desk.running) == [1] and not told(desk)

    @pytest.mark.parametrize("ends_first", [True, False])
    def test_a_failure_at_anothers_turn_runs_again(self, ends_first):
        desk = Desk(2)
        desk.ends(0)
        if ends_first:
            desk.ends(1, "FAIL")
        desk.sees_neighbour(0, is_their_turn=True)
        if not ends_first:
            desk.ends(1, "FAIL")
        desk.wait(5)
        desk.sees_neighbour(0)
        desk.passes()
        assert desk.stopped.exit_code == 0

    def test_a_suspect_of_a_shared_fault_waits_until_the_other_has_paused(self):
        desk = Desk(1)
        desk.sees_neighbour(0)
        desk.hangs(0)
        desk.wait(3)
        assert suspects(desk) == [0] and not desk.running and told(desk) == {"wants_turn"}
        desk.sees_neighbour()
        desk.wait(1)
        assert 0 in desk.running

    def test_the_turn_ends_with_the_trial(self):
        desk = Desk(20)
        desk.sees_neighbour(0)
        desk.hangs(0)
        desk.sees_neighbour()
        desk.wait(1)
        desk.passes(until=lambda: 0 in desk.finals)
        assert not told(desk) and not desk.stopped

    def test_faults_beside_another_run_never_convict(self):
        desk = Desk(1, max_incidents=0)
        desk.sees_neighbour(0)
        for faults in range(6):
            desk.hangs(0)
            desk.wait(11 * 2**faults)
        desk.passes()
        assert not convicted(desk) and desk.stopped.exit_code == 0

    def test_a_neighbour_that_is_slow_to_pause_costs_few_resets(self):
        desk = Desk(1)
        desk.sees_neighbour(0)
        for _ in range(300):
            if 0 in desk.running:
                desk.hangs(0)
            desk.wait(1)
        assert len(desk.of(decisions.ResetCounted)) == 6 and not desk.stopped

    def test_two_more_in_our_own_turn_do(self):
        desk = Desk(1)
        desk.sees_neighbour(0)
        desk.hangs(0)
        desk.sees_neighbour()
        for _ in range(2):
            desk.wait(1)
            desk.hangs(0)
        assert convicted(desk) == [0]

    def test_a_run_on_another_card_explains_no_hang_of_ours(self):
        desk = Desk(1)
        desk.sees_neighbour(1)
        desk.hangs(0)
        assert not desk.of(decisions.IncidentShared) and 0 in desk.running

    def test_a_card_that_stays_out_beside_another_run_is_not_blamed(self):
        desk = Desk(1, recovery_timeout=20)
        desk.sees_neighbour(0)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        desk.hangs(0)
        desk.wait(30)
        assert (desk.health(0), desk.stopped.exit_code) == ("retired", 75)

    def test_a_fault_that_is_not_shared_asks_for_no_turn(self):
        desk = Desk(1)
        desk.sees_neighbour(1)
        desk.hangs(0)
        assert not desk.of(commands.TakeTurns)

    def test_a_card_that_was_only_near_the_fault_keeps_no_turn_going(self):
        desk = Desk(1, gpus=2)
        desk.sees_neighbour(1)
        desk.probes[0] = None
        desk.resets(1, wait=2)
        assert (desk.health(0), desk.health(1)) == ("recovering", "in service") and not told(desk)

    def test_a_node_that_we_have_left_is_asked_for_no_turn(self):
        desk = Desk(1, nodes=[[0], [1]], recovery_timeout=20)
        desk.sees_neighbour(0)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        desk.hangs(0)
        desk.wait(30)
        assert desk.gpu_of(0) == 1 and not told(desk)

    def test_a_trial_is_not_cut_short_for_want_of_a_partner(self):
        desk = Desk(2, jobs=2, grouped=[0, 1])
        desk.hangs(0)
        desk.passes(until=lambda: desk.runs(0) == 6)
        desk.sees_neighbour(0, is_their_turn=True)
        desk.passes()
        desk.wait(30)
        assert not desk.of(decisions.Cleared)


class TestChecks:
    def test_a_card_that_is_out_waits_for_the_end_of_anothers_turn(self):
        desk = Desk(1, recovery_timeout=20)
        desk.probes[0] = ProbeOutcome.UNHEALTHY
        desk.hangs(0)
        desk.sees_neighbour(0, is_their_turn=True)
        probes = len(desk.probes_of(0))
        desk.wait(60)
        assert (len(desk.probes_of(0)), desk.health(0)) == (probes, "recovering")
        desk.sees_neighbour(0)
        desk.wait(15)
        assert desk.health(0) == "recovering"

    def test_a_cards_first_check_does_not(self):
        desk = Desk(1, slow=commands.StartPool)
        desk.sees_neighbour(0, is_their_turn=True)
        desk.catches_up()
        desk.wait(1)
        assert desk.health(0) == "in service"

    def test_once_we_have_paused_no_control_starts(self):
        desk = Desk(3, gpus=2, passed=[2])
        desk.probes[0] = None
        desk.ends(0, "FAIL", line=NO_MEMORY)
        desk.wait(1)
        desk.sees_neighbour(0, is_their_turn=True)
        desk.ends(1)
        desk.probe_ends(0, ProbeOutcome.HEALTHY)
        desk.wait(30)
        assert not desk.running and told(desk) == {"is_paused"}

    def test_until_then_a_stall_gets_one(self):
        desk = Desk(2, passed=[1])
        desk.sees_neighbour(0, is_their_turn=True)
        desk.wait(61)
        assert controls(desk) == [1]

    def test_a_card_that_still_fails_at_the_end_is_not_quarantined(self):
        desk = Desk(1, gpus=2)
        desk.sees_neighbour(1)
        desk.probes[1] = ProbeOutcome.UNHEALTHY
        desk.resets(1, wait=10)
        desk.passes()
        assert (desk.stopped.exit_code, desk.health(1)) == (0, "recovering")

    def test_shared_resets_under_its_probe_are_not_held_against_a_card(self):
        desk = Desk(1, gpus=2)
        desk.sees_neighbour(1)
        desk.probes[1] = None
        for _ in range(6):
            desk.resets(1, wait=3)
        assert desk.health(1) == "recovering"

    def test_nor_are_those_under_its_controls(self):
        desk = Desk(13, passed=range(1, 13), max_incidents=99)
        desk.sees_neighbour(0)
        for _ in range(12):
            desk.hangs(next(iter(desk.running)))
            desk.wait(1)
        assert len(controls(desk)) == 12 and desk.health(0) == "recovering"

    def test_a_node_is_given_up_after_forty_faults(self):
        desk = Desk(1, plan={"slots_on_demand": True})
        desk.sees_neighbour(0)
        for _ in range(50):
            if not desk.stopped:
                desk.resets(0, wait=2)
        assert (len(desk.of(decisions.ResetCounted)), desk.stopped.exit_code) == (40, 75)
