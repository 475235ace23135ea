"""The built-in health probe: has each GPU that it sees fill some memory, and reads that back.

Arguments are KEY=VALUE:
  api=hip|cuda    which runtime to use
  gpus=N          how many GPUs the environment should show
  open=FILE       a device file that must open; repeatable
  address=PCI     where the driver says that one of those GPUs is; repeatable
  libraries=DIR   where to look for the runtime; repeatable; empty means the loader's path
"""

import ctypes
import os
import sys

HEALTHY, UNHEALTHY, ONLY_OPENED, FULL, NO_QUEUE = 0, 1, 3, 4, 5

_WORDS = 1 << 18
_OUT_OF_MEMORY = 2  # In both runtimes. HIP also gives it for a queue that it cannot make.
_HELD_BY_ANOTHER = 46  # CUDA, where a GPU takes one process at a time.
_AMPLE_BYTES = 512 << 20
"""A context and its queues take far more memory than we ask for."""
_LIBRARIES = {
    "hip": ["libamdhip64.so", *(f"libamdhip64.so.{major}" for major in range(9, 4, -1))],
    "cuda": ["libcuda.so.1"],
}


class NotPassed(Exception):
    """Ends the probe with any status but HEALTHY."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Runtime:
    """A loaded library. Arguments are ctypes values, or pointers would be cut to 32 bits."""

    memory_info: str

    def __init__(self, path: str) -> None:
        self.was_ever_full = False
        self.path = path
        self.library = ctypes.CDLL(path)

    def call(self, name: str, *arguments: object) -> None:
        try:
            code = self.library[name](*arguments)
        except AttributeError:
            raise NotPassed(ONLY_OPENED, f"{self.path} has no {name}") from None
        if not code:
            return
        reason = f"{name} failed with {self.error_name(code)} ({code})"
        if code != _OUT_OF_MEMORY:
            raise NotPassed(NO_QUEUE if code == _HELD_BY_ANOTHER else UNHEALTHY, reason)
        if self.was_ever_full or self.is_full():
            raise NotPassed(FULL, f"{reason}: the GPU is full")
        raise NotPassed(NO_QUEUE, f"{reason}, though the GPU has memory free: no queue can be made")

    def is_full(self) -> bool:
        """True if the runtime cannot say, as when CUDA had no room for a context."""
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if hasattr(self.library, self.memory_info):
            self.library[self.memory_info](ctypes.byref(free), ctypes.byref(total))
        return free.value <= min(_AMPLE_BYTES, total.value // 4)

    def pci_address(self, function: str, device: object) -> str:
        address = ctypes.create_string_buffer(32)
        if hasattr(self.library, function):
            self.library[function](address, len(address), device)
        return address.value.decode(errors="replace") or "an unknown address"

    def error_name(self, code: int) -> str:
        raise NotImplementedError

    def count(self) -> int:
        raise NotImplementedError

    def address(self, ordinal: int) -> str:
        raise NotImplementedError

    def fill_and_read(self, ordinal: int, word: int, host: object) -> str:
        """Returns the PCI address of the GPU that did it."""
        raise NotImplementedError


class Hip(Runtime):
    memory_info = "hipMemGetInfo"

    def address(self, ordinal: int) -> str:
        return self.pci_address("hipDeviceGetPCIBusId", ordinal)

    def error_name(self, code: int) -> str:
        self.library.hipGetErrorName.restype = ctypes.c_char_p
        return (self.library.hipGetErrorName(code) or b"an error").decode(errors="replace")

    def count(self) -> int:
        count = ctypes.c_int()
        self.call("hipGetDeviceCount", ctypes.byref(count))
        return count.value

    def fill_and_read(self, ordinal: int, word: int, host: object) -> str:
        memory, size, device_to_host = ctypes.c_void_p(), ctypes.c_size_t(4 * _WORDS), 2
        self.call("hipSetDevice", ordinal)
        self.was_ever_full = self.is_full()  # Whoever fills it may be gone when we ask again.
        self.call("hipMalloc", ctypes.byref(memory), size)
        # This runs a kernel that is built into the runtime, so we need no code object.
        self.call("hipMemsetD32", memory, ctypes.c_uint32(word), ctypes.c_size_t(_WORDS))
        self.call("hipDeviceSynchronize")
        self.call("hipMemcpy", host, memory, size, device_to_host)
        self.call("hipFree", memory)
        return self.address(ordinal)


class Cuda(Runtime):
    memory_info = "cuMemGetInfo_v2"

    def address(self, ordinal: int) -> str:
        return self.pci_address("cuDeviceGetPCIBusId", self._device(ordinal))

    def _device(self, ordinal: int) -> ctypes.c_int:
        device = ctypes.c_int()
        self.call("cuDeviceGet", ctypes.byref(device), ordinal)
        return device

    def error_name(self, code: int) -> str:
        name = ctypes.c_char_p()
        self.library.cuGetErrorName(code, ctypes.byref(name))
        return (name.value or b"an error").decode(errors="replace")

    def count(self) -> int:
        count = ctypes.c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGetCount", ctypes.byref(count))
        return count.value

    def fill_and_read(self, ordinal: int, word: int, host: object) -> str:
        device, context = self._device(ordinal), ctypes.c_void_p()
        memory, size = ctypes.c_uint64(), ctypes.c_size_t(4 * _WORDS)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.was_ever_full = self.is_full()
        self.call("cuMemAlloc_v2", ctypes.byref(memory), size)
        self.call("cuMemsetD32_v2", memory, ctypes.c_uint32(word), ctypes.c_size_t(_WORDS))
        self.call("cuCtxSynchronize")
        self.call("cuMemcpyDtoH_v2", host, memory, size)
        self.call("cuMemFree_v2", memory)
        return self.address(ordinal)


def open_devices(paths: list[str]) -> None:
    for path in paths:
        try:
            os.close(os.open(path, os.O_RDWR))
        except OSError as error:
            raise NotPassed(UNHEALTHY, f"cannot open {path}: {error.strerror}") from None


def load_runtime(api: str, directories: list[str]) -> Runtime:
    reason = f"no {_LIBRARIES[api][0]} was found"
    for path in (os.path.join(folder, name) for folder in directories for name in _LIBRARIES[api]):
        try:
            return Hip(path) if api == "hip" else Cuda(path)
        except OSError as error:
            if os.path.isabs(path) and os.path.exists(path):
                reason = f"{path} does not load: {error}"
    raise NotPassed(ONLY_OPENED, reason)


def card_at(address: str) -> tuple[int, ...] | None:
    """Domain, bus and device, or None if unknown. The function digit may be a partition's."""
    try:
        return tuple(int(part, 16) for part in address.partition(".")[0].split(":"))
    except ValueError:
        return None


