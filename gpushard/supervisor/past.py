"""A run's use of earlier runs, and its addition to the record. Trouble here is one warning."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpushard.model.decisions import Blame
from gpushard.model.past import FAILED, PastRun
from gpushard.model.records import Recalled
from gpushard.model.suite import Manifest, TestId
from gpushard.store import run_record
from gpushard.store.digest import name_in_suite
from gpushard.store.retention import retention
from gpushard.store.run_log import RunLog
from gpushard.store.run_record import DamagedRecord, RecordError
from gpushard.store.state_dir import STATE_WAY_OUT, Warn

_TROUBLED_RUNS = 200
_INCIDENTS_KEPT_APART = 32


class Past:
    def __init__(self, given: Path | None, warn: Warn) -> None:
        """`given` is a record that is only read, beside the state directory's."""
        self._given, self._warn = given, warn
        self._own: Path | None = None
        with contextlib.suppress(OSError):  # With no home, the durations give the warning.
            self._own = run_record.in_state_directory()

    def suspect_groups(self, log: RunLog, manifest: Manifest) -> list[set[TestId]]:
        """The suspects of each of the latest unexplained incidents, in runs before this one."""
        ours = {start.record.unix_time for start in log.starts}
        incidents = {
            incident.at: [suspect.test for suspect in incident.suspects]
            for run in self._read(partial(run_record.read_troubled_runs, most=_TROUBLED_RUNS))
            for incident in run.incidents
            if incident.blame is Blame.UNKNOWN and run.name.began not in ours
        }
        paths = {name.path for names in incidents.values() for name in names}
        entries = enumerate(manifest.tests if paths else ())
        tests = (test for test, entry in entries if "/".join(entry.path) in paths)
        ids = {name_in_suite(manifest, test): test for test in tests}
        groups = ({ids[n] for n in incidents[at] if n in ids} for at in sorted(incidents))
        return [group for group in groups if len(group) > 1][-_INCIDENTS_KEPT_APART:]

    def recall(self, run: PastRun) -> Recalled | None:
        failures = {
            each.suite: [p for p, v in zip(each.paths, each.verdicts, strict=True) if v == FAILED]
            for each in run.results
            if each.failures
        }
        if not failures and not any(incident.suspects for incident in run.incidents):
            return None
        from gpushard.core.trends.survey import mark_failures, mark_suspects

        others = self._read(partial(run_record.read_runs, tests=failures))
        failed = [each.only(failures[each.suite]) for each in run.results if each.failures]
        return Recalled(
            mark_failures(replace(run, results=failed), others), mark_suspects(run, others)
        )

    def add(self, run: PastRun) -> None:
        limits = retention(self._warn)
        for _ in range(2):  # Once more, if the first try has set a damaged file aside.
            if self._own is not None:
                with self._guarding(self._own):
                    run_record.add_runs(self._own, [run], limits)
                    return

    def _read(self, read: Callable[[Path], list[PastRun]]) -> list[PastRun]:
        runs = []
        if self._own is not None:
            with self._guarding(self._own):
                runs = read(self._own)
        try:
            return runs + (read(self._given) if self._given else [])
        except RecordError as error:
            self._given = None
            self._warn(f"going on without the earlier runs in --history: {error}")
            return runs

    @contextlib.contextmanager
    def _guarding(self, path: Path) -> Iterator[None]:
        file = _identity(path)
        try:
            yield
        except RecordError as error:
            with contextlib.suppress(OSError):
                if isinstance(error, DamagedRecord):
                    if _identity(path) == file:  # Or a run beside us has begun a new one.
                        kept = path.rename(f"{path}.damaged-{time.time_ns()}")
                        self._warn(f"{error}; it is now {kept.name}, and a new one was begun")
                    return
            self._own = None
            self._warn(f"this run is not added to the history: {error}; {STATE_WAY_OUT}")


def _identity(path: Path) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_ino
    return None
