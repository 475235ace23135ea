"""What the record of runs costs, and how often `gpushard history` is right."""

import os
import random
import shutil
import sys
import time
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace as with_fields
from functools import partial
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

from benchmarks.framework import Bench, Figure, Target, interleaved, ratios, require
from benchmarks.memory import MB
from benchmarks.triage import measure
from gpushard.core.spreading import spread
from gpushard.core.trends.survey import find_trends
from gpushard.model.past import PastRun
from gpushard.store.digest import digest
from gpushard.store.retention import Retention
from gpushard.store.run_log import RunLog
from gpushard.store.run_record import RECORD_NAME, add_runs, read_runs
from gpushard.supervisor.past import Past
from tests.reports.journals import Script, result
from tests.simulation.nights import CHANCE, EVERYTHING, Nights, Troubles, accused
from tests.simulation.scenario import Scenario, SimulatedTest
from tests.simulation.world import World

_DAY = 86_400


def record(bench: Bench) -> Iterator[Figure]:
    """Records of 100 and 1,000 runs of 11,567 tests, with 20% noise and a new test in each run.

    A run's cost is the supervisor's whole work on history: it reads the past suspects, reduces
    its own journal, marks its failures and suspects, and adds itself to the record of 100.
    """
    tests, runs = bench.size((11_567, 100), (200, 10))
    green, red = (_journal(bench.directory / name, tests, name) for name in ("green", "red"))
    few, many = bench.directory / "few", bench.directory / "many"
    for state, count in ((few, runs), (many, 10 * runs)):
        nights = list(_nights(digest(red, bench.directory), count))
        add_runs(state / RECORD_NAME, nights, Retention(count, 10 * count))
    for what, log in (("green run", green), ("run with a failure and a hang", red)):
        costs = [_cost_to_a_run(log, few, bench.directory / "copy") for _ in range(bench.repeats)]
        yield Figure(f"added to a {what}", costs, "s", Target("under", 0.3))
    one = _journal(bench.directory / "one", 1, "green")
    costs = [_cost_to_a_run(one, few, bench.directory / "copy") for _ in range(bench.repeats)]
    yield Figure("added to a run of one test", [1000 * cost for cost in costs], "ms")

    contenders = {state.name: partial(_ask, state) for state in (few, many)}
    (seconds, peaks), (more_seconds, more_peaks) = (
        zip(*samples, strict=True) for samples in interleaved(bench.repeats, contenders).values()
    )
    size, larger = ((state / RECORD_NAME).stat().st_size / MB for state in (few, many))
    yield Figure(f"history over {runs} runs", seconds, "s", Target("under", 2))
    yield Figure("its peak memory", peaks, "MB", Target("under", 200, every_time=True))
    yield Figure("the record", [size], "MB", Target("under", 50))
    for what, growth in (
        ("time", ratios(more_seconds, seconds)),
        ("memory", ratios(more_peaks, peaks)),
        ("record", [larger / size]),
    ):
        yield Figure(f"ten times the runs: {what}", growth, "x", Target("at most", 11))


def _journal(directory: Path, tests: int, kind: str) -> RunLog:
    script = Script(directory, time.time()).start(4)
    script.plan([f"Family{n // 40}/conv_config_{n // 8}_{n % 8}.mlir" for n in range(tests)])
    seconds = {test: 1.0 + test % 9 for test in range(tests)}
    if kind == "red":
        script.schedule(seconds, until=0.5)
        script.recover(script.hang())
    script.schedule(
        seconds, lambda test, _: result("FAIL" if kind == "red" and not test else "PASS")
    )
    script.flush()
    return script.log


def _nights(model: PastRun, count: int) -> Iterator[PastRun]:
    """Every tenth has the model's incident."""
    rng, (usual,) = random.Random(0), model.results
    for night in range(count):
        began = model.name.began - _DAY * (count - night)
        seconds = array("f", [s * rng.lognormvariate(0, 0.2) for s in array("f", usual.seconds)])
        paths = [*usual.paths[:-1], f"Z/new_{night}.mlir"]
        yield replace(
            model,
            name=replace(model.name, began=began, commit=f"{night:040x}"),
            starts=[str(night)],
            ended=began + 1800,
            incidents=[replace(each, at=began) for each in model.incidents if night % 10 == 0],
            results=[replace(usual, paths=paths, seconds=seconds.tobytes())],
        )


