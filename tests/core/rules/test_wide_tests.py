"""Tests that need several GPUs."""

import pytest

from gpushard.core.card_sets import card_sets
from gpushard.model import commands, decisions, events
from gpushard.model.decisions import VoidReason
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import Fault, FaultClass, GpuKey
from tests.core.desk import NO_DEVICE, NO_MEMORY, Desk, controls, convicted, hang, reasons, suspects


@pytest.mark.parametrize(
    ("hives", "width", "expected"),
    [
        ((0, 0, 0, 0), 2, [(0, 1), (2, 3)]),
        ((0, 0, 0), 2, [(0, 1), (1, 2), (0, 2)]),
        ((7, 9, 7, 9), 2, [(0, 2), (1, 3)]),
        ((7, 9, 0, 9), 2, [(1, 3)]),
        ((7, 9, 7, 9), 4, [(0, 1, 2, 3)]),
        ((7, 7), 3, []),
    ],
)
def test_sets_of_cards(hives, width, expected):
    by_card = {GpuKey(0, gpu): hive for gpu, hive in enumerate(hives)}
    sets = card_sets(list(by_card), width, by_card)
    assert [tuple(card.gpu for card in cards) for cards in sets] == expected


class TestPlaces:
    def test_it_keeps_its_place_in_the_queue(self):
        desk = Desk(9, gpus=2, widths={2: 2})
        desk.ends(0)
        assert list(desk.running) == [1]
        desk.ends(1)
        assert list(desk.running) == [2] and desk.gpus_of(2) == (0, 1)

    def test_other_cards_work_while_it_waits(self):
        desk = Desk(9, gpus=4, widths={4: 2})
        desk.ends(0)
        desk.ends(2)
        assert (desk.on(0), desk.on(2)) == ([], [5])

    def test_the_others_go_on_beside_it(self):
        desk = Desk(9, gpus=2, jobs=2, widths={0: 2})
        assert (desk.on(0), desk.on(1)) == ([0, 1], [0, 2])

    def test_its_cards_are_on_one_node(self):
        desk = Desk(1, nodes=[[0], [1, 2]], widths={0: 2})
        assert desk.gpus_of(0) == (1, 2)

    def test_with_too_few_cards_the_others_finish_first(self):
        desk = Desk(3, gpus=2, widths={0: 3})
        desk.passes()
        assert (sorted(desk.finals), desk.stopped.exit_code) == ([1, 2], 75)
        assert desk.stopped.cause.startswith("1 test needs 3 GPUs")

    def test_it_is_never_a_control(self):
        desk = Desk(2, gpus=2, widths={0: 2})
        desk.ends(0)
        desk.ends(1, "FAIL")
        desk.wait(20)
        assert not controls(desk) and desk.stopped.exit_code == 1


