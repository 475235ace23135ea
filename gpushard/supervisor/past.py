"""A run's use of earlier runs, and its addition to the record. Trouble here is one warning."""

import contextlib
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import compress, islice
from pathlib import Path

from msgspec.structs import replace

from gpushard.model.decisions import Blame
from gpushard.model.past import FAILED, PastRun, SuiteResults
from gpushard.model.records import Recalled
from gpushard.model.suite import Manifest, TestId
from gpushard.store import run_record
from gpushard.store.card_runs import runs_known_only_to_cards
from gpushard.store.digest import name_in_suite
from gpushard.store.retention import retention
from gpushard.store.run_log import RunLog
from gpushard.store.run_record import DamagedRecord, RecordError
from gpushard.store.state_dir import STATE_WAY_OUT, Warn

_TROUBLED_RUNS = 200
_FAILURES_MARKED = 500
"""In each suite. The reports wait for the marks."""


class Past:
    def __init__(self, given: Path | None, warn: Warn) -> None:
        """`given` is a record that is only read, beside the state directory's."""
        self._given, self._warn = given, warn
        self._own: Path | None = None
        with contextlib.suppress(OSError):  # With no home, the durations give the warning.
            self._own = run_record.in_state_directory()

    def suspect_groups(self, log: RunLog, manifest: Manifest) -> list[set[TestId]]:
        """The suspects of each unexplained incident in runs before this one, the latest first."""
        ours = {start.record.unix_time for start in log.starts}
        runs = self._read(partial(run_record.read_troubled_runs, most=_TROUBLED_RUNS))
        incidents = {
            incident.at: [suspect.test for suspect in incident.suspects]
            for run in (*runs, *_known_only_to_cards(runs))
            for incident in run.incidents
            if incident.blame is Blame.UNKNOWN and run.name.began not in ours
        }
        paths = {name.path for names in incidents.values() for name in names}
        entries = enumerate(manifest.tests if paths else ())
        tests = (test for test, entry in entries if "/".join(entry.path) in paths)
        ids = {name_in_suite(manifest, test): test for test in tests}
        return [{ids[n] for n in incidents[at] if n in ids} for at in sorted(incidents)[::-1]]

    def recall(self, run: PastRun) -> Recalled | None:
        failed = [each.only(_failures(each)) for each in run.results if each.failures]
        if not failed and not any(incident.suspects for incident in run.incidents):
            return None
        from gpushard.core.trends.survey import mark_failures, mark_suspects

        tests = {each.suite: each.paths for each in failed}
        others = self._read(partial(run_record.read_runs, tests=tests))
        failures = mark_failures(replace(run, results=failed), others)
        older = _known_only_to_cards([*others, run])
        return Recalled(failures, mark_suspects(run, [*others, *older]))

    def add(self, run: PastRun) -> None:
        if self._own is None:
            return
        add = partial(run_record.add_runs, runs=[run], retention=retention(self._warn))
        try:
            self._despite_damage(self._own, add)
        except RecordError as error:
            self._warn(f"this run is not added to the history: {error}; {STATE_WAY_OUT}")

    def _read(self, read: Callable[[Path], list[PastRun]]) -> list[PastRun]:
        runs: list[PastRun] = []
        if self._own is not None:
            with contextlib.suppress(RecordError):  # If it lasts, `add` gives the warning.
                self._despite_damage(self._own, lambda path: runs.extend(read(path)))
        try:
            return runs + (read(self._given) if self._given else [])
        except RecordError as error:
            self._given = None
            self._warn(f"going on without the earlier runs in --history: {error}")
            return runs

    def _despite_damage(self, path: Path, use: Callable[[Path], None]) -> None:
        """Sets a damaged record aside, and tries once more."""
        file = _inode(path)
        try:
            use(path)
        except DamagedRecord as error:
            with contextlib.suppress(OSError):
                if _inode(path) == file:  # Or a run beside us has already begun a new one.
                    kept = path.rename(f"{path}.damaged-{time.time_ns()}")
                    self._warn(f"{error}; it is now {kept.name}, and a new one was begun")
            use(path)


def _known_only_to_cards(runs: list[PastRun]) -> list[PastRun]:
    return list(runs_known_only_to_cards(runs, lambda _: None))  # The node has warned already.


def _failures(results: SuiteResults) -> list[str]:
    failed = compress(results.paths, (verdict == FAILED for verdict in results.verdicts))
    return list(islice(failed, _FAILURES_MARKED))


def _inode(path: Path) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_ino
    return None
