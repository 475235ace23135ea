"""What the rest of gpushard may ask about a machine's GPUs, whoever made them."""

from collections.abc import Collection, Sequence
from typing import Protocol

from gpushard.devices.inventory import OpenGpu
from gpushard.model.gpus import Fault, Gpu

PROBE_ONLY_OPENED, PROBE_FULL, PROBE_NO_QUEUE = 3, 4, 5
"""Exit statuses of the built-in probe: see `ProbeOutcome`. 0 is healthy, any other unhealthy."""


class Devices(Protocol):
    @property
    def selected(self) -> Sequence[Gpu]:
        """The GPUs that the run uses. Empty where the machine has none, or none is wanted."""

    @property
    def opened(self) -> Sequence[OpenGpu]:
        """Every GPU that this process can open, selected or not. Empty if none is selected."""

    @property
    def notes(self) -> Sequence[str]:
        """What the user should hear about the selection, a line each."""

    @property
    def runtime_version(self) -> str | None:
        """The installed GPU stack, such as `ROCm 6.4.1`, found without loading it."""

    @property
    def fault_markers(self) -> Sequence[str]:
        """Literal strings, one of which is in every line that `read_fault` understands."""

    @property
    def device_files(self) -> Sequence[str]:
        """A process that uses a GPU has a file open whose path begins with one of these."""

    @property
    def gone(self) -> frozenset[int]:
        """The index of each GPU, selected or not, that has left the machine since it was found."""

    def look_again(self) -> "Devices":
        """Itself, unless cards have gone or come, which renumbers the rest for new processes.

        Indices stay as they were. It is cheap, and asks no driver.
        """

    def only(self, indices: Collection[int]) -> "Devices":
        """With fewer GPUs selected."""

    def busy_processes(self) -> dict[int, list[int]]: ...

    def environment(self, index: int, *peers: int) -> dict[str, str | None]:
        """The variables that put a test on GPUs, or on `UNPINNED`. None means remove it."""

    def probe_command(self, index: int) -> list[str]:
        """The built-in probe, to be run under `environment(index)`."""

    def reset_witness_command(self) -> list[str] | None:
        """Runs `scripts/reset_witness.py` over every GPU that opens. None if none counts resets."""

    def telemetry_command(self) -> list[str] | None:
        """What `telemetry.read_telemetry` runs for the selected GPUs. None without any."""

    def read_fault(self, line: str) -> Fault | None: ...
