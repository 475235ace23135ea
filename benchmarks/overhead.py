"""What gpushard itself costs, in time, memory and open files.

On one GPU, static shards are stock lit, so there is one peer here.
"""

import resource
from collections.abc import Iterator
from pathlib import Path

from benchmarks.framework import Bench, Figure, Target, interleaved, ratios, require
from benchmarks.rig import Rig, Run, seconds_of
from gpushard.simulator.kfd import FakeGpu

_WORKERS = 2
_WIDE_NODE, _QUICK_NODE = (8, 8), (2, 2)
"""GPUs, and jobs on each."""


def trivial(bench: Bench) -> Iterator[Figure]:
    """11,567 tests of `RUN: true` on one GPU, with 2 workers."""
    tests = bench.size(11_567, 300)
    ours, stock = _beside_stock_lit(_trivial_suite(bench.directory, tests), bench.repeats)
    yield Figure(f"stock lit, {tests:,} tests", seconds_of(stock), "s")
    slowdown = ratios(seconds_of(ours), seconds_of(stock))
    yield Figure("gpushard / stock lit", slowdown, "x", Target("at most", 1.05))
    peaks = [run.memory.own_mb for run in ours]
    yield Figure("the supervisor's peak memory", peaks, "MB", Target("under", 150, every_time=True))


def one_test(bench: Bench) -> Iterator[Figure]:
    """One test of `RUN: true` on a node of 8 GPUs, from start to exit, after a warm-up."""
    rig = _trivial_suite(bench.directory, 1, gpus=8)
    _beside_stock_lit(rig, 1)
    ours, stock = _beside_stock_lit(rig, bench.repeats * bench.size(15, 1))
    yield Figure("stock lit", seconds_of(stock), "s")
    slowdown = ratios(seconds_of(ours), seconds_of(stock))
    yield Figure("gpushard / stock lit", slowdown, "x", Target("at most", 2.0))


def wide_node(bench: Bench) -> Iterator[Figure]:
    """30,000 trivial tests on 8 GPUs x 8, beside `lit -j64`: the peak PSS of all processes."""
    tests, (gpus, jobs) = bench.size((30_000, _WIDE_NODE), (300, _QUICK_NODE))
    rig = _trivial_suite(bench.directory, tests, gpus)
    rig.watches_all_memory = True
    contenders = {
        "gpushard": lambda: rig.gpushard(jobs).memory.tree_mb,
        "stock lit": lambda: rig.stock_lit(gpus * jobs).memory.tree_mb,
    }
    ours, stock = interleaved(bench.repeats, contenders).values()
    yield Figure(f"stock lit's memory, {tests:,} tests", stock, "MB")
    yield Figure("gpushard / stock lit", ratios(ours, stock), "x", Target("at most", 1.0))


def scale(bench: Bench) -> Iterator[Figure]:
    """300,000 trivial tests on 8 GPUs x 8, once, between two runs of a tenth as many.

    None has a history. Memory is the peak PSS of all our processes.
    """
    tests, (gpus, jobs) = bench.size((30_000, _WIDE_NODE), (100, _QUICK_NODE))
    small = _trivial_suite(bench.directory / "small", tests, gpus)
    large = _trivial_suite(bench.directory / "large", 10 * tests, gpus)
    small.watches_all_memory = large.watches_all_memory = True
    large.deadline_seconds *= 10
    before = small.gpushard(jobs)
    run = large.gpushard(jobs)
    small.forget_history()
    around = [before, small.gpushard(jobs)]
    tenfold = Target("at most", 10)
    yield Figure(f"gpushard, {10 * tests:,} tests", [run.seconds], "s")
    growth = [run.seconds / other.seconds for other in around]
    yield Figure(f"that time / {tests:,} tests", growth, "x", tenfold)
    yield Figure("all our processes' memory", [run.memory.tree_mb], "MB")
    growth = [run.memory.tree_mb / other.memory.tree_mb for other in around]
    yield Figure(f"that memory / {tests:,} tests", growth, "x", tenfold)


def many_gpus(bench: Bench) -> Iterator[Figure]:
    """8 cards in CPX mode, 64 GPUs x 8, under a hard limit of 1,024 open files. Once.

    The tests wait until every slot is taken, so the run ends only if all of them work at once.
    """
    cards, jobs = bench.size((8, 8), (1, 2))
    slots = cards * 8 * jobs
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # For the simulator.
    rig = Rig(bench.directory, [FakeGpu(arch="gfx942", partitions=8)] * cards)
    rig.lit_arguments += ["--timeout=240", "--max-failures=1"]
    for number in range(2 * slots):
        rig.add(f"t{number:04}", f"%gpu --node-barrier {slots}")
    # A stall check would run a control beside the tests that are still waiting for the others.
    limited = ("sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh")
    run = rig.gpushard(jobs, "--stall-timeout", 300, wrapper=limited)
    require(len({use.gpu for use in run.record.uses}) == cards * 8, "a GPU was not used")
    yield Figure(f"gpushard, {2 * slots:,} tests on {cards * 8} GPUs", [run.seconds], "s")
    at_once = [run.record.peak_users()]
    yield Figure("tests at once, under 1,024 open files", at_once, "", Target("at least", slots))


def _trivial_suite(directory: Path, tests: int, gpus: int = 1) -> Rig:
    rig = Rig(directory, gpus)
    for number in range(tests):
        rig.add(f"d{number // 500:03}/t{number:06}", "true")
    return rig


def _beside_stock_lit(rig: Rig, repeats: int) -> tuple[list[Run], list[Run]]:
    ours, stock = interleaved(
        repeats,
        {"gpushard": lambda: rig.gpushard(_WORKERS), "stock lit": lambda: rig.stock_lit(_WORKERS)},
    ).values()
    return ours, stock
