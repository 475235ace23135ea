"""What a pool has been taught about its suites' programs."""

from __future__ import annotations

import hashlib
import os
import re
from typing import Sequence

from ..wire import Message
from .utilities import UTILITIES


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
        words = re.split(r"""[\s;|&='"]+""", " ".join(arguments))  # One may be a shell's text.
        return any(self.uses_gpu(suite, os.path.basename(word)) for word in words if word)
