"""A suite on a simulated node, and the three ways to run it. Each run starts from a clean build."""

import contextlib
import io
import itertools
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.framework import require
from benchmarks.memory import MemoryWatch
from gpushard.simulator.kfd import FakeGpu
from gpushard.simulator.node import SimulatedNode
from gpushard.simulator.record import NodeRecord
from gpushard.simulator.scenario import ResetStyle
from tests.support.runner import BIN, Finished, Runner
from tests.support.suites import Suite

# lit drops this variable, and static shards have no other way to pin a test.
_FORWARD_THE_PIN = """\
import os
if "ROCR_VISIBLE_DEVICES" in os.environ:
    config.environment["ROCR_VISIBLE_DEVICES"] = os.environ["ROCR_VISIBLE_DEVICES"]
"""


@dataclass
class Run:
    seconds: float
    """From the start of the first process to the exit of the last."""
    commands: list[Finished]
    record: NodeRecord
    memory: MemoryWatch

    @property
    def passes(self) -> Counter[str]:
        lines = (line for command in self.commands for line in command.result_lines)
        return Counter(name for code, name in lines if code == "PASS")


class Rig:
    """Each run gets a new node, made from the attributes as they are then."""

    def __init__(
        self, directory: Path, gpus: int | Sequence[FakeGpu], *, loads_runtime: bool = False
    ) -> None:
        self.gpus = gpus
        self.resets = ResetStyle()
        self.sabotage: Callable[[SimulatedNode], None] | None = None
        self.lit_arguments = ["-v"]
        self.watches_all_memory = False
        self.deadline_seconds = 900
        self._directory = directory
        self._state = directory / "state"
        self._numbers = itertools.count()
        self._labels: list[str] = []
        self._on_gpu: Counter[str] = Counter()
        with self._node() as node:
            self._suite = Suite(
                directory / "suite", node, loads_runtime=loads_runtime, config=_FORWARD_THE_PIN
            )

    def add(self, label: str, command: str, *, uses_gpu: bool = False) -> None:
        """`%gpu` in the command is the fake GPU program."""
        self._suite.add(label, command)
        self._labels.append(label)
        if uses_gpu or "%gpu" in command:
            self._on_gpu[label] = 1

    def forget_history(self) -> None:
        shutil.rmtree(self._state, ignore_errors=True)

    def gpushard(self, jobs_per_gpu: int, *options: object, wrapper: Sequence[str] = ()) -> Run:
        """Simulated tests sleep, so the job count is not capped at this machine's CPUs."""
        run_dir = self._directory / f"run-{next(self._numbers)}"
        cap = [] if "--max-total-jobs" in options else ["--max-total-jobs", 1000]
        command = [*wrapper, BIN / "gpushard", "run", "--lit", BIN / "lit", "--run-dir", run_dir]
        command += ["--jobs-per-gpu", jobs_per_gpu, *cap, *options]
        run = self._run([([*command, f"--lit-args={' '.join(self.lit_arguments)}"], {})])
        run.commands[0].run_dir = run_dir
        self.check(run, jobs_per_gpu)
        summary = run.commands[0].summary
        require(summary["counts"] == {"PASS": len(self._labels)}, f"reported {summary['counts']}")
        require(self.sabotage or not summary["incidents"], "a sound node had an incident")
        return run

    def stock_lit(self, jobs: int, *, checked: bool = True) -> Run:
        """One lit, whose tests all land on the first GPU."""
        run = self._run([([BIN / "lit", f"-j{jobs}", *self.lit_arguments], {})])
        if checked:
            self.check(run, jobs)
        return run

    def static_shards(self, jobs_per_gpu: int) -> Run:
        """One `lit --num-shards` a GPU, in name order, which is lit's order in a clean build."""
        assert isinstance(self.gpus, int)
        lit = [BIN / "lit", f"-j{jobs_per_gpu}", *self.lit_arguments, "--order=lexical"]
        lit.append(f"--num-shards={self.gpus}")
        shards = [
            ([*lit, f"--run-shard={gpu + 1}"], {"ROCR_VISIBLE_DEVICES": gpu})
            for gpu in range(self.gpus)
        ]
        run = self._run(shards)
        self.check(run, jobs_per_gpu)
        return run

    def check(self, run: Run, slots: int) -> None:
        """By the console, and by the fake GPUs' own record."""
        for command in run.commands:
            require(command.status == 0, f"exit {command.status}\n{str(command)[-2000:]}")
        names = Counter(map(self._suite.name_of, self._labels))
        require(run.passes == names, "the tests did not each pass exactly once")
        if self.sabotage:  # Victims and controls run more than once.
            done = {use.label for use in run.record.uses if use.outcome == "ok"}
            require(done == self._on_gpu.keys(), "a test passed with no good run on a GPU")
        else:
            require(run.record.runs_per_label() == self._on_gpu, "GPU work was lost or repeated")
            peak = max((use.users for use in run.record.uses), default=0)
            require(peak <= slots, f"a GPU with {slots} slots had {peak} users")

    @contextlib.contextmanager
    def _node(self) -> Iterator[SimulatedNode]:
        root = self._directory / "node"
        shutil.rmtree(root, ignore_errors=True)
        with SimulatedNode(root, self.gpus, resets=self.resets) as node:
            yield node

    def _run(self, commands: list[tuple[list[object], dict[str, object]]]) -> Run:
        (self._suite.path / ".lit_test_times.txt").unlink(missing_ok=True)
        for outputs in list(self._suite.path.rglob("Output")):
            shutil.rmtree(outputs)
        runner = Runner(self._directory / f"commands-{next(self._numbers)}")
        deadline = threading.Timer(self.deadline_seconds, runner.kill_survivors)
        with self._node() as node, contextlib.redirect_stdout(io.StringIO()):
            if self.sabotage:
                self.sabotage(node)
            deadline.start()
            try:
                began = time.monotonic()
                running = [
                    runner.start(
                        self._suite,
                        program=program,
                        node=node,
                        env={"GPUSHARD_STATE_DIR": self._state, **variables},
                        cwd=self._directory,
                    )
                    for program, variables in commands
                ]
                memory = MemoryWatch(running[0].process.pid, whole_tree=self.watches_all_memory)
                for command in running:
                    command.process.wait()  # With a timeout it would poll, and blur short runs.
                seconds = time.monotonic() - began
                memory.stop()
                return Run(seconds, [command.wait() for command in running], node.record(), memory)
            finally:
                deadline.cancel()
                runner.kill_survivors()


def seconds_of(runs: Sequence[Run]) -> list[float]:
    return [run.seconds for run in runs]