class TestBlame:
    def test_its_failure_waits_for_a_control_on_each_card(self):
        desk = Desk(2, gpus=2, passed=[1], widths={0: 2})
        desk.ends(0, "FAIL")
        desk.passes()
        checked = {start.gpu.gpu for start in desk.of(commands.StartAttempt) if start.control}
        assert (checked, desk.stopped.exit_code) == ({0, 1}, 1)

    def test_its_failure_is_void_if_its_second_card_is_bad(self):
        desk = Desk(2, gpus=3, passed=[1], widths={0: 2})
        desk.probes[1] = ProbeOutcome.UNHEALTHY
        desk.ends(0, "FAIL")
        desk.passes(until=lambda: 0 in desk.running)
        desk.wait(30)
        assert not desk.finals and desk.gpus_of(0) == (0, 2)

    def test_a_reset_of_its_second_card_makes_it_a_suspect_on_other_cards(self):
        desk = Desk(1, gpus=4, widths={0: 2})
        desk.opens(0)
        desk.prints(0, hang(1))
        desk.wait(2)
        assert (suspects(desk), desk.gpus_of(0)) == ([0], (2, 3))

    def test_one_that_hangs_every_set_is_guilty(self):
        desk = Desk(1, gpus=4, widths={0: 2})
        for _ in range(3):
            desk.hangs(0)
            desk.wait(2)
        assert (convicted(desk), desk.stopped.exit_code) == ([0], 1)

    def test_out_of_memory_it_tries_another_set_once(self):
        desk = Desk(1, gpus=4, widths={0: 2})
        desk.ends(0, "FAIL", line=NO_MEMORY)
        desk.wait(12)
        assert (reasons(desk), desk.gpus_of(0)) == ([VoidReason.OUT_OF_MEMORY], (2, 3))
        desk.ends(0, "FAIL", line=NO_MEMORY)
        desk.wait(12)
        assert desk.stopped.exit_code == 1

    def test_a_stuck_load_of_its_pool_has_each_card_load_again(self):
        desk = Desk(1, gpus=3, widths={0: 2}, recovery_timeout=20)
        desk.send(events.WorkerAwaited(desk.running[0].attempt))
        desk.wait(19)
        assert not desk.of(decisions.Voided)
        desk.wait(2)
        assert [stop.gpu.gpu for stop in desk.of(commands.StopPool)] == [0, 1]

    def test_a_device_error_that_names_no_card_is_not_the_first_cards(self):
        desk = Desk(1, gpus=2, widths={0: 2})
        desk.prints(0, Fault(FaultClass.DEVICE, "ECC error"))
        assert desk.of(decisions.IncidentOpened)[0].gpu is None

    def test_its_timeout_waits_for_a_probe_of_each_card(self):
        desk = Desk(1, gpus=2, widths={0: 2}, stall_timeout=500)
        desk.wait(102)
        assert len(desk.probes_of(1)) == len(desk.probes_of(0)) and desk.stopped.exit_code == 1

    @pytest.mark.parametrize(
        ("width", "is_loading", "is_watched"),
        [(2, True, True), (2, False, False), (1, True, False)],
    )
    def test_probes_watch_over_the_load_of_its_pool(self, width, is_loading, is_watched):
        desk = Desk(2, gpus=2, widths={1: 2} | ({0: 2} if width > 1 else {}))
        before = len(desk.of(commands.StartProbe))
        if is_loading:
            desk.send(events.WorkerAwaited(desk.running[0].attempt))
        desk.wait(5)
        assert (len(desk.of(commands.StartProbe)) > before) == is_watched

    def test_out_of_memory_in_company_it_waits_for_its_cards_to_empty(self):
        desk = Desk(3, gpus=2, jobs=2, widths={0: 2})
        desk.ends(0, "FAIL", line=NO_MEMORY)
        desk.wait(12)
        assert sorted(desk.running) == [1, 2]

    def test_it_does_not_wait_for_a_spare_set(self):
        desk = Desk(1, gpus=4, spares=True, widths={0: 2})
        desk.ends(0, "FAIL", line=NO_DEVICE)
        desk.wait(12)
        assert desk.runs(0) == 2


class TestTrials:
    def test_with_no_control_it_is_tried_alone(self):
        desk = Desk(5, gpus=3, widths={0: 2})
        desk.hangs(0)
        desk.wait(3)
        assert list(desk.running) == [0]

    def test_while_it_has_no_set_the_others_run(self):
        desk = Desk(5, gpus=2, widths={0: 2})
        desk.probes[1] = ProbeOutcome.UNHEALTHY
        desk.hangs(0)
        desk.wait(15)
        assert list(desk.running) == [1]

    def test_it_is_left_without_a_result_if_its_set_is_lost(self):
        desk = Desk(3, gpus=2, widths={0: 2}, recovery_timeout=20)
        desk.probes[1] = ProbeOutcome.UNHEALTHY
        desk.hangs(0)
        desk.wait(30)
        desk.passes()
        assert (sorted(desk.finals), desk.stopped.exit_code) == ([1, 2], 75)
