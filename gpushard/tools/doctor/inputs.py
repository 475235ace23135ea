"""The doctor's checks of the run's other input, made by the code that would refuse it in a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpushard.model.errors import InputError, NothingFailed
from gpushard.model.settings import Settings
from gpushard.reports.terminal.console import Console
from gpushard.store.journal import FILE_NAME, JournalReader
from gpushard.store.run_dir import RunDirectory, refuse_obstacles
from gpushard.supervisor.planning import Planner
from gpushard.tools.doctor.findings import Finding, Level, from_message
from gpushard.tools.session import Session


def check_launchers(settings: Settings) -> Iterator[Finding]:
    if settings.launchers:
        option = "--slurm" if settings.slurm else "--launcher"
        text = f"only this machine is checked, and not the nodes that {option} reaches"
        yield Finding(Level.WARNING, "nodes", text, f"run doctor on each, without {option}")


def check_files(session: Session) -> Iterator[Finding]:
    """The suite must be loaded, since only lit knows its reports and what its filters leave."""
    warnings: list[str] = []
    try:
        Planner(session.settings, Console()).match_names(session.manifest, warnings.append)
        yield from (from_message(Level.WARNING, "options", text) for text in warnings)
        with _run_directory(session.settings):  # A report of lit's may be meant to lie in it.
            session.select()
    except NothingFailed as news:
        yield Finding(Level.OK, "options", str(news))
    except InputError as error:
        yield from_message(Level.BAD_INPUT, "options", str(error), "correct the option")


@contextmanager
def _run_directory(settings: Settings) -> Iterator[None]:
    requested = None if settings.run_dir is None else Path(settings.run_dir)
    if settings.resume and requested is not None:
        JournalReader(requested / FILE_NAME).close()
        refuse_obstacles(requested)
        yield
        return
    directory = RunDirectory(requested, Path(settings.cwd, settings.build_dir or ""))
    try:
        yield
    finally:
        directory.discard()
