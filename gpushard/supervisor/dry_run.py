"""`--dry-run`: says what a run would use. It runs no test and writes nothing."""

import os
import shlex
import subprocess
from pathlib import Path

from gpushard.core.capacity import allot
from gpushard.model.settings import LitCommand, Settings
from gpushard.node.local import describe_node
from gpushard.reports.terminal import run_lines
from gpushard.reports.terminal.console import Console
from gpushard.reports.wording import gpu_name
from gpushard.store.journal import FILE_NAME, JournalReader
from gpushard.supervisor.planning import Planner


def describe_run(settings: Settings) -> int:
    console = Console()
    Planner(settings, console)  # It reads the user's files, and refuses bad ones.
    if settings.resume and settings.run_dir is not None:
        JournalReader(Path(settings.run_dir, FILE_NAME)).close()
    console.say(f"{_lit_version(settings.lit)}: {settings.lit.program}")
    for launcher in settings.launchers:
        console.say(f"a node, which finds its own GPUs: {shlex.join(launcher)}")
    if not settings.launchers:
        devices, ready = describe_node(0, settings.gpus, console.warn)
        allotment = allot(settings, {0: ready})
        for line in (*ready.notes, *run_lines.pools({0: ready}, allotment.capacities)):
            console.say(line)
        if settings.gpus.free:
            console.say(f"note: a run waits for {settings.gpus.free} of these, and uses only those")
        if settings.gpus.widest > max(1, count := settings.gpus.free or len(ready.gpus)):
            console.warn(f"--multi-gpu asks for {settings.gpus.widest} GPUs, and a run has {count}")
        for note in allotment.notes:
            console.say(f"note: {note}")
        for share in allotment.capacities:
            pin = devices.environment(share.gpu.gpu)
            variables = [f"{name}={value}" for name, value in pin.items() if value is not None]
            name = gpu_name(share.gpu)
            console.say(f"{name}: {' '.join([f'{share.workers} job(s)', *variables])}")
    for line in run_lines.inherited_filters(os.environ):
        console.say(line)
    command = shlex.join([*settings.lit.interpreter, *settings.lit.argv])
    console.say(f"{settings.lit.name} command: {command}")
    return 0


def _lit_version(lit: LitCommand) -> str:
    try:
        command = [*lit.interpreter, *["-B"] * (not lit.is_pytest), lit.script, "--version"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        answer = ""
    return answer.strip() or f"{lit.name} of unknown version"
