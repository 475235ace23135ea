"""What a pool has been taught about its suites' programs."""

from __future__ import annotations

import hashlib
import os
from typing import Sequence

from ..wire import Message

UTILITIES = frozenset(
    """: [ @echo basename cat cd chmod cmp count cp cut diff dirname echo export false FileCheck
    filecheck grep head ln ls mkdir mv od popd printf pushd pwd rm rmdir sed seq sleep sort
    split-file tail tee test touch tr true umask uniq wc""".split()  # noqa: SIM905
)
"""Harmless until seen on a GPU. Most end too soon to be watched, and some are a shell's own."""


def ticket(suite: str, name: str) -> str:
    """Stands for a program on the shim's command line, where its name would need quotes."""
    return name and hashlib.sha256(os.fsencode(f"{suite}\0{name}")).hexdigest()[:16]


class Knowledge:
    def __init__(self) -> None:
        self.lessons: list[Message] = []
        self._uses_gpu: dict[str, bool | None] = {}

    def learn(self, lesson: Message) -> None:
        self.lessons.append(lesson)
        for suite, programs in lesson["programs"].items():
            self._uses_gpu.update((ticket(suite, name), uses) for name, uses in programs.items())

    def uses_gpu(self, suite: str, name: str) -> bool | None:
        """None while that is unknown."""
        return self._uses_gpu.get(ticket(suite, name), False if name in UTILITIES else None)

    def ticket_uses_gpu(self, ticket: str) -> bool | None:
        return self._uses_gpu.get(ticket) if ticket else True

    def names_a_tool(self, suite: str, arguments: Sequence[str]) -> bool:
        return any(self.uses_gpu(suite, os.path.basename(word)) for word in arguments)
