"""The fake GPU program: asks the node's driver for a GPU, then ends as the driver tells it to.

It runs once a test, so it imports only what is built in or compiled. `SimulatedNode.install`
adds the `#!` line and the call of `main`.
"""

import _socket
import marshal
import posix
import sys
import time

START_UP_SECONDS = 0.04
"""A real runtime has the device open for longer than this before it runs anything."""


def _start_up(root: str) -> bool:
    try:
        posix.open(f"{root}/dev/kfd", posix.O_RDWR)
    except OSError:
        return False
    if "--probe" not in sys.argv:
        time.sleep(START_UP_SECONDS)
    return True


def main(root: str) -> None:
    # Like mlir-runner, it has all of its input before it touches the GPU.
    piped = sys.stdin.buffer.read() if "--stdin" in sys.argv else b""
    has_kfd = _start_up(root)
    try:
        driver = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        # A socket's address holds only 108 bytes, and the root's path can be longer.
        driver.connect(f"/proc/self/fd/{posix.open(root, posix.O_PATH)}/driver")
        variables = {k: v for k, v in posix.environ.items() if b"GPU" in k or b"VISIBLE" in k}
        request = ("program", posix.getpid(), sys.argv[1:], variables, posix.getcwd(), has_kfd)
        driver.send(marshal.dumps(request, 2))
        status, stdout, stderr = marshal.loads(driver.recv(65536))
    except (OSError, EOFError):
        sys.exit(f"the simulated node at {root} is not running")
    sys.stdout.buffer.write(piped if stdout is None else stdout.encode())
    sys.stdout.flush()
    posix.write(2, stderr.encode())
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        posix.abort()
    posix._exit(status)
