"""How pytest's cases are shared out."""

import random

import pytest

from gpushard.core.batching import batches_of
from gpushard.model import commands, events, suite
from gpushard.model.plan import Batch
from tests.core.desk import Desk, reasons
from tests.support.manifests import manifest_of


def desk_of(*batches, seconds=(), **options):
    plan = {"batches": batches, "expected_seconds": dict(enumerate(seconds))}
    return Desk(sum(len(batch.tests) for batch in batches), plan=plan, **options)


def starts(desk):
    return [start for start in desk.of(commands.StartAttempt) if not start.control]


def test_a_batch_is_a_group_or_a_stretch_of_one_module():
    manifest = manifest_of([])
    manifest.tests.extend(
        suite.Test(0, (f"{file}::{n}",), file=file, group=group)
        for n, (file, group) in enumerate([("a", None), ("a", "g"), ("b", None), ("b", "g")] * 2)
    )
    batches = batches_of(manifest, [0, 4, 1, 2, 3, 6, 5, 7], {6: 9.0}, sorts=True)
    assert batches == [
        Batch([6], 1),
        Batch([1, 3, 5, 7], 0, is_group=True),
        Batch([0, 4], 0),
        Batch([2], 1),
    ]


def test_each_worker_goes_through_its_own_module_and_knows_its_next_case():
    desk = desk_of(Batch([0, 1, 2], 0), Batch([3, 4, 5], 1), gpus=2)
    for test in (3, 0, 1, 4):
        desk.ends(test)
    assert {start.test: (start.gpu.gpu, start.next_test) for start in starts(desk)} == {
        0: (0, 1),
        1: (0, 2),
        2: (0, None),
        3: (1, 4),
        4: (1, 5),
        5: (1, None),
    }


def test_one_module_fills_every_worker():
    assert sorted(desk_of(Batch(range(8), 0), gpus=2, jobs=2).running) == [0, 2, 4, 6]


def test_a_long_case_does_not_wait_for_its_turn():
    desk = desk_of(Batch(range(6), 0), Batch(range(6, 12), 1), seconds=[1] * 11 + [30], gpus=2)
    assert 11 in desk.running


def test_a_module_with_a_dear_fixture_is_shared_only_once_its_worker_is_held_up():
    desk = desk_of(Batch(range(4), 0), Batch([4], 1), gpus=2)
    ending = desk.running.pop(0).attempt, suite.Result("PASS", False), (0,)
    desk.send(events.AttemptEnded(*ending, fixture_seconds=(0.0, 10.0)))
    desk.ends(4)
    desk.wait(15)
    assert list(desk.running) == [1]
    desk.wait(10)
    assert list(desk.running) == [1, 3]


def test_a_group_is_never_shared():
    desk = desk_of(Batch(range(4), 0, is_group=True), gpus=2, grouped=range(4))
    desk.passes()
    assert [(start.test, start.gpu.gpu) for start in starts(desk)] == [(n, 0) for n in range(4)]


def test_the_wait_for_a_new_worker_is_no_part_of_the_timeout():
    desk = desk_of(Batch([0], 0))
    desk.send(events.WorkerAwaited(desk.running[0].attempt))
    desk.wait(90)
    desk.send(events.WorkerCame(desk.running[0].attempt))
    desk.wait(95)
    assert not desk.of(commands.EndAttempt)
    desk.wait(10)
    assert desk.of(commands.EndAttempt)[0].timed_out


@pytest.mark.parametrize("seed", range(30))
def test_every_case_gets_one_result_although_pools_die_and_cards_hang(seed):
    chance = random.Random(seed)
    cuts = [0, *sorted(chance.sample(range(1, 40), 4)), 40]
    batches = [Batch(range(*cuts[n : n + 2]), n, is_group=n == 0) for n in range(5)]
    seconds = [chance.expovariate(1) for _ in range(40 * (seed % 2))]
    desk = desk_of(*batches, seconds=seconds, gpus=3, jobs=2, grouped=batches[0].tests)
    for fault in (desk.hangs, desk.loses_worker, lambda test: desk.loses_pool(desk.gpu_of(test))):
        goal = len(desk.finals) + 6
        desk.passes(until=lambda goal=goal: len(desk.finals) >= goal)
        fault(chance.choice(list(desk.running)))
    for _ in range(5):
        desk.passes()
        desk.wait(5)
    assert reasons(desk) and desk.stopped.exit_code == 0 and sorted(desk.finals) == [*range(40)]
