"""Reads what a GoogleTest program prints. One that dies writes no JSON report."""

from __future__ import annotations

import re
from typing import NamedTuple

_RUN = re.compile(
    r"\[ RUN      \] (?P<name>[^\n]+)\n(?P<output>.*?)"
    r"(?:\[ +(?P<word>OK|FAILED|SKIPPED) +\] (?P=name)(?![^\s,])(?:[^\n]*\((?P<ms>\d+) ms\))?|\Z)",
    re.DOTALL,
)
_CODES = {"OK": "PASS", "FAILED": "FAIL", "SKIPPED": "SKIPPED"}
_DISABLED = re.compile(r"(?:^|[./])DISABLED_")


class CaseRun(NamedTuple):
    name: str
    code: str
    output: str
    seconds: float = 0.0
    is_cut_short: bool = False
    """Its process ended in it."""


def runs_in(output: str) -> list[CaseRun]:
    return [
        CaseRun(
            run["name"],
            _CODES.get(run["word"], "FAIL"),
            run["output"],
            int(run["ms"] or 0) / 1000,
            is_cut_short=run["word"] is None,
        )
        for run in _RUN.finditer(output)
    ]


def names_in(listing: str, *, with_disabled: bool) -> list[str]:
    """From `--gtest_list_tests`: the cases that are dealt out to the shards, in that order."""
    names, suite = [], ""
    for line in listing.splitlines():
        name = line.partition("  # ")[0]
        if name.startswith("  "):
            names.append(suite + name[2:])
        else:
            suite = name
    return [name for name in names if with_disabled or not _DISABLED.search(name)]
