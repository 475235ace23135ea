"""Starts processes under keepers, and makes sure that none of them is left at the end."""

import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gpushard.inside_lit import tree
from gpushard.model.errors import InfrastructureError
from gpushard.processes.loop import Loop
from gpushard.processes.watchdog import Ward, Watchdog

_PACKAGE_PARENT = str(Path(__file__).parents[2])
_KEEPER = (
    f"import sys; sys.path.append({_PACKAGE_PARENT!r}); "
    "from gpushard.processes.keeper import main; main()"
)
_SECONDS_TO_LEAVE = 1.5


class Child(Ward):
    def __init__(self, pid: int, on_exit: Callable[[int], None] | None) -> None:
        super().__init__(pid)
        self.on_exit = on_exit
        self.status: int | None = None

    def end(self) -> None:
        """Has the keeper kill the command and all below it."""
        if self.status is None:
            tree.kill(self.pid, signal.SIGTERM)


class Family:
    """Every process below this one. There is one family a process, which reaps all children."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._children: dict[int, Child] = {}
        try:
            self.scratch = tempfile.mkdtemp(prefix="gpushard-")
            """A directory that goes when we do, even by SIGKILL."""
        except OSError as error:
            raise InfrastructureError(
                f"cannot make a temporary directory ({error.strerror}); free space, or set TMPDIR"
            ) from None
        self._lifeline, self._lifeline_writer = os.pipe()
        tree.adopt_orphans()
        Watchdog(loop, self._children)

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        on_exit: Callable[[int], None] | None = None,
        stdin: int | None = None,
        stdout: int | None = None,
        stderr: int | None = None,
        channel: int | None = None,
        linger: bool = False,
        grace: bool = False,
    ) -> Child:
        """Runs a command in a session of its own. The descriptors given are closed here.

        `on_exit` gets the status, negative for a signal, once all below the command is gone too.
        With `linger`, a command that exits 0 lives on in its children.
        With `grace`, it has a moment to leave by itself if we are killed.
        """
        passed = "" if channel is None else str(channel)
        keeper = [sys.executable, "-I", "-S", "-c", _KEEPER, str(self._lifeline), self.scratch]
        actions: list[tuple[int, int, int] | tuple[int, int, str, int, int]] = [
            (os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0)
            if descriptor is None
            else (os.POSIX_SPAWN_DUP2, descriptor, number)
            for number, descriptor in enumerate((stdin, stdout, stderr))
        ]
        inherited = [self._lifeline] if channel is None else [self._lifeline, channel]
        for descriptor in inherited:
            os.set_inheritable(descriptor, True)
        try:
            pid = os.posix_spawn(
                sys.executable,
                [*keeper, "linger" if linger else "grace" if grace else "", passed, *command],
                environment,
                file_actions=actions,
                setsid=True,
            )
        except OSError as error:
            raise InfrastructureError(f"cannot start a process: {error.strerror}") from None
        finally:
            os.set_inheritable(self._lifeline, False)
            for given in {stdin, stdout, stderr, channel}:
                if given is not None:
                    os.close(given)
        child = self._children[pid] = Child(pid, on_exit)
        return child

    def reap(self) -> None:
        """To be called after each wait of the loop, which SIGCHLD must be able to end."""
        for pid, status in tree.reap() or ():
            child = self._children.pop(pid, None)
            if child is None:
                continue
            if status < 0:  # The keeper itself was killed, and what it kept has come to us.
                tree.kill_descendants(os.getpid(), spare=frozenset(self._children))
            child.status = 128 - status if status > 128 else status
            if child.on_exit is not None:
                child.on_exit(child.status)

    def close(self) -> list[str]:
        """Gives the children a moment to leave, kills the rest, and names any that survive."""
        deadline = time.monotonic() + _SECONDS_TO_LEAVE
        for child in self._children.values():
            child.on_exit = None
        while self._children and time.monotonic() < deadline:
            self._loop.wait(0.05)
            self.reap()
        survivors = [] if tree.reap() is None else _kill_all_below()
        shutil.rmtree(self.scratch, ignore_errors=True)
        return survivors


def _kill_all_below() -> list[str]:
    import psutil

    tree.kill_descendants(os.getpid())
    tree.reap()
    survivors = []
    for process in psutil.Process().children(recursive=True):
        try:
            # Its name, unlike its command line, can be read while it is stuck in a driver.
            if (state := process.status()) != psutil.STATUS_ZOMBIE:
                name = Path(f"/proc/{process.pid}/comm").read_text(errors="replace").strip()
                survivors.append(
                    f"process {process.pid} ({name}, {state}) survived SIGKILL; "
                    "the GPU driver may be stuck"
                )
        except (psutil.Error, OSError):
            continue
    return survivors
