"""The `Driver` for NVIDIA: lists GPUs through NVML, pins by UUID, and says how to probe them."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import msgspec

from gpushard.devices.child import ask, script_with_packages
from gpushard.devices.inventory import ClosedGpu, Inventory, OpenGpu
from gpushard.devices.nvidia.masks import cuda_visible
from gpushard.model.gpus import PinMode

LIST_TIMEOUT_S = 45.0  # Without persistence mode, NVML takes seconds to wake each card.

_CONTROL = "dev/nvidiactl"
_MASK = "CUDA_VISIBLE_DEVICES"
_INSTALL_NOTE = (
    "this machine has NVIDIA GPUs, but using them needs gpushard's `nvidia` extra: "
    "pip install nvidia-ml-py"
)
_ORDER_NOTE = (
    f"warning: the numbers in {_MASK} were read in PCI order, and CUDA may order these unlike "
    "GPUs otherwise; name them by UUID, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
)
_EXCLUSIVE_NOTE = (
    "exclusive mode limits GPU {} to one job, whatever the job options say; "
    "for more, run `nvidia-smi -c DEFAULT` as root"
)


class _Line(msgspec.Struct):
    """Of `scripts/nvml_query.py`: the first is about the driver, each other about a GPU."""

    error: str | None = None
    version: str | None = None
    count: int = 0
    uuid: str = ""
    arch: str = ""
    pci_address: str = ""
    name: str | None = None
    minor: int | None = None
    memory_bytes: int | None = None
    exclusive: bool = False


def has_nvidia_device_files(root: Path) -> bool:
    return (root / _CONTROL).exists()


class NvidiaDriver:
    def __init__(
        self, root: Path, environ: Mapping[str, str], timeout_s: float = LIST_TIMEOUT_S
    ) -> None:
        self._root = root
        self._environ = environ
        # The loader's path belongs to the root `/` alone.
        self._libraries = "" if root == Path("/") else str(root / "usr/lib")
        self.device_files = (
            str(root / "dev/nvidia"),
            str(root / "dev/dxg"),
        )  # The second is WSL's.
        self.runtime_version: str | None = None
        self.inventory = self._list(timeout_s)

    def renumbered(self) -> "NvidiaDriver":
        return self  # Pins name a card by its UUID.

    def pin(self, gpus: Sequence[OpenGpu], mode: PinMode) -> dict[str, str | None]:
        # HIP's variable would take the place of CUDA's in a program that knows both.
        return {_MASK: ",".join(gpu.id for gpu in gpus), "HIP_VISIBLE_DEVICES": None}

    def probe_arguments(self, gpus: Sequence[OpenGpu]) -> list[str]:
        files = [self._root / _CONTROL, *(gpu.device_file for gpu in gpus if gpu.device_file)]
        return [
            "api=cuda",
            f"gpus={len(gpus)}",
            *(f"open={file}" for file in files if has_nvidia_device_files(self._root)),
            *(f"address={gpu.pci_address}" for gpu in gpus),
            f"libraries={self._libraries}",
        ]

    def busy_processes(self) -> dict[int, list[int]]:
        return {}

    def reset_witness_command(self) -> None:
        return None

    def telemetry_command(self, gpus: Sequence[OpenGpu]) -> list[str]:
        return self._query(*(f"{gpu.index}={gpu.id}" for gpu in gpus))

    def _query(self, *arguments: str) -> list[str]:
        library = str(Path(self._libraries, "libnvidia-ml.so.1"))
        return script_with_packages("nvml_query.py", library, *arguments)

    def _list(self, timeout_s: float) -> Inventory:
        # Under WSL, and until the driver is first used, there are GPUs but no device files.
        expected = has_nvidia_device_files(self._root)
        if not expected and self._libraries:
            return Inventory()
        if find_spec("pynvml") is None:
            return Inventory(notes=(_INSTALL_NOTE,) if expected else ())
        answer = ask(self._query("list"), timeout_s, self._environ)
        lines = [msgspec.json.decode(line, type=_Line) for line in answer.lines if line[:1] == "{"]
        if lines and not lines[0].error and len(lines) > lines[0].count:
            self.runtime_version = f"NVIDIA driver {lines[0].version}"
            return self._inventory(lines[1:])
        if not (expected or answer.timed_out):
            return Inventory()
        silence = f"no answer within {timeout_s:g} s" if answer.timed_out else "it crashed"
        cause = (lines and lines[0].error) or silence
        return Inventory(problem=f"NVML cannot list the NVIDIA GPUs ({cause}); see `nvidia-smi`")

    def _inventory(self, lines: Sequence[_Line]) -> Inventory:
        opened = [line for line in lines if not line.error]
        mask = self._environ.get(_MASK)
        visible = cuda_visible(mask, [line.uuid for line in opened])
        gpus = tuple(
            OpenGpu(
                index=index,
                id=line.uuid,
                arch=line.arch,
                pci_address=line.pci_address,
                device_file=None
                if line.minor is None
                else f"{self._root / 'dev'}/nvidia{line.minor}",
                name=line.name,
                memory_bytes=line.memory_bytes,
                exclusive=line.exclusive,
                masked_by=None if index in visible else f"{_MASK}={mask or repr('')}",
            )
            for index, line in enumerate(opened)
        )
        closed = (ClosedGpu(f"NVML device {n}", x.error) for n, x in enumerate(lines) if x.error)
        notes: tuple[str, ...] = (_ORDER_NOTE,) if self._order_is_in_doubt(gpus) else ()
        if exclusive := [str(index) for index in visible if gpus[index].exclusive]:
            notes += (_EXCLUSIVE_NOTE.format(", ".join(exclusive)),)
        return Inventory(gpus=gpus, visible=tuple(visible), closed=tuple(closed), notes=notes)

    def _order_is_in_doubt(self, gpus: Sequence[OpenGpu]) -> bool:
        """CUDA counts the fastest first, which is PCI order only among cards of one model."""
        return (
            self._environ.get(_MASK, "").strip()[:1].isdecimal()
            and self._environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
            and len({gpu.name for gpu in gpus}) > 1
        )
