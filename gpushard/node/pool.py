"""One GPU's pool, as the node sees it: turns what it sends and prints into events."""

import signal
from collections.abc import Mapping
from functools import partial

import msgspec

from gpushard.devices.faults import NO_DEVICE_WORDS, RESET_WORDS
from gpushard.devices.interface import Devices
from gpushard.model import events
from gpushard.model.commands import Command, StartPool
from gpushard.model.settings import NodeSetup
from gpushard.model.suite import Manifest
from gpushard.node.interface import Emit
from gpushard.processes.channels import LineReader, Transcript
from gpushard.processes.lit_process import PoolProcess
from gpushard.processes.loop import Loop

_LINE_LIMIT = 1 << 16


class Loaded(msgspec.Struct, tag=True):
    pid: int
    digest: str
    warnings: list[str]


class Described(msgspec.Struct, tag=True):
    manifest: Manifest


class Printed(msgspec.Struct, tag=True):
    """A line of an attempt's output that holds a fault marker."""

    attempt: int
    line: str


_decoder = msgspec.json.Decoder(
    Loaded
    | Described
    | Printed
    | events.GpuOpened
    | events.ProgramsWatched
    | events.SlotWanted
    | events.SlotReleased
    | events.AttemptEnded
    | events.AttemptLost
)


def with_changes(base: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**base, **changes}.items() if value is not None}


class Pool:
    def __init__(
        self,
        order: StartPool,
        pin: dict[str, str | None],
        setup: NodeSetup,
        devices: Devices,
        loop: Loop,
        started: PoolProcess,
        scratch: str,
        emit: Emit,
    ) -> None:
        self._gpu = order.gpu
        self._devices = devices
        self._loop = loop
        self._emit = emit
        self._is_loaded = False
        self._is_closed = False
        self._will_relay = False
        self._stdout, self._stderr = Transcript(), Transcript()
        self._process, stdout, stderr = started
        self._streams = [
            LineReader(loop, pipe, partial(self._printed, transcript), line_limit=_LINE_LIMIT)
            for pipe, transcript in ((stdout, self._stdout), (stderr, self._stderr))
        ]
        self._process.begin(
            {
                "environment": pin,
                "fault_markers": list(devices.fault_markers) if devices.selected else [],
                "reset_words": RESET_WORDS,
                "no_device_words": NO_DEVICE_WORDS,
                "device_files": list(devices.device_files),
                "gpu_tools": setup.gpu_tools,
                "scratch": scratch,
                "shard_cores": setup.shard_cores,
                "test_paths_must_exist": bool(setup.lit.test_paths),
            },
            self._received,
            self._exited,
        )

    def send(self, command: Command) -> None:
        self._process.writer.send(command)

    def flush(self) -> None:
        self._process.writer.flush()

    def close(self, *, kill: bool) -> None:
        self._is_closed = True
        # A pool that is still loading its configs does not listen.
        self._process.close(kill=kill or not self._is_loaded)
        for stream in self._streams:
            stream.close()

    def renew(self, *, stays_cold: bool = False) -> None:
        """lit's workers load no GPU runtime, so no fault spoils them."""

    def warm_up(self) -> None:
        """Nor do they take time to start."""

    def kill(self) -> None:
        """Ends it as if somebody else had: unlike `close`, this is reported."""
        if not self._is_closed:
            self.close(kill=True)
            self._exited(-signal.SIGKILL)

    def _received(self, line: bytes) -> None:
        match message := _decoder.decode(line):
            case Printed():
                self._read_fault(message.line, message.attempt)
            case Loaded():
                self._drain_streams()
                self._is_loaded = True
                self._process.runs_tests_in(message.pid, has_workers=True)
                for warning in message.warnings:
                    self._emit(events.NodeWarned(self._gpu.node, warning))
                stdout, stderr = self._stdout.take(), self._stderr.take()
                self._emit(events.PoolLoaded(self._gpu, message.digest, stdout, stderr))
            case Described():
                self._emit(events.ManifestSent(self._gpu, message.manifest))
            case events.AttemptLost():
                self._drain_streams()  # The worker's last words may say why.
                self._emit(message)
            case _:
                self._emit(message)

    def _printed(self, transcript: Transcript, line: bytes) -> None:
        is_fault = self._read_fault(line.decode("utf-8", "replace"), None)
        if not (is_fault and self._is_loaded):
            transcript.add(line)
        if self._is_loaded and not self._will_relay:
            self._will_relay = True
            self._loop.call_later(0, self._relay)

    def _relay(self) -> None:
        self._will_relay = False
        stdout, stderr = self._stdout.take(), self._stderr.take()
        if stdout or stderr:
            self._emit(events.PoolPrinted(self._gpu, stdout, stderr))

    def _read_fault(self, line: str, attempt: int | None) -> bool:
        fault = self._devices.read_fault(line) if self._devices.selected else None
        if fault is not None:
            self._emit(events.FaultSeen(self._gpu, attempt, fault))
        return fault is not None

    def _drain_streams(self) -> None:
        for stream in self._streams:
            stream.drain()

    def _exited(self, status: int) -> None:
        self._drain_streams()
        self.close(kill=False)
        self._emit(events.PoolExited(self._gpu, status, self._stdout.take(), self._stderr.take()))
