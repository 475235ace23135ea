"""Stands in for the HIP runtime in a lit config: `import simulated_hip; simulated_hip.init()`.

As with ROCr, a thread then waits for GPU resets and aborts the process at one. A forked child
has no such thread, unless the node's resets are set to kill forks too.
"""

import _thread
import marshal
import os
import resource
import socket
import time

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_START_UP_SECONDS = 0.04
_archs: list[str] = []


def init() -> list[str]:
    """Attaches this process, and returns the architecture of each GPU that it sees.

    Raises RuntimeError when no device opens, and blocks while a visible GPU is stuck.
    """
    if not _archs:
        driver = _attach("config", has_kfd=_start_up())
        status, stdout, stderr = marshal.loads(driver.recv(65536))
        if status < 0:
            _abort(stderr)
        if status > 0:
            driver.close()
            raise RuntimeError("hipError_t.hipErrorNoDevice")
        forks, *archs = stdout.split()
        _archs.extend(archs)
        _thread.start_new_thread(_abort_at_reset, (driver,))
        if forks == "forks-die":
            os.register_at_fork(after_in_child=_attach_fork)
    return list(_archs)


def _start_up() -> bool:
    try:
        os.open(f"{_ROOT}/dev/kfd", os.O_RDWR)
    except OSError:
        return False
    time.sleep(_START_UP_SECONDS)
    return True


def _attach(kind: str, *, has_kfd: bool = True) -> socket.socket:
    driver = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # A socket's address holds only 108 bytes, and the root's path can be longer.
    root = os.open(_ROOT, os.O_PATH)
    try:
        driver.connect(f"/proc/self/fd/{root}/driver")
    finally:
        os.close(root)
    variables = {k: v for k, v in os.environb.items() if b"GPU" in k or b"VISIBLE" in k}
    driver.send(marshal.dumps((kind, os.getpid(), [], variables, "/", has_kfd), 2))
    return driver


def _attach_fork() -> None:
    driver = _attach("fork")
    driver.recv(65536)
    _thread.start_new_thread(_abort_at_reset, (driver,))


def _abort_at_reset(driver: socket.socket) -> None:
    if message := driver.recv(65536):
        _abort(marshal.loads(message)[2])


def _abort(stderr: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        os.write(2, stderr.encode())
    finally:
        os.abort()
