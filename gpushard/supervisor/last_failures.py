"""`--failed-from`: which of today's tests failed in another run."""

from collections.abc import Iterable
from pathlib import Path

from gpushard.model.errors import InputError, NothingFailed
from gpushard.model.past import TestName
from gpushard.model.settings import Settings
from gpushard.model.suite import Manifest, TestId
from gpushard.reports.wording import counted
from gpushard.store.digest import name_in_suite
from gpushard.store.run_log import RunLog
from gpushard.store.state_dir import Warn


class LastFailures:
    def __init__(self, settings: Settings) -> None:
        """Only a new run reads the other one now: a `latest` link has moved by the next start."""
        self._place = settings.failed_from
        self._names = None
        if self._place and not settings.resume:
            self._names, left = _read_failures(self._place)
            if not self._names:
                rest = f"; it left {counted(left, 'test')} with no result, for --resume"
                words = f"no test failed in {self._place}, so there is nothing to run"
                raise NothingFailed(words + rest * bool(left))

    def among(
        self, log: RunLog, manifest: Manifest, tests: list[TestId], warn: Warn
    ) -> list[TestId]:
        """All of `tests`, unless this run or its first start was given `--failed-from`."""
        if log.plan is not None:
            if not any(start.plan and start.record.settings.failed_from for start in log.starts):
                return tests
            plan = log.plan
            names = _units(plan.manifest, (*plan.selected, *plan.elsewhere, *plan.skipped))
            return [test for test in tests if _unit(manifest, test) in names] or tests
        if not self._place:
            return tests
        names = self._names or _read_failures(self._place)[0]
        chosen = [test for test in tests if _unit(manifest, test) in names]
        absent = sorted(names - _units(manifest, chosen))
        words = f"{len(absent)} of the {counted(len(names), 'test')} that failed in {self._place} "
        words += f"{'is' if len(absent) == 1 else 'are'} not found or not selected here"
        words += "".join(f", such as '{str(name)[:200]}'" for name in absent[:1])
        if not chosen:
            raise InputError(f"{words}; check the test paths and filters")
        if absent:
            warn(words)
        return chosen


def _read_failures(place: str) -> tuple[set[TestName], int]:
    """With the number of tests that have no result."""
    from gpushard.store.archive import read_run

    log = read_run(Path(place))
    log.reader.close()
    assert log.plan is not None
    failed = (test for test, final in log.finals.items() if final.failed)
    return _units(log.plan.manifest, failed), len(log.unfinished())


def _units(manifest: Manifest, tests: Iterable[TestId]) -> set[TestName]:
    return {_unit(manifest, test) for test in tests}


def _unit(manifest: Manifest, test: TestId) -> TestName:
    """A GoogleTest shard stands for its program: another machine cuts other shards."""
    name = name_in_suite(manifest, test)
    if manifest.tests[test].is_shard:
        return name._replace(path="/".join(manifest.tests[test].path[:-2]))
    return name
