"""Keeps the journal and its fold in step, for a new run or a resumed one."""

from contextlib import suppress
from pathlib import Path

from gpushard.core.ending import conclude
from gpushard.model.decisions import Stopped, StopReason
from gpushard.model.errors import InputError
from gpushard.model.records import Record
from gpushard.model.settings import Settings
from gpushard.processes.clock import clock
from gpushard.store.journal import FILE_NAME, Journal, JournalReader
from gpushard.store.run_dir import SUMMARY_NAME, RunDirectory, refuse_obstacles
from gpushard.store.run_log import RunLog


class Recorder:
    def __init__(self, settings: Settings) -> None:
        requested = None if settings.run_dir is None else Path(settings.cwd, settings.run_dir)
        self._new_directory = None
        if settings.resume and requested is not None:
            self.run_dir = requested
            JournalReader(self.run_dir / FILE_NAME).close()  # Says so if there is none.
            refuse_obstacles(self.run_dir)
        else:
            base = Path(settings.cwd, settings.build_dir or "")
            self._new_directory = RunDirectory(requested, base)
            self.run_dir = self._new_directory.path
        path = self.run_dir / FILE_NAME
        try:
            self._journal = Journal(path)
        except OSError as error:
            raise InputError(
                f"cannot write {path}: {error.strerror}; copy the run to a writable place"
            ) from None
        self.log = RunLog.load(self.run_dir)
        self._journal.continue_from(self.log.reader.whole_bytes)
        self.log.reader.close()
        self.log.reader = JournalReader(path)  # The old one may have buffered a torn tail.
        self.failure: str | None = None
        """Why the journal can no longer be written."""
        self._began = clock.now()

    def now(self) -> float:
        return clock.now() - self._began

    def add(self, seconds: float, record: Record) -> None:
        self.log.apply(self._journal.append(seconds, record), seconds, record)

    def overrule(self, reason: StopReason, cause: str, exit_code: int) -> Stopped:
        """Ends a run that the core has not begun, or whose green verdict cannot be reported."""
        log = self.log
        failures = 0 if log.starts[-1].plan else sum(final.failed for final in log.finals.values())
        stopped = conclude(reason, cause, exit_code, failures=failures, incidents=0)
        self.add(self.now(), stopped)
        return stopped

    def flush(self) -> bool:
        if self.failure is None:
            try:
                self._journal.flush()
            except OSError as error:
                self.failure = f"cannot write the journal in {self.run_dir}: {error.strerror}"
        return self.failure is None

    def keep(self) -> None:
        """This start counts, so an earlier one's verdict must not outlive it if it is killed."""
        if self._new_directory is not None:
            self._new_directory.link_as_latest()
        else:
            with suppress(OSError):  # Writing the reports will say what is wrong.
                (self.run_dir / SUMMARY_NAME).unlink(missing_ok=True)
                self._journal.raise_version()

    def discard(self) -> None:
        """Leaves things as they were before this start, which ran no test."""
        if self._new_directory is not None:
            self._new_directory.discard()
        else:
            with suppress(OSError):  # A full disk loses only a tail that no reader takes.
                self._journal.restore()
