"""How long each test will take: from its own history, or else from its siblings'."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from gpushard.model.history import ANY_SUITE, History, SuiteHistory
from gpushard.model.suite import Manifest, Test, TestId

_LAST_NUMBER = re.compile(r"(?<!\d)\d+\D*$")


class Known(Struct):
    seconds: dict[TestId, float] = {}
    failed: set[TestId] = set()

    def filled_from(self, other: "Known") -> "Known":
        """`other` has a say only about the tests that are unknown here."""
        failed = {test for test in other.failed if test not in self.seconds}
        return Known(other.seconds | self.seconds, self.failed | failed)


def look_up(manifest: Manifest, tests: Sequence[TestId], history: History) -> Known:
    indexes = {name: _Index(suite) for name, suite in history.items() if suite.seconds}
    folded = {name.casefold(): index for name, index in indexes.items()}
    by_suite = [
        indexes.get(suite.name) or folded.get(suite.name.casefold()) or indexes.get(ANY_SUITE)
        for suite in manifest.suites
    ]
    known = Known()
    for test in tests if indexes else ():
        entry = manifest.tests[test]
        if (index := by_suite[entry.suite]) and (found := index.find(entry)):
            known.seconds[test], has_failed = found
            if has_failed:
                known.failed.add(test)
    return known


def from_build_tree(manifest: Manifest, tests: Sequence[TestId]) -> Known:
    """What lit itself read from `.lit_test_times.txt`."""
    times = {test: seconds for test in tests if (seconds := manifest.tests[test].previous_seconds)}
    return Known(
        {test: abs(seconds) for test, seconds in times.items()},
        {test for test, seconds in times.items() if seconds < 0},
    )


def with_guesses(
    manifest: Manifest, tests: Sequence[TestId], seconds: dict[TestId, float]
) -> dict[TestId, float]:
    """A test with no history gets the mean of its family, else its directory, suite or run."""
    if len(seconds) in (0, len(tests)):
        return seconds
    samples: dict[Hashable, list[float]] = defaultdict(list)
    for test in sorted(seconds):  # A partition must come to the same sums in any order.
        for circle in _circles(manifest.tests[test]):
            samples[circle].append(seconds[test])
    means = {circle: sum(values) / len(values) for circle, values in samples.items()}
    return seconds | {
        test: next(means[circle] for circle in _circles(manifest.tests[test]) if circle in means)
        for test in tests
        if test not in seconds
    }


def family(test: Test) -> Hashable:
    """Generated tests differ in their last number: `conv_3_1.mlir`, `conv_3_2.mlir`..."""
    if _shard_count(test.path):
        return test.suite, test.path[:-2], None
    return test.suite, test.path[:-1], _LAST_NUMBER.sub("", "".join(test.path[-1:]))


def kinships(test: Test) -> tuple[Hashable, ...]:
    """Its family, the tests with the same last number in its directory, and that directory.

    A generator that crosses two lists makes a family of each row, and numbers the columns.
    """
    directory = test.suite, test.path[:-1]
    number = _LAST_NUMBER.search("".join(test.path[-1:]))
    return (family(test), (directory, number[0]), directory) if number else (directory,)


def _circles(test: Test) -> tuple[Hashable, ...]:
    return family(test), (test.suite, test.path[:-1]), test.suite, None


def _shard_count(path: Sequence[str]) -> int | None:
    """lit names a GoogleTest shard `PROGRAM/INDEX/COUNT`."""
    is_shard = len(path) > 2 and path[-1].isdecimal() and path[-2].isdecimal()
    return int(path[-1]) if is_shard and len(path[-1]) < 10 else None


class _Index:
    """Finds a test's seconds, and whether it failed lately, in one suite's history."""

    def __init__(self, history: SuiteHistory) -> None:
        self._history = history
        self._programs: dict[tuple[str, ...], tuple[float, bool] | None] = {}

    def find(self, test: Test) -> tuple[float, bool] | None:
        path: str | None = "/".join(test.path)
        if path not in self._history.seconds:
            if test.is_shard:
                return self._share_of_program(test.path)
            path = self._by_folded_case.get("/".join(test.path).casefold())
        return None if path is None else (self._history.seconds[path], path in self._history.failed)

    @cached_property
    def _by_folded_case(self) -> Mapping[str, str]:
        return {path.casefold(): path for path in self._history.seconds}

    @cached_property
    def _by_directory(self) -> Mapping[str, list[str]]:
        paths = defaultdict(list)
        for path in self._history.seconds:
            directory = path.casefold()
            while directory := directory.rpartition("/")[0]:
                paths[directory].append(path)
        return paths

    def _share_of_program(self, path: tuple[str, ...]) -> tuple[float, bool] | None:
        count = _shard_count(path)
        program = path[:-2] if count else path
        if program not in self._programs:
            self._programs[program] = self._whole_program("/".join(program).casefold())
        whole = self._programs[program]
        return whole and (whole[0] / (count or 1), whole[1])

    def _whole_program(self, program: str) -> tuple[float, bool] | None:
        """`results.json` lists a program's cases, and another machine cuts other shards."""
        paths = self._by_directory.get(program)
        if not paths:
            return None
        seconds = self._history.seconds
        wholes = [seconds[p] * count for p in paths if (count := _shard_count(p.split("/")))]
        total = sum(wholes) / len(wholes) if wholes else sum(seconds[path] for path in paths)
        return total, any(path in self._history.failed for path in paths)
