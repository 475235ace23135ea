"""A run that this user started in this directory, whose command may therefore be given again.

A journal cannot vouch for itself. The state directory can: only the user's own runs get there.
"""

import os

from msgspec.structs import replace

from gpushard.model.records import RunStarted
from gpushard.model.settings import LitCommand
from gpushard.reports.lit import lit_arguments
from gpushard.reports.pytest_arguments import options_of
from gpushard.store import run_record

_KEPT_SELECTION = ("-k", "-m", "--pyargs")


def is_own(record: RunStarted) -> bool:
    """By its command and not its time, so that it also holds for a merged run."""
    if record.settings.cwd != os.getcwd():
        return False
    try:
        runs = run_record.read_runs(run_record.in_state_directory(), tests={})
    except (run_record.RecordError, OSError):
        return False
    return any(run.record and _command(run.record) == _command(record) for run in runs)


def _command(record: RunStarted) -> tuple[object, ...]:
    settings = record.settings
    programs = settings.lit, settings.probe_command, settings.launchers
    return settings.cwd, *programs, record.variables.get("LIT_OPTS")


def command_again(record: RunStarted) -> LitCommand:
    """lit's filters and reports can stay: they are the reporter's, and `repro` starts none."""
    lit = record.settings.lit
    if not lit.is_pytest:
        return replace(lit, arguments=tuple(lit_arguments.effective(record)))
    words = (
        word if option.name else word.partition("::")[0]
        for option in options_of(lit.arguments)
        if option.name in _KEPT_SELECTION or not option.is_of_the_run
        for word in option.words
    )
    return replace(lit, arguments=tuple(words))
