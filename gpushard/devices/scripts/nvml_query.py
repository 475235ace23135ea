"""Asks NVML, and prints lines of JSON.

nvml_query.py LIBRARY list               the driver's version or error, then each GPU
nvml_query.py LIBRARY INDEX=UUID...      the sensors of these GPUs
"""

import ctypes
import json
import signal
import sys
from collections.abc import Callable
from typing import Any

import pynvml

_LIFETIME_S = 60  # Ends this process even if its parent is gone.
_EXCLUSIVE_MODES = (1, 3)  # For one thread, and for one process.


def emit(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def optional(query: Callable[..., Any], *arguments: object, field: str | None = None) -> Any:
    try:
        value = query(*arguments)
    except pynvml.NVMLError:
        return None  # Not every card supports every query.
    return getattr(value, field) if field else value


def list_gpus() -> None:
    emit(version=pynvml.nvmlSystemGetDriverVersion(), count=(count := pynvml.nvmlDeviceGetCount()))
    for position in range(count):
        try:
            gpu = pynvml.nvmlDeviceGetHandleByIndex(position)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(gpu)
            pci = pynvml.nvmlDeviceGetPciInfo(gpu)
            emit(
                uuid=pynvml.nvmlDeviceGetUUID(gpu),
                arch=f"sm_{major}{minor}",
                pci_address=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0",
                name=optional(pynvml.nvmlDeviceGetName, gpu),
                minor=optional(pynvml.nvmlDeviceGetMinorNumber, gpu),
                memory_bytes=optional(pynvml.nvmlDeviceGetMemoryInfo, gpu, field="total"),
                exclusive=optional(pynvml.nvmlDeviceGetComputeMode, gpu) in _EXCLUSIVE_MODES,
            )
        except pynvml.NVMLError as error:
            emit(error=str(error))


def read_sensors(index: int, uuid: str) -> None:
    gpu = optional(pynvml.nvmlDeviceGetHandleByUUID, uuid)
    if gpu is None:
        return
    percent = optional(pynvml.nvmlDeviceGetUtilizationRates, gpu, field="gpu")
    emit(
        index=index,
        name=optional(pynvml.nvmlDeviceGetName, gpu),
        memory_bytes=optional(pynvml.nvmlDeviceGetMemoryInfo, gpu, field="total"),
        memory_used_bytes=optional(pynvml.nvmlDeviceGetMemoryInfo, gpu, field="used"),
        load=None if percent is None else percent / 100,
        temperature_c=optional(pynvml.nvmlDeviceGetTemperature, gpu, pynvml.NVML_TEMPERATURE_GPU),
    )


def main(library: str, *arguments: str) -> None:
    try:
        ctypes.CDLL(library)  # pynvml then asks the loader by name, and gets this one.
        pynvml.nvmlInit()
        if arguments == ("list",):
            list_gpus()
        else:
            for index, uuid in (argument.split("=", 1) for argument in arguments):
                read_sensors(int(index), uuid)
    except (OSError, pynvml.NVMLError) as error:
        emit(error=str(error))


if __name__ == "__main__":
    signal.alarm(_LIFETIME_S)
    main(*sys.argv[1:])
