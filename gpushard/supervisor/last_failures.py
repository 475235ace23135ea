"""`--failed-from`: which of today's tests failed in another run."""

from pathlib import Path

from gpushard.model.errors import InputError
from gpushard.model.past import TestName
from gpushard.model.suite import Manifest, TestId
from gpushard.reports.wording import counted
from gpushard.store.digest import name_in_suite
from gpushard.store.state_dir import Warn


class NothingFailed(Exception):
    """There is nothing to run, which is no error."""


class LastFailures:
    def __init__(self, place: str) -> None:
        from gpushard.store.archive import read_run

        log = read_run(Path(place))
        log.reader.close()
        assert log.plan is not None
        self._place = place
        failed = (test for test, final in log.finals.items() if final.failed)
        self._names = {_unit(log.plan.manifest, test) for test in failed}
        if not self._names:
            left = len(log.unfinished())
            rest = f"; it left {counted(left, 'test')} with no result, for --resume" * bool(left)
            raise NothingFailed(f"no test failed in {place}, so there is nothing to run{rest}")

    def among(self, manifest: Manifest, tests: list[TestId], warn: Warn) -> list[TestId]:
        chosen = [test for test in tests if _unit(manifest, test) in self._names]
        absent = sorted(self._names - {_unit(manifest, test) for test in chosen})
        if absent:
            words = (
                f"{len(absent)} of the {counted(len(self._names), 'test')} that failed in "
                f"{self._place} {'is' if len(absent) == 1 else 'are'} not found or not selected "
                f"here, such as '{str(absent[0])[:200]}'"
            )
            if not chosen:
                raise InputError(f"{words}; check the test paths, filters and --skip-file")
            warn(words)
        return chosen


def _unit(manifest: Manifest, test: TestId) -> TestName:
    """A GoogleTest shard stands for its program: another machine cuts other shards."""
    name = name_in_suite(manifest, test)
    if manifest.tests[test].is_shard:
        return name._replace(path="/".join(manifest.tests[test].path[:-2]))
    return name
