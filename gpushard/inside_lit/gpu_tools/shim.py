"""`python -IS shim.py DESK REQUEST PATIENCE FD PATH ARGV...`: waits for a slot, becomes the tool.

The tool inherits the connection to the desk as FD, so the slot goes back however the tool ends.
This runs before every use of a tool, so it imports only what is built in or compiled.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _stat
import posix
import select
import sys


def _wait_for_input(seconds: float) -> None:
    """Not for ever, because a producer may itself be waiting for the tool."""
    poll = select.poll()
    poll.register(0, select.POLLIN)
    if not poll.poll(0) and _stat.S_ISFIFO(posix.fstat(0).st_mode):
        poll.poll(seconds * 1000)


def _take_slot(desk: str, request: str, descriptor: int) -> None:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(desk)
    connection.send(request.encode())
    if not connection.recv(1):
        sys.exit("[gpushard] the test ended before this command had a GPU slot")
    posix.dup2(connection.fileno(), descriptor)


def _environment(tool: str) -> "dict[bytes, bytes]":
    """As it was given to us: Python adds LC_CTYPE to its own, and bash names the command in `_`."""
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    environment = {name: value for name, _, value in entries if name}
    if environment.get(b"_") == _as_bytes(sys.executable):
        environment[b"_"] = _as_bytes(tool)
    return environment


def _as_bytes(path: str) -> bytes:
    return path.encode(sys.getfilesystemencoding(), "surrogateescape")


def _undo_pythons_signals() -> None:
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)


def main(desk: str, request: str, patience: str, descriptor: str, tool: str, *argv: str) -> None:
    _undo_pythons_signals()
    environment = _environment(tool)
    _wait_for_input(float(patience))
    try:
        _take_slot(desk, request, int(descriptor))
        posix.execve(tool, argv, environment)
    except OSError as error:
        sys.stderr.write(f"[gpushard] cannot start {tool}: {error.strerror}\n")
        sys.exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])
