"""Tells which of an attempt's commands a process with the GPU open belongs to."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any, Callable, Iterable, Sequence

from .. import tree
from ..wire import Message
from .calls import without_wrappers
from .names import SuitePaths, name_of

FIRST_DESCRIPTOR = 213
"""Out of the way of a script's `exec 3>file`. Each of a test's programs has its own number from
here up, which marks all that it starts."""


class ProgramWatch:
    def __init__(self, suite: str, places: SuitePaths, started: Sequence[Any]) -> None:
        """`started` grows by each `Popen` of lit's."""
        self._suite, self._places, self._started = suite, places, started
        self._uses_gpu: dict[str, bool | None] = {}
        self._negated: set[str] = set()
        self._looks: Counter[str] = Counter()
        self._told: set[str | None] = set()
        self.is_learning = False
        """An unknown program was running at the last look."""

    @property
    def has_unknown(self) -> bool:
        return None in self._uses_gpu.values()

    def add(self, name: str, uses_gpu: bool | None, *, is_negated: bool) -> int:
        """Returns the descriptor that is to mark the program."""
        self._uses_gpu[name] = uses_gpu
        self._negated.update([name] * is_negated)
        return FIRST_DESCRIPTOR + list(self._uses_gpu).index(name)

    def look(self, processes: Iterable[int], has_gpu: Callable[[int], bool]) -> Message | None:
        """`processes` has parents before their children. Returns what is news."""
        owners: dict[int, str] = {}
        users: set[str | None] = set()
        for pid in processes:
            if pid not in owners and (name := self._identify(pid)) is not None:
                owners.update(dict.fromkeys([pid, *tree.descendants(pid)], name))
            # Asked twice: a shim may have become its tool since, or the process may have ended.
            if has_gpu(pid):
                name = owners[pid] if pid in owners else self._identify(pid)
                users.update([name] if name is not None or has_gpu(pid) else [])
        running = set(owners.values())
        self._looks.update(running)
        self.is_learning = not running.isdisjoint(set(self._those(None)) - users)
        news = users - self._told
        self._told |= news
        found = {
            "on_gpu": [name for name in self._those(None) if name in news],
            "surprises": [name for name in self._those(False) if name in news],
            "doubted": self._those(False) if None in news else [],
        }
        return self._message(**found) if any(found.values()) else None

    def evidence(self) -> Message | None:
        """How often each unknown program was seen without the GPU, if all users are explained.

        One that is meant to fail may do so before it comes to the GPU.
        """
        names = set(self._those(None)).difference(self._negated, self._told)
        looks = {name: self._looks[name] for name in sorted(names) if self._looks[name]}
        return self._message(looks=looks) if looks and None not in self._told else None

    def _those(self, uses_gpu: bool | None) -> list[str]:
        return [name for name, uses in self._uses_gpu.items() if uses is uses_gpu]

    def _message(self, **fields: object) -> Message:
        return {"type": "ProgramsWatched", "suite": self._suite, **fields}

    def _identify(self, pid: int) -> str | None:
        """In lit's own shell a harmless program has no mark, and lit's `Popen` tells instead."""
        for number, name in enumerate(self._uses_gpu, FIRST_DESCRIPTOR):
            if os.path.lexists(f"/proc/{pid}/fd/{number}"):
                return name
        commands = (without_wrappers(list(p.args)) for p in self._started if p.pid == pid)
        names = (name_of(words, self._places) for words in commands if words)
        return next((name for name in names if self._uses_gpu.get(name) is False), None)
