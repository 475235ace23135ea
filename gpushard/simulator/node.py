"""A simulated ROCm machine under one directory: its GPUs, a program that uses them, their faults.

    with SimulatedNode(root, gpus=2) as node:
        node.hang_once(gpu=1, at_use=5)
        ...  # run anything that calls node.program, with GPUSHARD_SYSROOT=node.root
        assert len(node.record().resets) == 1

A GPU is named by its index when the node started: its place among those present, before any mask.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from gpushard.simulator.driver import SimulatedDriver
from gpushard.simulator.kfd import FakeGpu, write_topology
from gpushard.simulator.record import NodeRecord
from gpushard.simulator.scenario import Breakage, Defect, ResetStyle, parse_kernel
from gpushard.simulator.server import Server

_INSTALLED = Path(__file__).with_name("installed")
_SHEBANG_LIMIT = 120


class SimulatedNode:
    """Runs from its creation until `close`, or the end of its `with` block."""

    def __init__(
        self,
        root: Path,
        gpus: int | Sequence[FakeGpu] = 1,
        *,
        cpu_nodes: int = 2,
        resets: ResetStyle | None = None,
        seed: int = 0,
    ) -> None:
        self.root = root.absolute()
        cards = [FakeGpu()] * gpus if isinstance(gpus, int) else gpus
        topology = write_topology(self.root, cards, cpu_nodes)
        self.gpus = [gpu for gpu in topology if gpu.present]
        self.program = self.install(self.root / "bin/mlir-runner")
        self.probe_command = shlex.join([str(self.program), "--probe"])
        self.runtime_dir = self.root / "lib"
        """Holds the module `simulated_hip`, for lit configs, and the reset counter's binding."""
        self.runtime_dir.mkdir(exist_ok=True)
        for module in ("simulated_hip.py", "amdgpu_context.py"):
            shutil.copy(_INSTALLED / module, self.runtime_dir)
        self._driver = SimulatedDriver(self.root, topology, cpu_nodes, resets or ResetStyle(), seed)
        self._server = Server(self.root, self._driver)

    def __enter__(self) -> "SimulatedNode":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.stop()

    def install(self, path: Path) -> Path:
        """Writes a copy of the fake program, bound to this node, under any name."""
        source = (_INSTALLED / "gpu_program.py").read_text()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{_start_python()}\n{source}\n\nmain({str(self.root)!a})\n")
        path.chmod(0o755)
        return path

    def record(self) -> NodeRecord:
        """What has happened so far. It can be read after the node has closed."""
        with self._server.changed:
            return self._driver.record()

    def wait_for(
        self, condition: Callable[[NodeRecord], object], timeout_s: float = 30
    ) -> NodeRecord:
        """Blocks until the condition holds, such as `lambda record: len(record.running) == 4`."""
        with self._server.changed:
            if not self._server.changed.wait_for(lambda: condition(self.record()), timeout_s):
                raise TimeoutError(f"not so after {timeout_s} s: {self.record()}")
            return self.record()

    def break_gpu(
        self,
        gpu: int,
        defect: Defect,
        *,
        from_use: int = 0,
        users: int = 0,
        spares_probes: bool = False,
    ) -> None:
        """From now on, or from the GPU's Nth use. Probes are not counted as uses.

        `users` is how many fit, for `Defect.OUT_OF_MEMORY`. With `spares_probes`, only real work
        shows the defect.
        """
        with self._server.changing() as driver:
            driver.gpus[gpu].breakage = Breakage(defect, from_use, users, spares_probes)

    def repair_gpu(self, gpu: int) -> None:
        with self._server.changing() as driver:
            driver.gpus[gpu].breakage = None

    def hang_once(self, gpu: int, *, at_use: int) -> None:
        """The GPU hangs under whichever test is its Nth use, and is well afterwards."""
        with self._server.changing() as driver:
            driver.gpus[gpu].hangs_at_uses.add(at_use)

    def hang_every(self, gpu: int, n: int) -> None:
        """The GPU hangs under every nth use since the node started, and passes probes."""
        with self._server.changing() as driver:
            driver.gpus[gpu].hangs_every = n

    def set_free_memory(self, gpu: int, mebibytes: float) -> None:
        """What its users share. Each takes its `--memory`, and a probe takes 1."""
        with self._server.changing() as driver:
            driver.gpus[gpu].free_memory = mebibytes

    def reset(self, gpu: int | None, *, at_use: int | None = None) -> None:
        """Somebody else resets a GPU: now, or as the whole node's Nth use begins.

        None is a card outside this node's container: nothing aborts, but no device opens.
        """
        with self._server.changing() as driver:
            if at_use is None:
                driver.reset(gpu)
            else:
                driver.resets_at_uses[at_use] = gpu

    def end_reset(self) -> None:
        """Ends the window in which no device opens, ahead of its time."""
        with self._server.changing() as driver:
            driver.end_reset()

    def add_arguments(self, labels: str, arguments: str) -> None:
        """Changes how tests behave, with no change to their files. `labels` is a glob.

        A later call with the same glob replaces this one, so "" undoes it.
        """
        words = shlex.split(arguments)
        parse_kernel(words)
        with self._server.changing() as driver:
            driver.extra_arguments[labels] = words


def _start_python() -> str:
    """The opening of a script that starts this Python with no site packages or PYTHON* settings."""
    python = os.path.realpath(sys.executable)
    if len(python) < _SHEBANG_LIMIT and " " not in python:
        return f"#!{python} -IS"
    return f'#!/bin/sh\n""":"\nexec {shlex.quote(python)} -IS "$0" "$@"\n":"""'
