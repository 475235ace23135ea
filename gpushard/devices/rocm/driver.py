"""The `Driver` for ROCm: lists AMD GPUs, pins to them, and says how to probe them."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from gpushard.devices.child import bare_script, script_with_packages
from gpushard.devices.inventory import Inventory, OpenGpu, partition_id
from gpushard.devices.rocm import masks
from gpushard.devices.rocm.installations import find_installations, version_of
from gpushard.devices.rocm.topology import (
    KFD,
    GpuNode,
    list_busy_processes,
    list_device_files,
    read_numbering,
    read_topology,
)
from gpushard.model.gpus import PinMode

_ROCR = "ROCR_VISIBLE_DEVICES"

# KFD does not say which GPUs are integrated, but these architectures are made only for APUs.
_INTEGRATED = r"gfx(70[035]|801|810|90[29c]|1013|103[3567]|1103|115.)"


def has_rocm_device_files(root: Path) -> bool:
    return (root / KFD).exists()


class RocmDriver:
    def __init__(
        self, root: Path, environ: Mapping[str, str], interpreter: Sequence[str] = ()
    ) -> None:
        self._interpreter = interpreter
        self._root = root
        self._environ = environ
        self.device_files = (str(root / KFD),)
        self._dri_files = list_device_files(root)
        topology = read_topology(root)
        nodes = self._first_nodes = list(topology.gpus.values())
        self._positions = {index: index for index in range(len(nodes))}
        """By index: what a process that starts now calls each GPU that is still there."""
        self._rocr_mask = environ.get(_ROCR)
        self._rocr_visible = masks.rocr_visible(environ.get(_ROCR), [node.uuid for node in nodes])
        hip_visible = masks.hip_visible(
            environ.get(masks.hip_variable(environ)), [nodes[i].uuid for i in self._rocr_visible]
        )
        visible = tuple(self._rocr_visible[position] for position in hip_visible)
        gpus = tuple(
            OpenGpu(
                index=index,
                id=_stable_id(node, nodes),
                arch=node.arch,
                pci_address=node.pci_address,
                device_file=str(node.render_node(root)),
                integrated=_is_integrated(node),
                hive=node.properties.get("hive_id", 0),
                memory_bytes=node.memory_bytes,
                render_minor=node.render_minor,
                topology_node=number,
                masked_by=None if index in visible else self._mask_over(index),
            )
            for index, (number, node) in enumerate(topology.gpus.items())
        )
        self.inventory = Inventory(
            gpus=gpus, visible=visible, closed=tuple(topology.closed), problem=topology.problem
        )

    @property
    def runtime_version(self) -> str | None:
        versions = filter(None, map(version_of, self._installations))
        return next((f"ROCm {version}" for version in versions), None)

    @cached_property
    def _installations(self) -> list[Path]:
        return find_installations(self._root, self._environ, self._interpreter)

    def renumbered(self) -> "RocmDriver":
        device_files = list_device_files(self._root)
        if device_files == self._dri_files:
            return self
        numbering = read_numbering(self._root)
        numbers = {node.location: number for number, node in numbering.items()}
        gpus, positions = [], {}
        for gpu, first in zip(self.inventory.gpus, self._first_nodes, strict=True):
            if (number := numbers.get(first.location)) is None:
                gpus.append(replace(gpu, topology_node=None, is_gone=True))
            else:
                path = str(numbering[number].render_node(self._root))
                gpus.append(replace(gpu, topology_node=number, is_gone=False, device_file=path))
                positions[gpu.index] = list(numbering).index(number)
        later = copy.copy(self)
        later.inventory = replace(self.inventory, gpus=tuple(gpus))
        later._dri_files, later._positions = device_files, positions
        # An inherited mask goes on meaning the same cards: the others may be another job's.
        inherited, allowed = self._environ.get(_ROCR), later._allowed_positions()
        still_holds = masks.rocr_visible(inherited, [n.uuid for n in numbering.values()]) == allowed
        later._rocr_mask = inherited if still_holds else ",".join(map(str, allowed))
        return later

    def _allowed_positions(self) -> list[int]:
        return [self._positions[index] for index in self._rocr_visible if index in self._positions]

    def pin(self, gpus: Sequence[OpenGpu], mode: PinMode) -> dict[str, str | None]:
        if any(gpu.index not in self._positions for gpu in gpus):
            rocr: str | None = "-1"  # Its old number would now be its neighbour's.
            hip = [-1]
        elif mode is PinMode.HIP:
            rocr = self._rocr_mask
            hip = [self._allowed_positions().index(self._positions[gpu.index]) for gpu in gpus]
        else:
            rocr = ",".join(str(self._positions[gpu.index]) for gpu in gpus)
            hip = list(range(len(gpus)))
        return {
            _ROCR: rocr,
            "HIP_VISIBLE_DEVICES": ",".join(map(str, hip)),
            "CUDA_VISIBLE_DEVICES": None,
            "GPU_DEVICE_ORDINAL": None,
            # Without this, ROCm 7 can swallow a reset: no fault line and no abort.
            "HIP_SKIP_ABORT_ON_GPU_ERROR": self._environ.get("HIP_SKIP_ABORT_ON_GPU_ERROR", "0"),
        }

    def probe_arguments(self, gpus: Sequence[OpenGpu]) -> list[str]:
        directories = [str(installation / "lib") for installation in self._installations]
        if self._root == Path("/"):
            directories.append("")
        return [
            "api=hip",
            f"gpus={len(gpus)}",
            f"open={self._root / KFD}",
            *(f"open={gpu.device_file}" for gpu in gpus),
            *(f"address={gpu.pci_address}" for gpu in gpus),
            *(f"libraries={directory}" for directory in directories),
        ]

    def busy_processes(self) -> dict[int, list[int]]:
        return dict(enumerate(list_busy_processes(self._root, self._first_nodes)))

    def reset_witness_command(self) -> list[str]:
        # As for the probe, another root brings its own libraries.
        libraries = "" if self._root == Path("/") else str(self._root / "lib")
        gpus = (f"{gpu.index}={gpu.device_file}" for gpu in self.inventory.gpus)
        return bare_script("reset_witness.py", libraries, *gpus)

    def telemetry_command(self, gpus: Sequence[OpenGpu]) -> list[str]:
        return script_with_packages("amd_sensors.py", *(f"{g.index}={g.device_file}" for g in gpus))

    def _mask_over(self, index: int) -> str:
        if index not in self._rocr_visible:
            return self._setting(_ROCR)
        hip = self._setting(masks.hip_variable(self._environ))
        return f"{hip} within {self._setting(_ROCR)}" if _ROCR in self._environ else hip

    def _setting(self, name: str) -> str:
        return f"{name}={self._environ[name] or repr('')}"


def _is_integrated(node: GpuNode) -> bool:
    return bool(node.properties.get("cpu_cores_count") or re.fullmatch(_INTEGRATED, node.arch))


def _stable_id(node: GpuNode, nodes: Sequence[GpuNode]) -> str:
    shared = any(n.uuid == node.uuid and n.pci_address != node.pci_address for n in nodes)
    card = node.uuid if node.uuid and not shared else f"{os.uname().nodename}:{node.pci_address}"
    return partition_id(card, node.partition)
