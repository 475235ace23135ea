"""What a GPU hang and a dead GPU cost. The lit config loads the GPU runtime, as rocMLIR's does."""

import random
import signal
from collections.abc import Iterator
from itertools import product

from benchmarks.framework import Bench, Figure, Target, interleaved, ratios, require
from benchmarks.rig import Rig, Run, seconds_of
from gpushard.simulator.node import SimulatedNode
from gpushard.simulator.scenario import Defect, ResetStyle
from tests.simulation.referee import Referee
from tests.simulation.scenario import Mishap, Scenario, SimulatedTest

_JOBS = 8
_RESUMES_IN_TIME = Target("at most", 2, every_time=True)


def replay(bench: Bench) -> Iterator[Figure]:
    """A failure from rocMLIR's CI at full size: 11,567 tests, one GPU, a hang at 7,466. Once."""
    tests, hang_at = bench.size((11_567, 7_466), (116, 75))
    rig = _suite(bench, 1, tests, 0)
    rig.lit_arguments += ["--time-tests", "--timeout=3600", "--max-failures=1"]
    rig.sabotage = lambda node: node.hang_once(0, at_use=hang_at)
    stock = rig.stock_lit(_JOBS, checked=False)
    status = stock.commands[0].status
    require(status == -signal.SIGABRT, f"the reset did not abort stock lit: exit {status}")
    yield Figure("stock lit aborts: tests with no result", [tests - stock.passes.total()])
    ours = rig.gpushard(_JOBS)
    delay = _seconds_to_resume(ours)
    reported = [ours.passes.total()]
    yield Figure("gpushard exits 0: tests reported once", reported, "", Target("at least", tests))
    extra = [len(ours.record.uses) - tests]
    yield Figure("executions beyond one a test", extra, "", Target("at most", 60))
    yield Figure("from the GPU's return to new work", [delay], "s", _RESUMES_IN_TIME)


def resume(bench: Bench) -> Iterator[Figure]:
    """How soon work goes on after the only GPU has been away for 0.3 s, and for 4 s."""
    rig = _suite(bench, 1, 40, 0.05)
    rig.sabotage = lambda node: node.hang_once(0, at_use=20)

    def delay(window_s: float) -> float:
        rig.resets = ResetStyle(window_s=window_s)
        return _seconds_to_resume(rig.gpushard(_JOBS))

    windows = bench.size((0.3, 4), (0.3,))
    contenders = {f"away for {w} s": lambda w=w: delay(w) for w in windows}
    for name, delays in interleaved(bench.repeats, contenders).items():
        yield Figure(f"{name}: from its return to new work", delays, "s", _RESUMES_IN_TIME)


def lone_hang(bench: Bench) -> Iterator[Figure]:
    """The real core on a virtual clock: what one hang at a random moment adds to a run.

    The tests have the file's durations, and spend the last quarter of their time on the GPU, or all
    of it. The reset reaches the whole node, no device opens for 2 s, and a probe takes 0.3 s.
    """
    as_listed = list(bench.durations.values())[:: bench.size(1, 10)]
    orders = {"as listed": as_listed, "longest first": sorted(as_listed, reverse=True)}
    for (order, seconds), share in product(orders.items(), (0.25, 1)):
        tests = [SimulatedTest(each * (1 - share), each * share) for each in seconds]
        added = [
            extra
            for gpus in (1, 4, 8)
            for extra in _added_by_a_hang(tests, gpus, bench.size(20, 2))
        ]
        name = f"{order}, {share:.0%} on the GPU, on 1, 4 and 8 GPUs x 8"
        yield Figure(name, added, "s", Target("at most", 40))


def _added_by_a_hang(tests: list[SimulatedTest], gpus: int, runs: int) -> Iterator[float]:
    calm, chance = Referee(Scenario(0, tests, gpus=gpus)).play().now, random.Random(gpus)
    for seed in range(runs):
        hang = (chance.uniform(1, calm), (0, seed % gpus), Mishap.HANG)
        world = Referee(Scenario(seed, tests, gpus=gpus, mishaps=[hang])).play()
        require(world.stopped.exit_code == 0, f"the run ended with {world.stopped}")
        if world.resets:  # A card that had no more work never hung.
            yield world.now - calm


def dead_gpu(bench: Bench) -> Iterator[Figure]:
    """4 GPUs x 8, one giving hipErrorNoDevice from its first test on, beside 3 sound ones."""
    tests, seconds = bench.size((360, 0.8), (96, 0.8))
    rig = _suite(bench, 4, tests, seconds)

    def kill_one(node: SimulatedNode) -> None:
        node.break_gpu(1, Defect.NO_DEVICE, from_use=1)

    def one_dead() -> Run:
        rig.forget_history()  # Or the run would know of the bad card.
        rig.gpus, rig.sabotage = 4, kill_one
        run = rig.gpushard(_JOBS)
        out = [gpu["index"] for gpu in run.commands[0].summary["gpus"] if gpu["quarantined"]]
        require(out == [1], f"GPU 1 was dead, and {out} were quarantined")
        return run

    def three_sound() -> Run:
        rig.forget_history()
        rig.gpus, rig.sabotage = 3, None
        return rig.gpushard(_JOBS)

    runs = interleaved(bench.repeats, {"1 of 4 dead": one_dead, "3 sound": three_sound})
    dead, sound = map(seconds_of, runs.values())
    yield Figure(f"3 sound GPUs, {tests} tests", sound, "s")
    yield Figure("1 of 4 dead / 3 sound", ratios(dead, sound), "x", Target("at most", 1.05))


def _suite(bench: Bench, gpus: int, tests: int, seconds: float) -> Rig:
    rig = Rig(bench.directory, gpus, loads_runtime=True)
    for number in range(tests):
        rig.add(f"d{number // 500:02}/t{number:05}", f"%gpu --hold {seconds}")
    return rig


def _seconds_to_resume(run: Run) -> float:
    """Until a test that had not yet passed is on the GPU. A control is not work."""
    incidents = run.commands[0].summary["incidents"]
    require(len(run.record.resets) == len(incidents) == 1, "there was not exactly one hang")
    back = run.record.resets[0].end
    good = [use for use in run.record.uses if use.outcome == "ok"]
    done = {use.label for use in good if use.start < back}
    return min(use.start for use in good if use.label not in done) - back
