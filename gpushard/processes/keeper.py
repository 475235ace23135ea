"""Stands over one command, and sees to it that nothing below it outlives it or gpushard.

`keeper LIFELINE_FD SCRATCH MANNER PASSED_FD COMMAND...`. The lifeline is a pipe that ends when
gpushard does, however it dies. The keeper loads no config and no GPU runtime, so it neither hangs
nor aborts with them, and it imports next to nothing, since it delays the start of every pool.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import os
import select
import sys
import time

from gpushard.inside_lit import tree

_GRACE_SECONDS = 1.5
_HANDLED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main() -> None:
    lifeline, scratch, manner, passed, *command = sys.argv[1:]
    os.set_inheritable(int(lifeline), False)
    tree.adopt_orphans()
    wakeups, wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
    for number in _HANDLED:
        signal.signal(number, lambda *_: None)
    try:
        child = _start(command)
    except OSError as error:
        sys.stderr.write(f"cannot start {command[0]}: {error.strerror}\n")
        sys.exit(127)
    if passed:
        os.close(int(passed))
    tree.take_group_along()
    tree.signal_when_parent_dies(signal.SIGCONT)  # A stopped keeper could not clean up.

    status = _wait(child, manner == "linger", int(lifeline), wakeups)
    if manner == "grace" and _has_ended(int(lifeline)):
        deadline = time.monotonic() + _GRACE_SECONDS
        while tree.reap() is not None and time.monotonic() < deadline:
            time.sleep(0.02)
    if tree.reap() is not None:
        tree.kill_descendants(os.getpid())
        tree.reap()
    if _has_ended(int(lifeline)):  # Asked last: gpushard may have died while we were killing.
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(128 - status if status < 0 else status)


def _start(command: list[str]) -> int:
    """A script for this very interpreter, such as the probe, is spared a second start of it."""
    if command[:3] != [sys.executable, "-I", "-S"] or not command[3].endswith(".py"):
        ignored = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawnp(command[0], command, os.environ, setsigdef=ignored)
    from importlib.machinery import SourceFileLoader

    code = SourceFileLoader("__main__", command[3]).get_code("__main__")
    if pid := os.fork():
        return pid
    signal.set_wakeup_fd(-1)
    for number in _HANDLED:
        signal.signal(number, signal.SIG_DFL)
    sys.argv = command[3:]
    try:
        exec(code or "", {"__name__": "__main__", "__file__": command[3]})
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
    sys.exit(0)


def _has_ended(lifeline: int) -> bool:
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    return bool(poll.poll(0))


def _wait(child: int, linger: bool, lifeline: int, wakeups: int) -> int:
    """The command's status, unless a signal or the end of gpushard comes first.

    With `linger`, a command that exits 0 has handed over to a child of its own.
    """
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    poll.register(wakeups, select.POLLIN)
    status = 0
    while True:
        if lifeline in dict(poll.poll()):
            return status
        signals = set(os.read(wakeups, 4096)) - {signal.SIGCHLD}
        while ended := tree.reap():
            for pid, code in ended:
                if pid == child and (code or not linger):
                    return code
                status = status or code
        if ended is None:
            return status
        if signals:
            own_status = _kill_and_ask(child)
            return status or (-min(signals) if own_status is None else own_status)


def _kill_and_ask(child: int) -> int | None:
    """A command that was already exiting keeps its own status: its channel closes first."""
    tree.kill_descendants(os.getpid())
    code = dict(tree.reap() or ()).get(child)
    return None if code == -signal.SIGKILL else code
