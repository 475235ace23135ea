"""Begins a run. lit starts on another core while the rest of gpushard is imported."""

import signal

from gpushard.model.settings import Settings
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop
from gpushard.reports.lit.reporter import Reporter
from gpushard.reports.terminal.console import Console

_SECONDS_FOR_READER = 600.0
"""How long the end of a run waits for a reader of stdout who takes nothing, such as a pager."""


def supervise(settings: Settings, console: Console) -> int:
    """Runs the suite and returns the exit code. Takes over the process's signals and children."""
    console.waits_for_reader = False  # Deadlines must be kept even while nobody reads.
    loop = Loop()
    family = Family(loop)
    reporter = Reporter(settings.lit, loop, family, console, is_resumed=settings.resume)
    try:
        if not settings.lit.is_pytest:  # pytest runs conftests, so bad input is refused first.
            reporter.start()
        from gpushard.supervisor.run import Supervisor

        return Supervisor(settings, console, loop, family, reporter).run()
    finally:
        reporter.close()
        family.close()
        if not console.catch_up(_SECONDS_FOR_READER):
            console.give_up()
        console.waits_for_reader = True
        signal.setitimer(signal.ITIMER_REAL, 0)  # Python drops its handler as it exits.
