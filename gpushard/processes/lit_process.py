"""Starts the user's lit or pytest in a role of `inside_lit` or `inside_pytest`, with a channel."""

import _socket
import contextlib
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpushard.model.settings import LitCommand
from gpushard.processes.channels import LineReader, LineWriter
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop

_BOOT = str(Path(__file__).parents[1] / "inside_lit" / "boot.py")
_PLUGINS = str(Path(__file__).parents[1] / "inside_pytest" / "plugin")
_SECONDS_TO_LIST = 120


class LitProcess:
    """Starts at once, and waits with its role's work for `begin`."""

    def __init__(
        self,
        loop: Loop,
        family: Family,
        lit: LitCommand,
        role: str,
        environment: Mapping[str, str],
        *,
        stdout: int | None = None,
        stderr: int | None = None,
    ) -> None:
        ours, theirs = (end.detach() for end in _socket.socketpair())
        self._role = role
        self._on_line: Callable[[bytes], None] = lambda _: None
        self._on_exit: Callable[[int], None] = lambda _: None
        start = partial(family.start, on_exit=self._exited, stdout=stdout, stderr=stderr)
        self.writer = LineWriter(loop, os.dup(ours))
        if lit.is_pytest:  # On stdin, which any wrapper around pytest passes on.
            self._child = start(*_with_plugin(lit, environment), stdin=theirs)
        else:
            command = [*lit.interpreter, _BOOT, role, str(theirs)]
            self._child = start(command, environment, channel=theirs, linger=True)
            self.writer.send({"argv": lit.argv})
            self.writer.flush()
        self._child.is_replaceable = True
        self.pid = self._child.pid
        self._reader = LineReader(
            loop, ours, lambda line: self._on_line(line), on_end=self._child.end
        )

    @property
    def has_exited(self) -> bool:
        return self._child.status is not None

    def begin(
        self,
        setup: Mapping[str, object],
        on_line: Callable[[bytes], None],
        on_exit: Callable[[int], None],
    ) -> None:
        """`on_exit` comes after the last `on_line`, and neither comes after `close`."""
        self._on_line, self._on_exit = on_line, on_exit
        self.writer.send({"role": self._role, **setup})
        self.writer.flush()

    def runs_tests_in(self, pid: int, *, has_workers: bool) -> None:
        """From now on, a stopped process below that one, or below its workers, is left alone."""
        self._child.last, self._child.has_workers = pid, has_workers

    def close(self, *, kill: bool) -> None:
        """Without `kill`, the end of the channel asks it to leave."""
        self._child.on_exit = None
        self._reader.close()
        self.writer.close()
        if kill:
            self._child.end()

    def _exited(self, status: int) -> None:
        self._reader.drain()
        self.close(kill=False)
        self._on_exit(status)


class PoolProcess(NamedTuple):
    """With our ends of its output, which nothing reads until it has a card."""

    process: LitProcess
    stdout: int
    stderr: int


def start_pool(
    loop: Loop, family: Family, lit: LitCommand, environment: Mapping[str, str]
) -> PoolProcess:
    (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
    streams = {"stdout": their_stdout, "stderr": their_stderr}
    return PoolProcess(
        LitProcess(loop, family, lit, "pool", environment, **streams), stdout, stderr
    )


def pytest_options(pytest: LitCommand) -> list[str]:
    """The names that it takes. If it cannot say, the run will show why."""
    import json
    import socket
    import subprocess

    ours, theirs = socket.socketpair()
    command, environment = _with_plugin(pytest, os.environ)
    silent = subprocess.DEVNULL
    with ours, theirs, contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
        ours.sendall(b'{"role": "options"}\n')
        subprocess.run(
            command,
            env=environment,
            stdin=theirs.fileno(),
            stdout=silent,
            stderr=silent,
            timeout=_SECONDS_TO_LIST,
        )
        return list(json.loads(ours.recv(1 << 20, socket.MSG_DONTWAIT))["options"])
    return []


def _with_plugin(
    pytest: LitCommand, environment: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    path = os.pathsep.join(filter(None, [_PLUGINS, environment.get("PYTHONPATH")]))
    command = [*pytest.interpreter, pytest.script, "-p", "gpushard_plugin", *pytest.arguments]
    return command, {**environment, "PYTHONPATH": path}
