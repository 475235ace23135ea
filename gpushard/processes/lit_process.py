"""Starts the user's lit or pytest in a role of `inside_lit` or `inside_pytest`, with a channel."""

import contextlib
import json
import os
import socket
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from gpushard.model.settings import LitCommand
from gpushard.processes.channels import LineReader, LineWriter
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop

_BOOT = str(Path(__file__).parents[1] / "inside_lit" / "boot.py")
_PLUGINS = str(Path(__file__).parents[1] / "inside_pytest" / "plugin")
_SECONDS_TO_LIST = 120


class LitProcess:
    def __init__(
        self,
        loop: Loop,
        family: Family,
        lit: LitCommand,
        role: str,
        setup: Mapping[str, object],
        environment: Mapping[str, str],
        *,
        on_line: Callable[[bytes], None],
        on_exit: Callable[[int], None],
        stdout: int | None = None,
        stderr: int | None = None,
    ) -> None:
        """`on_exit` comes after the last `on_line`, and neither comes after `close`."""
        ours, theirs = (end.detach() for end in socket.socketpair())
        self._on_exit = on_exit
        start = partial(family.start, on_exit=self._exited, stdout=stdout, stderr=stderr)
        if lit.is_pytest:  # On stdin, which any wrapper around pytest passes on.
            self._child = start(*_with_plugin(lit, environment), stdin=theirs)
        else:
            command = [*lit.interpreter, _BOOT, role, str(theirs)]
            self._child = start(command, environment, channel=theirs, linger=True)
        self.pid = self._child.pid
        self.writer = LineWriter(loop, os.dup(ours))
        self._reader = LineReader(loop, ours, on_line, on_end=self._child.end)
        self.writer.send({"argv": lit.argv, "role": role, **setup})
        self.writer.flush()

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


def pytest_options(pytest: LitCommand) -> list[str]:
    """The names that it takes. If it cannot say, the run will show why."""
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
