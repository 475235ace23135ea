"""Keeps hold of a process's descendants and ends them, where psutil may not be installed."""

from __future__ import annotations

import os
import time

_SIGKILL = 9
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE_SECONDS = 0.5


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent dies."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def signal_when_parent_dies(signal_number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal_number)


def take_group_along() -> None:
    """Has the kernel kill the process group of our pid when we end, even by SIGKILL.

    When one end of a pipe closes, the other signals its owner. We hold both, either may close
    first, and no command inherits them.
    """
    import fcntl

    try:
        for end in os.pipe():
            fcntl.fcntl(end, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(end, fcntl.F_SETSIG, _SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    except OSError:
        pass  # A sandbox may lack this, and it is only the last resort.


def _prctl(option: int, value: int) -> None:
    import ctypes

    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def kill_descendants(root: int, spare: frozenset[int] = frozenset()) -> None:
    """Kills all below `root`, except those in `spare` and theirs.

    It reaps none, so that their parents still learn their status. A process that is stuck in a
    driver ignores SIGKILL; it is left for the node to report.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        living = _living_descendants(root, spare)
        for pid in living:
            kill(pid)
        if not living or time.monotonic() > deadline:
            return
        time.sleep(0.005)


def kill(pid: int, signal_number: int = _SIGKILL) -> None:
    try:  # noqa: SIM105 (contextlib would slow the start of every keeper)
        os.kill(pid, signal_number)
    except OSError:
        pass


def reap() -> list[tuple[int, int]] | None:
    """The pid and status of each child that has ended; None if there is no child at all."""
    ended: list[tuple[int, int]] = []
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return ended or None
        if pid == 0:
            return ended
        signalled = os.WIFSIGNALED(status)
        ended.append((pid, -os.WTERMSIG(status) if signalled else os.WEXITSTATUS(status)))


def descendants(root: int, spare: frozenset[int] = frozenset()) -> list[int]:
    """A quick list, which may miss a process that is changing its parent."""
    if not _kernel_lists_children():
        return _living_descendants(root, spare)
    found = [root]
    for pid in found:
        found.extend(child for child in _listed_children(pid) if child not in spare)
    return found[1:]


def children(pid: int) -> list[int]:
    if _kernel_lists_children():
        return _listed_children(pid)
    return [other for other in descendants(pid) if parent(other) == pid]


def parent(pid: int) -> int:
    """0 if it has none, or is gone."""
    try:
        return int(_stat(pid)[1])
    except (OSError, IndexError):
        return 0


def _kernel_lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


def _listed_children(pid: int) -> list[int]:
    found: list[int] = []
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file:
                found.extend(map(int, file.read().split()))
    except OSError:
        pass
    return found


def _stat(pid: int | str) -> list[bytes]:
    """The fields after its name."""
    with open(f"/proc/{pid}/stat", "rb") as stat:
        return stat.read().rpartition(b")")[2].split()


def _living_descendants(root: int, spare: frozenset[int]) -> list[int]:
    children: dict[int, list[int]] = {}
    dead = set()
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            fields = _stat(name)
            state, parent, threads = fields[0], int(fields[1]), int(fields[17])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
        if state == b"Z" and threads <= 1:
            dead.add(int(name))
    found = [root]
    for pid in found:
        found.extend(child for child in children.pop(pid, ()) if child not in spare)
    return [pid for pid in found[1:] if pid not in dead]
