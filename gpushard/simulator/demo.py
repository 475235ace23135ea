"""The demo: a real `gpushard run` on a simulated node, one of whose GPUs hangs half-way."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import FrameType

from gpushard.simulator.build_tree import write_build_tree
from gpushard.simulator.node import SimulatedNode
from gpushard.simulator.pytest_suite import write_pytest_suite
from gpushard.simulator.scenario import ResetStyle

GPUS = 3
TESTS = 48
HANGING_GPU = 1
_JOBS_PER_GPU = 4


def run_demo(run_dir: Path, *, with_pytest: bool) -> int:
    """Returns the run's exit status. Only `run_dir` is left afterwards."""
    relay = _SignalRelay()
    with tempfile.TemporaryDirectory(prefix="gpushard-demo-") as directory:
        scratch = Path(directory)
        with SimulatedNode(scratch / "node", GPUS, resets=ResetStyle(window_s=1.5)) as node:
            if with_pytest:
                write_pytest_suite(scratch, node, tests=TESTS, mean_s=1.0)
                runner = [
                    "pytest",
                    f"--pytest={shlex.join([sys.executable, '-m', 'pytest'])}",
                    "-v",
                ]
            else:
                write_build_tree(scratch / "build", node, tests=TESTS, mean_s=1.0)
                runner = ["run", "--build-dir=build", "--lit-args=-v"]
            node.hang_once(HANGING_GPU, at_use=TESTS // GPUS // 2)
            command = [
                *(sys.executable, "-m", "gpushard", *runner),
                f"--run-dir={run_dir.absolute()}",
                f"--jobs-per-gpu={_JOBS_PER_GPU}",
                # Simulated GPU time needs no CPU, so the machine's CPUs are no limit.
                f"--max-total-jobs={GPUS * _JOBS_PER_GPU}",
                # The built-in probe would use this machine's real GPUs, where it has ROCm.
                f"--probe-command={node.probe_command}",
            ]
            # From there, so that no line that it prints names a directory that will be gone.
            return relay.run(command, _environment(node, scratch / "state"), cwd=scratch)


def _environment(node: SimulatedNode, state_dir: Path) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("LIT_", "PYTEST_", "GPUSHARD_"))
        and not name.endswith("_VISIBLE_DEVICES")
    }
    return {**inherited, "GPUSHARD_SYSROOT": str(node.root), "GPUSHARD_STATE_DIR": str(state_dir)}


class _SignalRelay:
    """Passes interrupts on to the run, so that we outlive it and can remove its scratch files."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._child: subprocess.Popen[bytes] | None = None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._pass_on)

    def run(self, command: list[str], environment: dict[str, str], cwd: Path) -> int:
        # In a session of its own, or a terminal's Ctrl-C would reach it twice.
        child = subprocess.Popen(command, env=environment, cwd=cwd, start_new_session=True)
        self._child = child
        if self._received:
            child.send_signal(self._received)
        status = child.wait()
        return status if status >= 0 else 128 - status

    def _pass_on(self, number: int, _: FrameType | None) -> None:
        self._received = signal.SIGTERM if number == signal.SIGHUP else number
        if self._child:
            self._child.send_signal(self._received)
