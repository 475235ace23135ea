"""Finds a machine's GPUs, whoever made them, and offers them as `Devices`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpushard.devices import faults
from gpushard.devices.child import bare_script
from gpushard.devices.interface import Devices
from gpushard.devices.inventory import Driver, Inventory, OpenGpu
from gpushard.devices.nvidia.driver import NvidiaDriver, has_nvidia_device_files
from gpushard.devices.rocm.driver import RocmDriver, has_rocm_device_files
from gpushard.devices.selection import check_request, select
from gpushard.model.errors import InfrastructureError, InputError
from gpushard.model.gpus import UNPINNED, Fault, FaultClass, GpuRequest

# Each runtime stops reading its list at -1. An empty value is too easily lost on the way.
_HIDE_ALL = {
    "ROCR_VISIBLE_DEVICES": "-1",
    "HIP_VISIBLE_DEVICES": "-1",
    "CUDA_VISIBLE_DEVICES": "-1",
}


def find_devices(
    request: GpuRequest,
    environ: Mapping[str, str],
    kept_out: Mapping[str, str],
    interpreter: Sequence[str] = (),
) -> Devices:
    """`kept_out` gives the reason for each card, by id, that a person took out of service.

    `interpreter` starts the tests' lit, and may have the runtime among its packages.
    """
    check_request(request)
    if request.indices == ():
        # Asks no driver, so that this also works on a machine whose driver is stuck.
        root = _system_root(environ)
        return _NoGpus((), hide=has_rocm_device_files(root) or has_nvidia_device_files(root))
    driver, inventory = survey(environ, interpreter)
    selection = select(inventory, request, kept_out)
    if selection.shortfall:
        raise InfrastructureError(selection.shortfall)
    if not selection.selected:
        return _NoGpus(selection.notes, hide=False)
    return _SelectedGpus(driver, selection.selected, request, selection.notes)


def survey(environ: Mapping[str, str], interpreter: Sequence[str] = ()) -> tuple[Driver, Inventory]:
    """The driver that a run would use, and all that it shows."""
    root = _system_root(environ)
    vendor = environ.get("GPUSHARD_VENDOR", "").strip().lower()
    if vendor not in ("", "amd", "nvidia"):
        raise InputError(f"GPUSHARD_VENDOR is {vendor!r}; set it to amd or nvidia, or unset it")
    if vendor == "nvidia":
        nvidia = NvidiaDriver(root, environ)
        return nvidia, nvidia.inventory
    rocm = RocmDriver(root, environ, interpreter)
    if vendor == "amd":
        return rocm, rocm.inventory
    if rocm.inventory.gpus or (rocm.inventory.problem and has_rocm_device_files(root)):
        if not has_nvidia_device_files(root):
            return rocm, rocm.inventory
        note = "this machine also has NVIDIA GPUs; GPUSHARD_VENDOR=nvidia uses those instead"
        return rocm, replace(rocm.inventory, notes=(*rocm.inventory.notes, note))
    nvidia = NvidiaDriver(root, environ)
    if nvidia.inventory.is_empty:
        return rocm, replace(rocm.inventory, notes=rocm.inventory.notes + nvidia.inventory.notes)
    return nvidia, nvidia.inventory


def _system_root(environ: Mapping[str, str]) -> Path:
    root = Path(environ.get("GPUSHARD_SYSROOT") or "/")
    if not root.is_dir():
        raise InputError(f"GPUSHARD_SYSROOT is {root}, which is no directory; fix or unset it")
    return root.resolve()


def _read_fault(line: str, gpus: Sequence[OpenGpu]) -> Fault | None:
    parsed = faults.parse_program_fault(line)
    if parsed is None:
        return None
    if faults.says_held(line) and any(gpu.exclusive for gpu in gpus):
        return Fault(FaultClass.RESOURCE, line.strip(), held=True)  # It is taken, not sick.
    if parsed.node is None:
        return Fault(parsed.category, line.strip(), no_device=faults.says_no_device(line))
    index = next((gpu.index for gpu in gpus if gpu.topology_node == parsed.node), None)
    return Fault(parsed.category, line.strip(), gpu=index, foreign=index is None)


class _SelectedGpus:
    fault_markers = faults.MARKERS

    def __init__(
        self, driver: Driver, gpus: Sequence[OpenGpu], request: GpuRequest, notes: Sequence[str]
    ) -> None:
        self._driver = driver
        self._gpus = gpus
        self._request = request
        self.selected = tuple(gpu.as_gpu() for gpu in gpus)
        self.opened = driver.inventory.gpus
        self.busy_processes = driver.busy_processes
        self.notes = notes
        self.runtime_version = driver.runtime_version
        self.device_files = driver.device_files
        self.gone = frozenset(gpu.index for gpu in driver.inventory.gpus if gpu.is_gone)

    def look_again(self) -> Devices:
        driver = self._driver.renumbered()
        if driver is self._driver:
            return self
        gpus = [driver.inventory.gpus[gpu.index] for gpu in self._gpus]
        return _SelectedGpus(driver, gpus, self._request, self.notes)

    def only(self, indices: Collection[int]) -> Devices:
        gpus = [gpu for gpu in self._gpus if gpu.index in indices]
        return _SelectedGpus(self._driver, gpus, self._request, self.notes)

    def environment(self, index: int, *peers: int) -> dict[str, str | None]:
        gpus = [*self._seen_from(index), *(self.opened[peer] for peer in peers)]
        indices = None if index == UNPINNED else ",".join(map(str, (index, *peers)))
        return {**self._driver.pin(gpus, self._request.pin), "GPUSHARD_GPU": indices}

    def probe_command(self, index: int) -> list[str]:
        return bare_script("probe.py", *self._driver.probe_arguments(self._seen_from(index)))

    def reset_witness_command(self) -> list[str] | None:
        return self._driver.reset_witness_command()

    def telemetry_command(self) -> list[str] | None:
        return self._driver.telemetry_command(self._gpus)

    def read_fault(self, line: str) -> Fault | None:
        return _read_fault(line, self._driver.inventory.gpus)

    def _seen_from(self, index: int) -> Sequence[OpenGpu]:
        return self._gpus if index == UNPINNED else [self._driver.inventory.gpus[index]]


class _NoGpus:
    selected = opened = ()
    device_files = ()
    gone = frozenset[int]()
    runtime_version = None
    fault_markers = faults.MARKERS

    def __init__(self, notes: Sequence[str], *, hide: bool) -> None:
        self.notes = notes
        self._masks = _HIDE_ALL if hide else {}

    def look_again(self) -> Devices:
        return self

    def only(self, indices: Collection[int]) -> Devices:
        return self

    def busy_processes(self) -> dict[int, list[int]]:
        return {}

    def environment(self, index: int, *peers: int) -> dict[str, str | None]:
        return {**self._masks, "GPUSHARD_GPU": None}

    def probe_command(self, index: int) -> list[str]:
        return bare_script("probe.py")

    def reset_witness_command(self) -> list[str] | None:
        return None

    def telemetry_command(self) -> list[str] | None:
        return None

    def read_fault(self, line: str) -> Fault | None:
        return _read_fault(line, ())