def _cost_to_a_run(log: RunLog, state: Path, copy: Path) -> float:
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(state, copy)
    os.sync()
    assert log.plan is not None
    with patch.dict(os.environ, GPUSHARD_STATE_DIR=str(copy)):
        began = time.perf_counter()
        past = Past(None, partial(require, False))
        past.suspect_groups(log, log.plan.manifest)
        past.recall(run := digest(log, copy))
        past.add(run)
        seconds = time.perf_counter() - began
    require(run.starts in [each.starts for each in read_runs(copy / RECORD_NAME, {})], "no record")
    return seconds


def _ask(state: Path) -> tuple[float, float]:
    with patch.dict(os.environ, GPUSHARD_STATE_DIR=str(state)):
        began = time.monotonic()
        output, peak_mb, _ = measure([sys.executable, "-m", "gpushard", "history"], iter(()))
    require(b"Broken (1)" in output, "history did not find the broken test")
    return time.monotonic() - began, peak_mb


def nights(bench: Bench) -> Iterator[Figure]:
    """Histories of 100 nights of the durations, with 20% noise, on the core's virtual clock.

    Those with only chance hangs have 2, 5 or 12, at a random time or in a random test, on 1 or 4
    GPUs x 8. The others have 4 GPUs, one of which hangs on 8 nights; three tests that fail on 8
    nights each; one that takes 3 times as long for the last 30; and a test that hangs.
    """
    count = bench.size(100, 40)

    def play(seed: int, troubles: Troubles, gpus: int) -> tuple[Nights, dict[str, list[object]]]:
        shutil.rmtree(directory := bench.directory / "nights", ignore_errors=True)
        directory.mkdir()
        history = Nights(bench.durations, seed, troubles, gpus=gpus, count=count)
        return history, accused(find_trends(history.play(directory, every_night=False)))

    seeds = range(30_000, 30_000 + bench.size(240, 1))
    found = [play(seed, CHANCE[seed % 6], (1, 4)[seed // 6 % 2])[1] for seed in seeds]
    share = 100 * sum(any(each.values()) for each in found) / len(found)
    yield Figure(
        f"of {len(seeds)} with only chance, accuse anything", [share], "%", Target("at most", 5)
    )
    tally: Counter[str] = Counter()
    seeds = range(40_000, 40_000 + bench.size(20, 1))
    for hangs in (3, 5):
        for history, names in (play(s, with_fields(EVERYTHING, hanger=hangs), 4) for s in seeds):
            tally[f"a test that hung on {hangs} nights is named"] += 2 * (
                history.hanger in names["suspects"]
            )
            tally["the shaky card is named, alone"] += names["cards"] == [history.shaky_card]
            tally["the flaky tests are named, alone"] += names["flaky"] == history.flaky
            tally["the slower test is named, alone"] += names["slower"] == [history.slower]
            tally["an innocent suspect is named"] += bool({*names["suspects"]} - {history.hanger})
    for what, number in sorted(tally.items()):
        yield Figure(what, [50 * number / len(seeds)], "%")


def kept_apart(bench: Bench) -> Iterator[Figure]:
    """The durations with 20% noise, longest first, on the virtual clock, after 8 earlier hangs.

    The suspects of each hang are 8 neighbours in the queue, at a random place.
    """
    expected = dict(enumerate(sorted(bench.durations.values(), reverse=True)))
    for gpus in (1, 4):
        times, met = [], []
        for seed in range(bench.size(40, 1)):
            rng = random.Random(seed)
            tests = [SimulatedTest(0.0, s * rng.lognormvariate(0, 0.2)) for s in expected.values()]
            groups = [range(first, first + 8) for first in rng.sample(range(len(tests) - 8), 8)]
            order, kept = spread(list(expected), groups, expected, 8 * gpus)
            plain, parted = (
                World(Scenario(seed, tests, gpus=gpus, **fields), lambda *_: None)
                for fields in ({}, {"order": order, "kept_apart": kept})
            )
            plain.run(), parted.run()
            times.append(parted.now / plain.now)
            met += [_pairs_that_met(parted, group) for group in groups]
        yield Figure(f"{gpus} GPU(s) x 8: time / time with no past suspects", times, "x")
        yield Figure("their pairs that still shared a card", [100 * sum(met) / 28 / len(met)], "%")


def _pairs_that_met(world: World, group: range) -> int:
    runs = [p for p in world.processes.values() if p.number in group and not p.is_extra]
    return sum(a.card is b.card and a.id < b.id and b.began < a.ended for a in runs for b in runs)
