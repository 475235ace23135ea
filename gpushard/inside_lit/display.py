"""A reporter's end of its channel: what it prints goes to the supervisor as messages."""

from __future__ import annotations

import io
import sys

from .wire import Message, Wire


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, number: int, texts: list[tuple[int, str]]) -> None:
        self._number = number
        self._texts = texts

    def write(self, text: str) -> int:
        if self._texts and self._texts[-1][0] == self._number and len(self._texts[-1][1]) < 4096:
            self._texts[-1] = (self._number, self._texts[-1][1] + text)
        else:
            self._texts.append((self._number, text))
        return len(text)


class Display:
    def __init__(self, channel: Wire) -> None:
        self._channel = channel
        self.send = channel.send
        self._texts: list[tuple[int, str]] = []
        self._handled = 0
        self._quiet_from: int | None = None

    def take_over_streams(self) -> None:
        sys.stdout, sys.stderr = _Stream(1, self._texts), _Stream(2, self._texts)

    def drop_texts(self) -> None:
        del self._texts[:]

    def send_texts(self, message: Message) -> None:
        self._channel.send({**message, "texts": self._texts})
        self.drop_texts()

    def exit(self, status: int, error: str = "") -> None:
        self.send_texts({"type": "Exited", "status": status, "error": error})

    def receive(self) -> Message:
        """Drops what was printed for a quiet message, and sends the rest once no more waits."""
        if self._quiet_from is not None:
            del self._texts[self._quiet_from :]
        if self._handled and not self._channel.lines:
            self.send_texts({"type": "Shown", "handled": self._handled})
        message = self._channel.receive()
        self._handled += 1
        self._quiet_from = None
        if message.get("quiet"):
            self._texts.append((0, ""))  # So that no quiet text is joined to an earlier one.
            self._quiet_from = len(self._texts) - 1
        return message
