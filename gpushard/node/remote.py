"""A machine behind a launcher's stdin and stdout, as the supervisor sees it.

Only the agent's own words are trusted: `srun` exits 0 after its node has died. A node is reported
lost only once its tests must have ended, since they may run next in the same build tree.
"""

import os
import shlex
import time
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from gpushard.model import events
from gpushard.model.commands import Command
from gpushard.model.errors import InputError
from gpushard.node import protocol
from gpushard.node.frames import Side
from gpushard.node.interface import Emit
from gpushard.node.link import Link
from gpushard.processes.channels import LineReader
from gpushard.processes.clock import clock
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop
from gpushard.store.cards import CardOutcome

_LAST_WORDS_BYTES = 600
_SECONDS_FOR_LAST_WORDS = 1.0
_SECONDS_TO_STOP = 3.5
_SECONDS_TO_LEAVE = 1.5
# Jenkins signals children first, and a run that is being aborted has had no incident.
_SECONDS_FOR_OUR_OWN_SIGNAL = 2.0
# Of a time in which we were paused ourselves, no more than this is held against a node.
_LONGEST_BEAT_SECONDS = 2.0

_decoder = msgspec.json.Decoder(protocol.FromAgent)


class RemoteNode:
    def __init__(
        self,
        launcher: Sequence[str],
        program: str,
        environment: Mapping[str, str],
        start: protocol.StartAgent,
        seconds_to_start: float,
        loop: Loop,
        family: Family,
        emit: Emit,
    ) -> None:
        """`program` is the path of gpushard, and `environment` is the launcher's."""
        self._number = start.setup.node
        self._name = f"node {self._number} (`{shlex.join(launcher)}`)"
        self._program = program
        self._seconds_to_start = seconds_to_start
        self._loop = loop
        self._emit = emit
        self._is_ready = False
        self._is_heard = True
        """Its events are passed on."""
        self._is_connected = True
        self._cards: list[CardOutcome] = []
        self._warnings: list[str] = []
        self._last_words = b""
        self._goodbye_by = 0.0
        self._silence = 0.0
        self._answered = float("-inf")
        self._beat_at = time.monotonic()
        their_stdin, stdin = os.pipe()
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        self._link = Link(loop, Side.SUPERVISOR, stdout, stdin, self._on_news, self._keep_words)
        self._stderr = LineReader(loop, stderr, self._keep_words, line_limit=0)
        self._launcher = family.start(
            [*launcher, program, "agent"],
            environment,
            on_exit=lambda _: self._link.beat(),
            stdin=their_stdin,
            stdout=their_stdout,
            stderr=their_stderr,
            grace=True,  # To pass on the end of its stdin, by which the agent learns of our death.
        )
        self._launcher.last = self._launcher.pid  # An agent below it looks after its own.
        self._link.send(start)
        self._link.beat_while_busy()
        loop.call_later(protocol.BEAT_SECONDS, self._beat)

    def send(self, command: Command) -> None:
        self._link.send(command)

    def flush(self) -> None:
        self._link.flush()

    def close(self) -> None:
        self._is_heard = False
        self._goodbye_by = time.monotonic() + _SECONDS_TO_STOP
        if self._link.conversation.peer is None:
            self._disconnect(kill=True)
        self._link.send(protocol.StopAgent())
        self._link.flush()

    def remember(self, cards: Sequence[CardOutcome]) -> None:
        """They go on the node's own record when it leaves."""
        self._cards = list(cards)

    def leave(self) -> None:
        """After `close`. The loop must then run while the node `is_awaited`."""
        self._goodbye_by = max(self._goodbye_by, time.monotonic() + _SECONDS_TO_LEAVE)
        self._link.send(protocol.Leave(self._cards))
        self._link.flush()

    @property
    def is_awaited(self) -> bool:
        return self._is_connected and time.monotonic() < self._goodbye_by

    def last_warnings(self) -> list[str]:
        """Waits no longer for the goodbye."""
        if self._is_connected and self._is_ready:
            self._warnings.append("it did not say goodbye; its agent ends what is left there")
        self._disconnect(kill=self._is_connected)
        if any(card.incidents or card.quarantined for card in self._cards):
            self._warnings.append(
                "what befell its GPUs is in this run's reports, not on its record"
            )
        return [f"{self._name}: {text}" for text in self._warnings]

    def _on_news(self) -> None:
        if self._link.conversation.peer not in (None, protocol.IDENTITY):
            self._refuse(
                f"{self._program} is {self._link.conversation.peer} there and "
                f"{protocol.IDENTITY} here; install the same version on every machine"
            )
        for line in self._link.take():
            if self._is_connected:
                self._receive(line)
        if self._is_connected and self._link.has_ended:
            if self._is_ready:
                self._lose("its connection ended without a goodbye", protocol.HANDOVER_SECONDS)
            else:
                self._lose("its agent did not start", _SECONDS_FOR_LAST_WORDS)

    def _receive(self, line: bytearray) -> None:
        try:
            message = _decoder.decode(line)
        except msgspec.DecodeError as error:
            self._lose(f"its gpushard is not the same as ours: {error}", protocol.HANDOVER_SECONDS)
            return
        match message:
            case protocol.Goodbye():
                self._warnings += message.warnings
                self._cards = self._cards if message.cause else []
                self._lose(message.cause, _SECONDS_FOR_OUR_OWN_SIGNAL)
            case protocol.HoldClock():
                clock.hold(self, message.is_held)
            case events.NodeReady():
                self._is_ready, self._silence = True, 0.0
                self._name = f"node {self._number} ({message.host})"
                notes = [f"{self._name}: {note}" for note in message.notes]
                self._pass_on(replace(message, notes=notes))
            case events.NodeRefused():
                self._pass_on(replace(message, cause=f"{self._name}: {message.cause}"))
            case events.NodeWaiting():
                self._silence = 0.0
                self._pass_on(replace(message, text=f"{self._name}: {message.text}"))
            case events.NodeWarned():
                self._pass_on(replace(message, text=f"{self._name}: {message.text}"))
            case _:
                self._pass_on(message)

    def _pass_on(self, event: events.NodeEvent) -> None:
        if self._is_heard:
            self._emit(event)

    def _beat(self) -> None:
        self._link.beat()
        if not self._is_connected:
            return
        now, answered = time.monotonic(), self._link.conversation.answered
        if self._is_ready and answered > self._answered:
            self._silence = 0.0
        else:
            self._silence += min(now - self._beat_at, _LONGEST_BEAT_SECONDS)
        self._beat_at, self._answered = now, answered
        limit = protocol.SILENCE_SECONDS if self._is_ready else self._seconds_to_start
        if self._silence < limit:
            self._loop.call_later(protocol.BEAT_SECONDS, self._beat)
        elif self._is_ready:
            self._lose(f"it has not answered for {limit:g} s", _SECONDS_FOR_LAST_WORDS)
        else:
            self._lose(f"its agent did not answer in {limit:g} s (see --stall-timeout)", 0)

    def _refuse(self, cause: str) -> None:
        if self._is_connected:
            self._disconnect(kill=True)
            refusal = events.NodeRefused(
                self._number, f"{self._name}: {cause}", InputError.exit_code
            )
            self._pass_on(refusal)

    def _lose(self, cause: str, after_seconds: float) -> None:
        """Until then the launcher can pass on the end of stdin, which a killed srun does not."""

        def report() -> None:
            self._stderr.drain()
            self._launcher.end()
            explanation = self._explain(cause)
            if self._is_ready:  # An incident's own lines quote no evidence.
                self._pass_on(events.NodeWarned(self._number, explanation))
            self._pass_on(events.NodeLost(self._number, explanation))

        self._disconnect(kill=False)
        self._loop.call_later(after_seconds, report)

    def _disconnect(self, *, kill: bool) -> None:
        """Without `kill`, the end of its stdin asks the agent to leave."""
        self._is_connected = False
        clock.hold(self, False)
        self._link.close()
        if kill:
            self._launcher.end()

    def _keep_words(self, text: bytes) -> None:
        self._last_words = (self._last_words + text + b"\n")[-_LAST_WORDS_BYTES:]

    def _explain(self, cause: str) -> str:
        words = " ".join(self._last_words.decode(errors="replace").split())
        text = f"{self._name}: {cause}" + f"; the launcher's last words: {words!r}" * bool(words)
        if self._link.conversation.peer is not None:
            return text
        return (
            f"{text}. A launcher must run `{self._program} agent` on the node, at that very "
            "path, and pass stdin on. It has no terminal, so it cannot ask for a password"
        )
