"""Tells which of an attempt's commands a process with the GPU open belongs to."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any, Callable, Collection, Iterable, Sequence

from .. import tree
from ..wire import Message
from .calls import without_wrappers
from .names import NAMELESS, SuitePaths, name_of

FIRST_DESCRIPTOR = 213
"""Out of the way of a script's `exec 3>file`. A shim's connection to the desk has this number plus
its program's place in `shimmed`, and so marks all that the program starts."""


class ProgramWatch:
    def __init__(
        self,
        suite: str,
        places: SuitePaths,
        shimmed: Sequence[str],
        harmless: Collection[str],
        unknown: Collection[str],
        negated: Collection[str],
        started: Sequence[Any],
    ) -> None:
        """`started` grows by each `Popen` of lit's."""
        self._suite, self._places, self._started = suite, places, started
        self._shimmed, self._harmless, self._unknown = shimmed, harmless, unknown
        self._negated = negated
        self._looks: Counter[str] = Counter()
        self._told: set[str | None] = set()
        self.has_unknown = bool(unknown)
        self.is_learning = False
        """An unknown program was running at the last look."""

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
        self._looks.update(set(owners.values()))
        self.is_learning = any(n in self._unknown and n not in users for n in owners.values())
        news = users - self._told
        self._told |= news
        tools = [n for n in news if n is not None and (n in self._harmless or n in self._unknown)]
        doubted = sorted(self._harmless) if None in news else []
        return self._message(on_gpu=tools, doubted=doubted) if tools or doubted else None

    def evidence(self) -> Message | None:
        """How often each unknown program was seen without the GPU, if all users are explained.

        One that is meant to fail may do so before it comes to the GPU.
        """
        names = set(self._unknown).difference(self._negated, self._told)
        looks = {name: self._looks[name] for name in sorted(names) if self._looks[name]}
        return self._message(looks=looks) if looks and None not in self._told else None

    def _message(self, **fields: object) -> Message:
        return {"type": "ProgramsWatched", "suite": self._suite, **fields}

    def _identify(self, pid: int) -> str | None:
        try:
            numbers = os.listdir(f"/proc/{pid}/fd")
            for number, name in enumerate(self._shimmed, FIRST_DESCRIPTOR):
                if str(number) in numbers:
                    return name
            words = without_wrappers(self._command_line(pid)) if numbers else []
        except OSError:
            return None
        # The kernel puts a script's interpreter before its words.
        names = (name_of(rest, self._places) for rest in (words, words[1:], words[2:]) if rest)
        return next((name for name in names if name != NAMELESS and name in self._harmless), None)

    def _command_line(self, pid: int) -> list[str]:
        """lit's own record outlasts an `exec`."""
        for process in self._started:
            if process.pid == pid and isinstance(process.args, list):
                return process.args
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
