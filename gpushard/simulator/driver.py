"""Plays the kernel driver and the GPUs: who is attached, what happens to them, and the record.

It knows no sockets or threads; `server.py` feeds it, one call at a time.
"""

import math
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from gpushard.simulator.kfd import (
    PlacedGpu,
    set_kfd_opens,
    set_process,
    set_render_node,
    write_reset_counters,
)
from gpushard.simulator.record import NodeRecord, Reset, Use, UseOutcome
from gpushard.simulator.replies import Reply, aborts, reply_for
from gpushard.simulator.scenario import (
    Breakage,
    Bug,
    Defect,
    Kernel,
    ResetStyle,
    UsageError,
    parse_kernel,
)
from gpushard.simulator.visibility import visible_positions

_FILE_POLL_S = 0.01
_STOPS_EVERY_KERNEL = (Defect.HANGS, Defect.VANISHES, Defect.NO_DEVICE)
_ENDINGS = {
    None: UseOutcome.OK,
    Defect.OUT_OF_MEMORY: UseOutcome.OK,  # It found room when it began.
    Bug.FAIL: UseOutcome.WRONG_RESULT,
    Bug.MEMORY_FAULT: UseOutcome.MEMORY_FAULT,
    Bug.TRAP: UseOutcome.TRAP,
    Bug.OUT_OF_MEMORY: UseOutcome.OUT_OF_MEMORY,
    Defect.WRONG_RESULTS: UseOutcome.WRONG_RESULT,
    Defect.VANISHES: UseOutcome.NO_DEVICE,
    Defect.NO_DEVICE: UseOutcome.NO_DEVICE,
}


@dataclass(eq=False)
class Process:
    """A process that has opened the runtime: a `program`, a lit `config`, or a `fork` of one."""

    kind: str
    pid: int
    arguments: list[str]
    variables: dict[str, str]
    cwd: str
    has_kfd: bool
    """`dev/kfd` opened for it."""
    send: Callable[[Reply], None]
    kernel: Kernel = field(default_factory=Kernel)
    accessible: list[int] = field(default_factory=list)
    visible: list[int] = field(default_factory=list)
    entry: int = 0
    """Its position in the record."""
    held_until: float = 0.0
    had_company: bool = False

    @property
    def bug(self) -> Bug | None:
        return self.kernel.bug if self.had_company or not self.kernel.in_company else None


@dataclass
class GpuState:
    topology: PlacedGpu
    breakage: Breakage | None = None
    hangs_at_uses: set[int] = field(default_factory=set)
    hangs_every: int = 0
    free_memory: float = math.inf
    """In MiB, with no test on it."""
    resets: int = 0
    in_reset: bool = False
    uses: int = 0
    peak_users: int = 0
    wedged_by: Process | None = None
    vanished: bool = False

    def defect(self, *, probe: bool = False) -> Defect | None:
        broken = self.breakage
        if not broken or self.uses < broken.from_use or (probe and broken.spares_probes):
            return None
        return broken.defect

    @property
    def room(self) -> float:
        """How many users fit in its memory."""
        if self.breakage and self.defect() is Defect.OUT_OF_MEMORY:
            return self.breakage.users
        return math.inf


