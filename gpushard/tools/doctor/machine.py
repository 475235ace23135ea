"""The doctor's checks of the node: devices, probes, leftover processes, CPUs and memory."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from gpushard.core.capacity import allot
from gpushard.devices.inventory import Inventory
from gpushard.devices.rocm.topology import KFD
from gpushard.model.events import NodeReady, ProbeOutcome
from gpushard.model.gpus import UNPINNED
from gpushard.model.settings import Settings
from gpushard.reports.wording import counted, gpu_name
from gpushard.tools.checkup import SILENCE, Checkup
from gpushard.tools.doctor.findings import Finding, Level, from_message
from gpushard.tools.session import Session, has_passed, probe_words

_GIB = 1 << 30
_LISTED_PROCESSES = 8


def check_devices(session: Session, inventory: Inventory) -> Iterator[Finding]:
    ready = session.ready
    indices = " ".join(str(gpu.index) for gpu in ready.gpus)
    if ready.gpus:
        runtime = ready.runtime_version or "ROCm of unknown version"
        text = f"{counted(len(ready.gpus), 'usable GPU')} ({indices}), {ready.gpus[0].arch}"
        yield Finding(Level.OK, "devices", f"{text}, {runtime}")
    for reason in dict.fromkeys(gpu.reason for gpu in inventory.closed):
        labels = [gpu.label for gpu in inventory.closed if gpu.reason == reason]
        message = f"cannot open {', '.join(labels)}: {reason}"
        yield from_message(Level.WARNING, "devices", message, "see `dmesg`")
    for note in (*ready.notes, *session.warnings):
        if note.startswith("not using "):
            fix = f"if that is meant, pass --gpus {indices}"
            yield Finding(Level.WARNING, "devices", note, fix)
        else:
            yield from_message(Level.WARNING, "devices", note, "see `gpushard gpus`")
    session.warnings.clear()
    if (widest := session.settings.gpus.widest) > max(1, len(ready.gpus)):
        text = f"--multi-gpu asks for {widest} GPUs, and a run has {len(ready.gpus)}"
        yield Finding(Level.WARNING, "devices", text, f"use {widest} GPUs, or lower --multi-gpu")


def check_probes(checkup: Checkup) -> Iterator[Finding]:
    for gpu, answer in checkup.answers.items():
        text = f"{gpu_name(gpu)}: {probe_words(answer)}"
        if answer.outcome is ProbeOutcome.HEALTHY:
            yield Finding(Level.OK, "probe", text)
        elif answer.outcome is ProbeOutcome.ONLY_OPENED:
            fix = "install the GPU runtime or set ROCM_PATH, or give --probe-command"
            yield Finding(Level.WARNING, "probe", f"{text}, so only its device was opened", fix)
        elif answer.outcome is ProbeOutcome.FULL:
            fix = "free the GPU's memory; a run starts no test on it until then"
            yield Finding(Level.WARNING, "probe", f"{text}, so it is not checked further", fix)
        elif answer.could_not_start:
            yield Finding(Level.BAD_INPUT, "probe", text, "correct --probe-command")
        else:
            fix = "see `dmesg`, then reset the GPU or reboot"
            if answer.outcome is ProbeOutcome.NO_QUEUE:
                fix = f"end the other processes that use it; if there are none, {fix}"
            elif answer.output.startswith(SILENCE):
                fix = f"raise --recovery-timeout if the probe is only slow; else {fix}"
            if gpu.gpu != UNPINNED:
                fix += f"; until then `gpushard quarantine add {gpu.gpu}` keeps it out"
            yield Finding(Level.BAD_NODE, "probe", text, fix)
    if checkup.resets and all(map(has_passed, checkup.answers.values())):
        text = f"a GPU was reset meanwhile, and came back: {checkup.resets[0]}"
        yield Finding(Level.WARNING, "probe", text, "see `dmesg` for the cause")


def check_capacity(settings: Settings, node: NodeReady) -> Iterator[Finding]:
    allotment = allot(settings, {0: node})
    jobs, pools = allotment.total_workers, len(allotment.capacities)
    memory = f"{node.memory_bytes / _GIB:.1f} GiB"
    text = f"{counted(jobs, 'job')} on {counted(node.cpus, 'CPU')} and {memory}"
    # One cap that suits both, or the advice for one would bring on the other's warning.
    most = min(node.cpus, node.memory_bytes // _GIB)
    fix = f"give the job {counted(jobs, 'CPU')} and {jobs} GiB"
    if most >= pools:
        fix = f"--max-total-jobs {most}, or {fix}"
    elif most >= max(1, settings.gpus.expect):  # Each GPU gets a job, whatever the cap.
        fewer = " ".join(str(gpu.index) for gpu in node.gpus[:most])
        fix = f"--gpus {fewer} --max-total-jobs {most}, or {fix}"
    if jobs > node.cpus:
        yield Finding(Level.WARNING, "capacity", f"{text}: more jobs than CPUs", fix)
    if jobs * _GIB > node.memory_bytes:
        yield Finding(Level.WARNING, "capacity", f"{text}: under 1 GiB a job", fix)
    if jobs <= most:
        caps = "".join(f" ({note.partition(';')[0]})" for note in allotment.notes)
        yield Finding(Level.OK, "capacity", text + caps)


def check_processes(inventory: Inventory) -> Finding:
    """To be called before we start any process that uses a GPU."""
    files = [gpu.device_file for gpu in inventory.gpus if gpu.device_file]
    attached = []
    if inventory.gpus[0].render_minor is not None:
        root = Path(files[0]).parents[2]
        # A desktop holds every render node, but only compute work opens /dev/kfd.
        files = [str(root / KFD)]
        # KFD also knows those of other users and containers, by their ids on the host.
        attached = sorted(path.name for path in root.glob("sys/class/kfd/kfd/proc/[0-9]*"))
    users = dict(_holders(set(files)))
    names = [f"{pid} ({name})" for pid, name in users.items()]
    if len(attached) > len(users):
        names += [f"{pid} (on the host)" for pid in attached if pid not in users]
    if not names:
        return Finding(Level.OK, "processes", "none that we can see uses a GPU")
    more = ", ..." * (len(names) > _LISTED_PROCESSES)
    return Finding(
        Level.WARNING,
        "processes",
        f"already using a GPU: {', '.join(names[:_LISTED_PROCESSES])}{more}",
        "`kill` those that an earlier job left; one that stays in state D needs a reboot",
    )


def _holders(files: set[str]) -> Iterator[tuple[str, str]]:
    """Reads no command line: that blocks while the process is stuck in a driver."""
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if any(_target(link.path) in files for link in list(os.scandir(f"/proc/{pid}/fd"))):
                status = Path(f"/proc/{pid}/stat").read_text(errors="replace")
                name, _, rest = status.partition("(")[2].rpartition(") ")
                yield pid, f"{name}, state {rest[:1]}"


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""
