"""Begins a run. The first pool imports lit on another core while we import the rest."""

import os
import signal

from gpushard.model.settings import Settings
from gpushard.processes.family import Family
from gpushard.processes.lit_process import start_pool
from gpushard.processes.loop import Loop
from gpushard.reports.terminal.console import Console

_SECONDS_FOR_READER = 600.0
"""How long the end of a run waits for a reader of stdout who takes nothing, such as a pager."""


def supervise(settings: Settings, console: Console) -> int:
    """Runs the suite and returns the exit code. Takes over the process's signals and children."""
    console.waits_for_reader = False  # Deadlines must be kept even while nobody reads.
    loop = Loop()
    family = Family(loop)
    is_needed = not (settings.lit.is_pytest or settings.launchers)
    ahead = start_pool(loop, family, settings.lit, os.environ) if is_needed else None
    try:
        from gpushard.supervisor.run import Supervisor

        return Supervisor(settings, console, loop, family).run(ahead)
    finally:
        if ahead is not None:
            ahead.process.close(kill=True)
        family.close()
        if not console.catch_up(_SECONDS_FOR_READER):
            console.give_up()
        console.waits_for_reader = True
        signal.setitimer(signal.ITIMER_REAL, 0)  # Python drops its handler as it exits.