class SimulatedDriver:
    def __init__(
        self, root: Path, gpus: Sequence[PlacedGpu], cpu_nodes: int, style: ResetStyle, seed: int
    ) -> None:
        self.gpus = [GpuState(gpu) for gpu in gpus if gpu.present]
        self.style = style
        self.extra_arguments: dict[str, list[str]] = {}
        self.resets_at_uses: dict[int, int | None] = {}
        self._root = root
        self._cpu_nodes = cpu_nodes
        self._seed = seed
        self._record = NodeRecord([], [], [])
        self._programs: list[Process] = []
        self._loading: list[Process] = []
        self._loaded: list[Process] = []
        self._tries: Counter[str] = Counter()
        self._peak_users = 0
        self._closed_until: float | None = None
        self._show_counters()

    def record(self) -> NodeRecord:
        return NodeRecord([*self._record.uses], [*self._record.probes], [*self._record.resets])

    def attach(self, process: Process) -> None:
        self._show_vanished()
        process.accessible = [index for index, gpu in enumerate(self.gpus) if not gpu.vanished]
        if (process.has_kfd and self._closed_until is None) or process.kind == "fork":
            uuids = [self.gpus[index].topology.uuid for index in process.accessible]
            positions = visible_positions(uuids, process.variables)
            process.visible = [process.accessible[position] for position in positions]
        if process.kind == "program":
            self._start(process)
        elif process.kind == "config":
            self._loading.append(process)
        else:
            self._loaded.append(process)
            process.send(Reply(0))

    def detach(self, process: Process) -> None:
        """The process is gone. If it had not been told to end, it was killed."""
        if process in self._programs:
            self._end(process, UseOutcome.KILLED)
            if process.bug and process.kernel.reset_when_killed:
                self.reset(process.visible[0], process.kernel.label)
        self._forget_runtime(process)

    def advance(self) -> float | None:
        """Lets everything happen that can by now. Returns the seconds until more can."""
        now = time.monotonic()
        if self._closed_until is not None and now >= self._closed_until:
            self.end_reset()
        self._show_vanished()
        for process in [*self._programs]:
            if not self._waits(process) and process in self._programs:
                self._run_kernel(process)
        for process in [*self._loading]:
            self._load_runtime(process)
        return self._seconds_to_next_event(now)

    def reset(self, gpu: int | None, cause: str | None = None) -> None:
        set_kfd_opens(self._root, False)
        self._record.resets.append(Reset(gpu, cause, time.monotonic()))
        self._closed_until = time.monotonic() + self.style.window_s
        if gpu is None:
            return
        for state in self.gpus:
            if self.style.counted and state.topology.is_reset_with(self.gpus[gpu].topology):
                state.resets, state.in_reset = state.resets + 1, True
        self._show_counters()
        for process in [*self._programs]:
            if self._reaches(gpu, process, process.visible[:1]):
                self._finish(process, UseOutcome.RESET, gpu)
        for process in [*self._loading, *self._loaded]:
            if self._reaches(gpu, process, process.visible) and aborts(
                self.style, process.variables
            ):
                self._forget_runtime(process)
                self._reply(process, UseOutcome.RESET, gpu)

    def end_reset(self) -> None:
        for gpu in self.gpus:
            gpu.in_reset = False
        self._show_counters()
        set_kfd_opens(self._root, True)
        self._closed_until = None
        now, resets = time.monotonic(), self._record.resets
        resets[:] = [replace(reset, end=reset.end or now) for reset in resets]

    def _start(self, process: Process) -> None:
        try:
            process.kernel = kernel = self._parse(process.arguments)
        except UsageError as error:
            process.send(Reply(2, "", str(error)))
            return
        process.visible = process.visible[kernel.device :]
        self._programs.append(process)
        process.held_until = time.monotonic() + kernel.hold
        use = self._begin_use(process)
        if use.gpu is None:
            self._finish(process, UseOutcome.NO_DEVICE)
        else:
            set_process(self._root, process.pid, self.gpus[use.gpu].topology)
            if not kernel.probe:
                self._count_use(process, use, self.gpus[use.gpu])
            self._take_room(process, use, self.gpus[use.gpu])
        if not kernel.probe and len(self._record.uses) in self.resets_at_uses:
            self.reset(self.resets_at_uses[len(self._record.uses)])

    def _parse(self, arguments: list[str]) -> Kernel:
        kernel = parse_kernel(arguments)
        extra = [
            argument
            for pattern, added in self.extra_arguments.items()
            if fnmatchcase(kernel.label, pattern) and not kernel.probe
            for argument in added
        ]
        return parse_kernel(arguments + extra) if extra else kernel

    def _begin_use(self, process: Process) -> Use:
        busy = [p.visible[0] for p in self._programs if p.visible and not p.kernel.probe]
        use = Use(
            label=process.kernel.label,
            pid=process.pid,
            variables=process.variables,
            visible=tuple(process.visible),
            users=busy.count(process.visible[0]) if process.visible else 0,
            node_users=len(busy),
            start=time.monotonic(),
        )
        entries = self._entries(process)
        process.entry = len(entries)
        entries.append(use)
        return use

    def _count_use(self, process: Process, use: Use, gpu: GpuState) -> None:
        """Counts a use that got a GPU, and settles whether its bug shows in this try."""
        kernel = process.kernel
        gpu.uses += 1
        gpu.peak_users = max(gpu.peak_users, use.users)
        self._peak_users = max(self._peak_users, use.node_users)
        self._tries[kernel.label] += 1
        if kernel.bug and not self._bug_shows(kernel, self._tries[kernel.label]):
            kernel.bug = None
        if gpu.uses in gpu.hangs_at_uses or (gpu.hangs_every and gpu.uses % gpu.hangs_every == 0):
            kernel.bug, kernel.in_company = Bug.HANG, False

    def _take_room(self, process: Process, use: Use, gpu: GpuState) -> None:
        """The process joins those on its GPU, or runs out of memory."""
        present = [other for other in self._programs if other.visible[0] == use.gpu]
        if (
            any(other.kernel.fills for other in present if other is not process)
            or sum(other.kernel.memory for other in present) > gpu.free_memory
            or (use.users > gpu.room and not process.kernel.probe)
        ):
            self._finish(process, UseOutcome.OUT_OF_MEMORY)
        elif use.users > 1:
            for other in present:
                other.had_company = True

    def _bug_shows(self, kernel: Kernel, this_try: int) -> bool:
        if kernel.tries is not None and this_try > kernel.tries:
            return False
        if (this_try - 1) % kernel.every:
            return False
        return random.Random(f"{self._seed} {kernel.label} {this_try}").random() < kernel.chance

    def _waits(self, process: Process) -> bool:
        kernel, gpu = process.kernel, self.gpus[process.visible[0]]
        return (
            time.monotonic() < process.held_until
            or gpu.wedged_by is not None
            or gpu.defect(probe=kernel.probe) is Defect.SILENT
            # A barrier stays open once reached, or the last tests would wait for ever.
            or gpu.peak_users < kernel.barrier
            or self._peak_users < kernel.node_barrier
            or bool(kernel.until and not os.path.exists(os.path.join(process.cwd, kernel.until)))
        )

    def _run_kernel(self, process: Process) -> None:
        kernel, gpu = process.kernel, self.gpus[process.visible[0]]
        defect = gpu.defect(probe=kernel.probe)
        trouble = defect if defect in _STOPS_EVERY_KERNEL else process.bug or defect
        if trouble in (Bug.HANG, Defect.HANGS):
            self.reset(process.visible[0], kernel.label)
        elif trouble is Bug.WEDGE:
            gpu.wedged_by = process
        elif trouble is not Bug.ENDLESS:
            self._finish(process, _ENDINGS[trouble])

    def _load_runtime(self, process: Process) -> None:
        gpus = [self.gpus[index] for index in process.visible]
        if any(gpu.wedged_by or gpu.defect() is Defect.SILENT for gpu in gpus):
            return
        self._loading.remove(process)
        archs = [gpu.topology.arch for gpu in gpus if gpu.defect() is not Defect.NO_DEVICE]
        if archs:
            self._loaded.append(process)
        forks = "forks-die" if self.style.kills_forks else "forks-live"
        process.send(Reply(0, " ".join([forks, *archs])) if archs else Reply(1))

    def _forget_runtime(self, process: Process) -> None:
        for group in (self._loading, self._loaded):
            if process in group:
                group.remove(process)

    def _reaches(self, gpu: int, process: Process, busy_on: Sequence[int]) -> bool:
        card = self.gpus[gpu].topology.card
        on_card = any(self.gpus[index].topology.card == card for index in busy_on)
        return gpu in process.accessible and (self.style.whole_node or on_card)

    def _finish(self, process: Process, outcome: UseOutcome, at_fault: int | None = None) -> None:
        self._end(process, outcome)
        self._reply(process, outcome, at_fault)

    def _end(self, process: Process, outcome: UseOutcome) -> None:
        self._programs.remove(process)
        set_process(self._root, process.pid, None)
        entries = self._entries(process)
        use = entries[process.entry]
        entries[process.entry] = replace(use, end=time.monotonic(), outcome=outcome)
        if use.gpu is not None and self.gpus[use.gpu].wedged_by is process:
            self.gpus[use.gpu].wedged_by = None

    def _reply(self, process: Process, outcome: UseOutcome, at_fault: int | None) -> None:
        named = process.visible[:1] if at_fault is None else [at_fault]
        # The runtime numbers the nodes that it can open, CPUs first, whatever the masks say.
        node = self._cpu_nodes + (process.accessible.index(named[0]) if named else 0)
        process.send(reply_for(outcome, process.kernel, self.style, process.variables, node))

    def _entries(self, process: Process) -> list[Use]:
        return self._record.probes if process.kernel.probe else self._record.uses

    def _show_counters(self) -> None:
        write_reset_counters(self._root, {g.topology: (g.resets, g.in_reset) for g in self.gpus})

    def _show_vanished(self) -> None:
        for gpu in self.gpus:
            if gpu.vanished != (gpu.defect() is Defect.VANISHES):
                gpu.vanished = not gpu.vanished
                set_render_node(self._root, gpu.topology, present=not gpu.vanished)

    def _seconds_to_next_event(self, checked_at: float) -> float | None:
        times = [p.held_until for p in self._programs if p.held_until > checked_at]
        if any(process.kernel.until for process in self._programs):
            times.append(checked_at + _FILE_POLL_S)
        if self._closed_until is not None and math.isfinite(self._closed_until):
            times.append(self._closed_until)
        return max(0.0, min(times) - time.monotonic()) if times else None
