"""A context on an amdgpu render node, which learns of its card's resets. It needs no root."""

import fcntl
import os
import struct

_CONTEXT_IOCTL = 0xC0106442  # DRM_IOCTL_AMDGPU_CTX
_CREATE, _QUERY = 1, 4


class AmdgpuContext:
    """Raises OSError where the card or the kernel does not answer."""

    def __init__(self, render_node: str) -> None:
        self._descriptor = os.open(render_node, os.O_RDWR)
        try:
            self._id = struct.unpack_from("I", self._ask(_CREATE, 0))[0]
        except OSError:
            self.close()
            raise

    def flags(self) -> int:
        return int(struct.unpack_from("Q", self._ask(_QUERY, self._id))[0])

    def close(self) -> None:
        os.close(self._descriptor)

    def _ask(self, operation: int, context: int) -> bytes:
        request = struct.pack("4I", operation, 0, context, 0)
        return fcntl.ioctl(self._descriptor, _CONTEXT_IOCTL, request)


open_context = AmdgpuContext
