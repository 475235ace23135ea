"""Starts the nodes of a run, and sees them off."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpushard.model.commands import Command, StartAttempt, WorkerShare
from gpushard.model.errors import InputError
from gpushard.model.gpus import GpuKey
from gpushard.model.records import Capacity
from gpushard.model.settings import NodeSetup, Settings
from gpushard.model.suite import Manifest
from gpushard.model.variables import RECORDED_VARIABLES
from gpushard.node.interface import Emit, Node
from gpushard.node.local import LocalNode
from gpushard.processes.family import Family
from gpushard.processes.lit_process import PoolProcess
from gpushard.processes.loop import Loop
from gpushard.reports.lit.reporter import Configured
from gpushard.store.cards import CardOutcome, record_run

if TYPE_CHECKING:
    from gpushard.node.remote import RemoteNode

_LEAST_SECONDS_TO_START = 10.0

# lit selects here and runs there, so it must read the same everywhere.
_LIT_VARIABLES = [
    name for name in RECORDED_VARIABLES if name.startswith(("LIT_", "FILECHECK_", "PYTEST_"))
]
_EACH_MACHINES_OWN = ("_VISIBLE_DEVICES", "ROCM_PATH", "HSA_OVERRIDE_GFX_VERSION")
_RUNTIME_VARIABLES = [
    name
    for name in RECORDED_VARIABLES
    if name not in _LIT_VARIABLES and not name.endswith(_EACH_MACHINES_OWN)
]


def start_nodes(
    settings: Settings,
    shard_cores: int,
    loop: Loop,
    family: Family,
    emit: Emit,
    ahead: PoolProcess | None,
) -> list[Node]:
    setup = NodeSetup(
        node=0,
        lit=settings.lit,
        cwd=settings.cwd,
        gpus=settings.gpus,
        probe_command=settings.probe_command,
        gpu_tools=settings.gpu_tools,
        shard_cores=shard_cores,
        multi_gpu=settings.multi_gpu,
    )
    if settings.launchers:
        return _launch(settings, setup, loop, family, emit)
    return [LocalNode(setup, loop, family, emit, ahead)]


def _launch(
    settings: Settings, setup: NodeSetup, loop: Loop, family: Family, emit: Emit
) -> list[Node]:
    from gpushard.node import protocol, remote, slurm

    start = protocol.StartAgent(
        setup,
        paths=_shared_paths(settings),
        variables={name: os.environ.get(name) for name in _LIT_VARIABLES},
        default_variables={n: os.environ[n] for n in _RUNTIME_VARIABLES if n in os.environ},
    )
    return [
        remote.RemoteNode(
            launcher,
            own_program(),
            slurm.step_environment(os.environ) if settings.slurm else os.environ,
            replace(start, setup=replace(setup, node=number)),
            max(settings.policy.stall_timeout, _LEAST_SECONDS_TO_START),
            loop,
            family,
            emit,
        )
        for number, launcher in enumerate(settings.launchers)
    ]


def worker_shares(
    capacities: Sequence[Capacity], configured: Configured
) -> dict[GpuKey, WorkerShare]:
    counts = [capacity.workers for capacity in capacities]
    return {
        capacity.gpu: configured.share(first, capacity.workers, sum(counts))
        for capacity, first in zip(capacities, accumulate(counts, initial=0), strict=False)
    }


def with_test_name(command: Command, manifest: Manifest | None) -> Command:
    if not (isinstance(command, StartAttempt) and command.peers and manifest):
        return command
    return replace(command, peers=replace(command.peers, test_name=manifest.name(command.test)))


def own_program() -> str:
    """The absolute path of the `gpushard` command, however we were started."""
    started_as = os.path.abspath(sys.argv[0])
    beside = [os.path.dirname(sys.executable), os.path.dirname(os.path.realpath(started_as))]
    program = (
        (os.path.basename(started_as) == "gpushard" and shutil.which(started_as))
        or shutil.which("gpushard", path=os.pathsep.join(beside))
        or shutil.which("gpushard")
    )
    if not program:
        raise InputError("a launcher needs the `gpushard` command; install it, or put it on PATH")
    return os.path.abspath(program)


def _shared_paths(settings: Settings) -> dict[str, str]:
    """Only what exists here: lit also takes paths that name no file, such as a GoogleTest's."""
    named = [
        (settings.cwd, "the working directory"),
        (settings.build_dir, "the build tree"),
        (settings.lit.script, settings.lit.name),
        *((word, f"{settings.lit.name}'s Python") for word in settings.lit.interpreter[:1]),
        *((path, "the test path") for path in settings.lit.test_paths),
    ]
    paths = ((os.path.join(settings.cwd, path), what) for path, what in named if path)
    return {path: what for path, what in paths if os.path.exists(path)}


def remember_cards(node: Node, cards: Sequence[CardOutcome], warn: Callable[[str], None]) -> None:
    """A card's record is kept on the machine that has the card. To be called before `see_off`."""
    if remotes := _remote([node]):
        remotes[0].remember(cards)
    else:
        record_run(cards, warn)


def see_off(nodes: Sequence[Node], loop: Loop, warn: Callable[[str], None]) -> None:
    """Waits a moment for the goodbyes of nodes that are closed, and tells what they left behind."""
    remotes = _remote(nodes)
    for node in remotes:
        node.leave()
    while any(node.is_awaited for node in remotes):
        loop.wait(0.1)
    for node in remotes:
        for text in node.last_warnings():
            warn(text)


def _remote(nodes: Sequence[Node]) -> list["RemoteNode"]:
    if all(isinstance(node, LocalNode) for node in nodes):
        return []  # Without the import: start-up time counts.
    from gpushard.node.remote import RemoteNode

    return [node for node in nodes if isinstance(node, RemoteNode)]