def check_pin(used: str, pinned: list[str]) -> None:
    card, cards = card_at(used), [card_at(address) for address in pinned]
    # The driver gives zeros for a GPU whose place it does not know.
    if card and cards and all(other and any(other) for other in cards) and card not in cards:
        wanted = " or ".join(dict.fromkeys(pinned))
        raise NotPassed(UNHEALTHY, f"the runtime used {used}, not {wanted}: the pin goes astray")


def try_gpus(runtime: Runtime, expected: int, pinned: list[str]) -> None:
    if (count := runtime.count()) < expected:
        raise NotPassed(UNHEALTHY, f"the runtime shows {count} GPUs, not {expected}")
    for ordinal in range(expected):
        check_pin(runtime.address(ordinal), pinned)  # First: the card may be somebody else's.
        # Random, so that what an earlier probe left in the memory cannot pass.
        word = int.from_bytes(os.urandom(4), sys.byteorder) | 1
        host = ctypes.create_string_buffer(4 * _WORDS)
        address = runtime.fill_and_read(ordinal, word, host)
        if host.raw != word.to_bytes(4, sys.byteorder) * _WORDS:
            raise NotPassed(
                UNHEALTHY, f"the GPU at {address} gave back other data than was written"
            )
        print(f"healthy: the GPU at {address}, through {runtime.path}", flush=True)


def main(arguments: list[str]) -> int:
    def values(key: str) -> list[str]:
        return [item.partition("=")[2] for item in arguments if item.startswith(f"{key}=")]

    try:
        if not arguments:
            raise NotPassed(ONLY_OPENED, "the run has no GPU")
        open_devices(values("open"))
        runtime = load_runtime(values("api")[0], values("libraries"))
        try_gpus(runtime, int(values("gpus")[0]), values("address"))
    except NotPassed as verdict:
        label = "unhealthy" if verdict.status == UNHEALTHY else "not tried"
        print(f"{label}: {verdict}", flush=True)
        return verdict.status
    return HEALTHY


if __name__ == "__main__":
    # The runtime's exit handlers can hang on a sick GPU, and the verdict is already in.
    os._exit(main(sys.argv[1:]))
