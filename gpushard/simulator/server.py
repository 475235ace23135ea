"""Connects processes to the driver, through a socket and one thread of the node's owner.

The thread is outside every test's process tree, so killing a test cannot leave a reset
unfinished; and a closed connection tells it the moment at which a process was killed.
"""

import marshal
import os
import selectors
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from gpushard.simulator.driver import Process, SimulatedDriver
from gpushard.simulator.replies import Reply


class Server:
    def __init__(self, root: Path, driver: SimulatedDriver) -> None:
        self.changed = threading.Condition()
        """Guards the driver, and is notified whenever its state may have changed."""
        self._driver = driver
        self._listener = _listen(root)
        self._alarm, self._alarm_button = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(self._alarm, selectors.EVENT_READ)
        self._attached: dict[socket.socket, Process] = {}
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, name="simulated-node", daemon=True)
        self._thread.start()

    @contextmanager
    def changing(self) -> Iterator[SimulatedDriver]:
        """Lends the driver to another thread. A change has taken effect when the block ends."""
        with self.changed:
            yield self._driver
            self._driver.advance()
            self._alarm_button.send(b"!")

    def stop(self) -> None:
        """Programs that still wait for the driver then exit with an error."""
        with self.changing():
            self._stopping = True
        self._thread.join()
        self._alarm.close()
        self._alarm_button.close()

    def _serve(self) -> None:
        timeout = None
        try:
            while not self._stopping:
                ready = [key.fileobj for key, _ in self._selector.select(timeout)]
                with self.changed:
                    # Deaths first: whoever takes a killed process's place never ran beside it.
                    for channel in sorted(ready, key=lambda one: one not in self._attached):
                        assert isinstance(channel, socket.socket)
                        self._read(channel)
                    timeout = self._driver.advance()
                    self.changed.notify_all()
        finally:
            self._selector.unregister(self._alarm)
            for key in self._selector.get_map().values():
                assert isinstance(key.fileobj, socket.socket)
                key.fileobj.close()
            self._selector.close()

    def _read(self, channel: socket.socket) -> None:
        if channel is self._listener:
            self._selector.register(channel.accept()[0], selectors.EVENT_READ)
        elif channel is self._alarm:
            channel.recv(4096)
        elif message := _receive(channel):
            kind, pid, arguments, raw, cwd, has_kfd = marshal.loads(message)
            variables = {os.fsdecode(name): os.fsdecode(value) for name, value in raw.items()}
            process = Process(
                kind, pid, arguments, variables, cwd, has_kfd, partial(_send, channel)
            )
            self._attached[channel] = process
            self._driver.attach(process)
        else:
            if channel in self._attached:
                self._driver.detach(self._attached.pop(channel))
            self._selector.unregister(channel)
            channel.close()


def _listen(root: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    (root / "driver").unlink(missing_ok=True)
    # A socket's address holds only 108 bytes, and the root's path can be longer.
    directory = os.open(root, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{directory}/driver")
    finally:
        os.close(directory)
    listener.listen(socket.SOMAXCONN)
    return listener


def _receive(channel: socket.socket) -> bytes:
    try:
        return channel.recv(1 << 16)
    except ConnectionError:
        return b""


def _send(channel: socket.socket, reply: Reply) -> None:
    with suppress(ConnectionError):
        channel.send(marshal.dumps(tuple(reply), 2), socket.MSG_NOSIGNAL)
