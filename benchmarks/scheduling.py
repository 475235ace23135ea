"""How close a run comes to the lower bound."""

import random
from collections.abc import Iterator
from itertools import accumulate

from benchmarks.framework import Bench, Figure, Target, interleaved, ratios, require
from benchmarks.rig import Rig, Run, seconds_of
from gpushard.simulator.installed.gpu_program import START_UP_SECONDS
from gpushard.store.run_log import RunLog


def durations(bench: Bench) -> Iterator[Figure]:
    """Uneven tests at a quarter of their time, on 4 GPUs x 8: first run ever, and with history."""
    gpus, jobs, scale = 4, 8, bench.size(0.25, 0.02)
    chosen = list(bench.durations.items())[:: bench.size(1, 4)]
    holds = {label: round(seconds * scale, 4) for label, seconds in chosen}
    rig = Rig(bench.directory, gpus)
    for label, seconds in holds.items():
        rig.add(label, _on_gpu_for(seconds))
    bound = max(sum(holds.values()) / (gpus * jobs), *holds.values())

    def first_run() -> Run:
        rig.forget_history()
        return rig.gpushard(jobs)

    def with_history() -> Run:
        run = rig.gpushard(jobs)
        known = RunLog.load(run.commands[0].run_dir).plan.expected_from_history
        require(known == len(holds), f"the run before left {known} of {len(holds)} durations")
        return run

    runs = interleaved(
        bench.repeats,
        {
            "gpushard, first run ever": first_run,
            "gpushard, with history": with_history,
            "static shards": lambda: rig.static_shards(jobs),
        },
    )
    # Once: it takes as long as the other three together, nearly all of it asleep.
    runs |= interleaved(1, {f"stock lit -j{jobs}": lambda: rig.stock_lit(jobs)})
    yield Figure(f"the bound for {len(holds)} tests", [bound], "s")
    limits = {"gpushard, first run ever": 1.30, "gpushard, with history": 1.04}
    for name, samples in runs.items():
        target = Target("at most", limits[name]) if name in limits else None
        yield Figure(f"{name} / the bound", [run.seconds / bound for run in samples], "x", target)
    first, static = (seconds_of(runs[n]) for n in ("gpushard, first run ever", "static shards"))
    yield Figure("first run ever / static shards", ratios(first, static), "x", Target("at most", 1))


def several_gpus(bench: Bench) -> Iterator[Figure]:
    """The same with history, where a tenth of the tests need two GPUs, and five need four."""
    gpus, jobs, scale = 4, 8, bench.size(0.25, 0.02)
    chosen = list(bench.durations.items())[:: bench.size(1, 4)]
    widths = ([4] * 5 + [2] * (len(chosen) // 10) + [1] * len(chosen))[: len(chosen)]
    random.Random(0).shuffle(widths)
    rig, work = Rig(bench.directory, gpus), 0.0
    for (label, seconds), width in zip(chosen, widths, strict=True):
        rig.add(f"needs-{width}/{label}", _on_gpu_for(seconds * scale))
        work += width * seconds * scale
    bound = max(work / (gpus * jobs), *(seconds * scale for _, seconds in chosen))

    def run() -> Run:
        done = rig.gpushard(jobs, "--multi-gpu=2:needs-2/", "--multi-gpu=4:needs-4/")
        is_right = (u.label.startswith(f"needs-{len(u.visible)}/") for u in done.record.uses)
        require(all(is_right), "a test saw the wrong number of GPUs")
        return done

    run()
    (runs,) = interleaved(bench.repeats, {"gpushard, with history": run}).values()
    yield Figure(f"the bound for {len(chosen)} tests", [bound], "s")
    over = [each.seconds / bound for each in runs]
    yield Figure("gpushard, with history / the bound", over, "x", Target("at most", 1.15))
    peaks = [max(_most_tests_on(gpu, each) for gpu in range(gpus)) for each in runs]
    yield Figure("most tests on a GPU", peaks, target=Target("at most", jobs, every_time=True))


def _most_tests_on(gpu: int, run: Run) -> int:
    uses = [use for use in run.record.uses if gpu in use.visible]
    steps = sorted(step for use in uses for step in ((use.start, 1), (use.end, -1)))
    return max(accumulate(change for _, change in steps))


def _on_gpu_for(seconds: float) -> str:
    """The runtime's start-up is part of a test's duration."""
    return f"%gpu --hold {max(0.0, seconds - START_UP_SECONDS):.4f}"
