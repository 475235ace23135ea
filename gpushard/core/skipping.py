"""Which tests a skip file names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpushard.model.suite import Manifest, TestId

_LONGEST_NAME = 4096


class Skips(NamedTuple):
    tests: set[TestId]
    cases: dict[TestId, tuple[str, ...]]
    """For each GoogleTest shard, the named cases of its program, as in `Suite/Case`."""
    unknown: list[str]
    """The entries that name nothing."""


def find_skipped(manifest: Manifest, entries: Sequence[tuple[str, str]]) -> Skips:
    """An entry is a full name or a path within a suite.

    Case and spacing matter only where they tell two tests apart.
    """
    skips = Skips(set(), {}, [])
    exact: dict[str, list[TestId]] = defaultdict(list)
    loose: dict[str, list[TestId]] = defaultdict(list)
    shards: dict[str, list[TestId]] = defaultdict(list)
    for test, entry in enumerate(manifest.tests if entries else ()):
        for name in (manifest.name(test), "/".join(entry.path)):
            exact[name].append(test)
            loose[_loosely(name)].append(test)
        if entry.is_shard:  # lit names cases after the path less two parts, sharded or not.
            stem = (*entry.path[:-2], "")
            for beginning in {manifest.full_name(entry.suite, stem), "/".join(stem)} - {""}:
                shards[beginning].append(test)
    for whole, bare in entries:
        if tests := exact.get(whole) or exact.get(bare) or loose.get(_loosely(bare)):
            skips.tests.update(tests)
        elif program := next((p for p in _beginnings(bare) if p in shards), None):
            for shard in shards[program]:
                skips.cases[shard] = (*skips.cases.get(shard, ()), bare[len(program) :])
        else:
            skips.unknown.append(bare)
    return skips


def _beginnings(name: str) -> Iterator[str]:
    """Longest first, and each leaves a suite and a case. `PROGRAM/0/2` is some machine's shard."""
    ends = [match.end() for match in re.finditer("/| :: ", name[:_LONGEST_NAME])]
    if not re.search(r"/\d+/\d+$", name[-_LONGEST_NAME:]):
        yield from (name[:end] for end in reversed(ends[:-1]))


def _loosely(name: str) -> str:
    return "".join(name.split()).strip('"').casefold()
