"""`gpushard pytest` beside `pytest -n` with as many workers."""

import contextlib
import io
import itertools
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.framework import Bench, Figure, Target, interleaved, ratios, require
from benchmarks.memory import MemoryWatch
from gpushard.simulator.node import SimulatedNode
from gpushard.simulator.scenario import ResetStyle
from gpushard.store.run_log import RunLog
from tests.support.pytest_project import Project, totals
from tests.support.runner import BIN, Runner, Running

_numbers = itertools.count()


class _Contest:
    """Of the plugins that are installed, both load only xdist."""

    def __init__(self, directory: Path, node: SimulatedNode, jobs: int, workers: int) -> None:
        self._runner, self._jobs, self._workers = Runner(directory), jobs, workers
        self.watches_memory = False
        self.project = Project(directory / "project", self._runner, node, plugins=["xdist.plugin"])

    def ours(self, cases: int, *, keeps_history: bool = False) -> tuple[float, float]:
        if not keeps_history:
            shutil.rmtree(self._runner.state_dir, ignore_errors=True)
        jobs = "--jobs-per-gpu", self._jobs  # As a user gives it, which costs a start of pytest.
        return self._measure(cases, lambda: self.project.start("-q", *jobs))

    def xdist(self, cases: int) -> tuple[float, float]:
        project = self.project
        options = {"program": BIN / "pytest", "cwd": project.path, "env": project.variables}
        return self._measure(
            cases,
            lambda: self._runner.start("-q", "-n", self._workers, node=project.node, **options),
        )

    def _measure(self, cases: int, start: Callable[[], Running]) -> tuple[float, float]:
        """Its seconds, and its memory in MB."""
        with contextlib.redirect_stdout(io.StringIO()):
            began = time.monotonic()
            running = start()
            memory = MemoryWatch(running.process.pid, whole_tree=self.watches_memory)
            running.process.wait()
            seconds = time.monotonic() - began
            memory.stop()
        self.last = running.wait()
        require(not cases or totals(self.last.stdout) == {"passed": cases}, str(self.last)[-2000:])
        return seconds, memory.tree_mb


def pytest_durations(bench: Bench) -> Iterator[Figure]:
    """The durations at a quarter of their time, a module a directory, asleep on 4 GPUs x 8."""
    scale, modules = bench.size(0.25, 0.01), defaultdict(dict)
    chosen = list(bench.durations.items())[:: bench.size(1, 8)]
    for label, seconds in chosen:
        directory, _, name = label.rpartition("/")
        modules[directory.replace("/", "_")][name] = round(seconds * scale, 4)
    gpus, jobs = bench.size((4, 8), (2, 1))
    with SimulatedNode(bench.directory / "node", gpus) as node:
        contest = _Contest(bench.directory, node, jobs, gpus * jobs)
        for module, seconds in modules.items():
            text = f"SECONDS = {seconds}\n@pytest.mark.parametrize('name', SECONDS)\n"
            contest.project.cases(
                f"{text}def test(name): time.sleep(SECONDS[name])", f"test_{module}.py"
            )
        runs = interleaved(
            bench.repeats,
            {
                "a first run": lambda: contest.ours(len(chosen))[0],
                "with history": lambda: contest.ours(len(chosen), keeps_history=True)[0],
                "xdist": lambda: contest.xdist(len(chosen))[0],
            },
        )
    yield Figure(f"xdist, {len(chosen)} cases", runs["xdist"], "s")
    for name, limit in (("a first run", 1.05), ("with history", 0.93)):
        yield Figure(
            f"{name} / xdist", ratios(runs[name], runs["xdist"]), "x", Target("at most", limit)
        )


def pytest_trivial(bench: Bench) -> Iterator[Figure]:
    """20,000 cases that do nothing, in 40 modules, on 4 GPUs x 2. Memory is all processes' PSS."""
    modules, each = bench.size((40, 500), (4, 20))
    gpus = bench.size(4, 1)
    with SimulatedNode(bench.directory / "node", gpus) as node:
        contest = _Contest(bench.directory, node, 2, 2 * gpus)
        contest.watches_memory = True
        for module in range(modules):
            text = f"@pytest.mark.parametrize('n', range({each}))\ndef test(n): pass"
            contest.project.cases(text, f"test_{module}.py")
        cases = modules * each
        contenders = {
            "gpushard": lambda: contest.ours(cases),
            "xdist": lambda: contest.xdist(cases),
        }
        ours, theirs = (
            list(zip(*runs, strict=True))
            for runs in interleaved(bench.repeats, contenders).values()
        )
    for what, unit, above, below in zip(("time", "memory"), ("s", "MB"), ours, theirs, strict=True):
        yield Figure(f"xdist's {what}, {cases:,} cases", below, unit)
        yield Figure(f"gpushard / xdist, {what}", ratios(above, below), "x", Target("at most", 1.1))


def pytest_hang(bench: Bench) -> Iterator[Figure]:
    """200 cases of 0.2 s whose workers hold the runtime, on 4 GPUs x 2, of which one hangs once."""
    cases, gpus = bench.size((200, 4), (24, 1))
    failed, extra = defaultdict(list), []
    for name in ("gpushard", "xdist") * bench.repeats:
        directory = bench.directory / str(next(_numbers))
        directory.mkdir()
        with SimulatedNode(directory / "node", gpus, resets=ResetStyle(window_s=1.0)) as node:
            contest = _Contest(directory, node, 2, 2 * gpus)
            contest.project.cases(
                f"@pytest.mark.parametrize('n', range({cases}))\n"
                "def test(gpu, n): gpu('--hold', 0.2)"
            )
            node.hang_once(0, at_use=bench.size(20, 8))
            contest.ours(0) if name == "gpushard" else contest.xdist(0)
            require(len(node.record().resets) == 1, "there was not exactly one hang")
            failed[name].append(cases - totals(contest.last.stdout).get("passed", 0))
            if name == "gpushard":
                starts = RunLog.load(contest.last.run_dir).starts
                extra.append(sum(len(start.attempts) for start in starts) - cases)
    yield Figure("xdist: cases that do not pass", failed["xdist"])
    yield Figure(
        "gpushard: cases that do not pass",
        failed["gpushard"],
        "",
        Target("at most", 0, every_time=True),
    )
    yield Figure("gpushard: extra executions", extra, "", Target("at most", 30, every_time=True))
