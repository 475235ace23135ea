"""Reads a `--history` file: lit's `results.json` or `.lit_test_times.txt`, or a record of runs.

History changes no result, so whatever is wrong with the file is a warning.
"""

import contextlib
import json
import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gpushard.inside_lit import times_file
from gpushard.model.errors import InputError
from gpushard.model.history import ANY_SUITE, History, SuiteHistory
from gpushard.model.past import FAILED, PastRun
from gpushard.model.programs import Programs
from gpushard.store.run_record import RECORD_NAME, RecordError, is_record, read_runs
from gpushard.store.state_dir import Warn
from gpushard.store.text import read_text

PROGRAMS_FIELD = "gpu_programs"
_LIMIT_MB = 256
_LONGEST_SECONDS = 1e7
_FAILURES = ("FAIL", "XPASS", "TIMEOUT", "UNRESOLVED")
_WAY_OUT = "give the results.json or .lit_test_times.txt of an earlier run"


class _Row(NamedTuple):
    suite: str
    path: str
    seconds: float
    failed: bool


def given_record(path: Path) -> Path | None:
    """The record that `--history` names, or that lies in the directory that it names."""
    path = path / RECORD_NAME if os.path.isdir(path) else path
    return path if is_record(path) else None


def read_history_file(path: Path, warn: Warn) -> History:
    record = given_record(path)
    if os.path.isdir(path):
        path /= "results.json"
    if record is not None and (path == record or not os.path.exists(path)):
        with contextlib.suppress(RecordError):  # The run reads it again, and warns then.
            return _gather(_recorded(read_runs(record)))
        return {}
    try:
        text = read_text(path, role="history file", limit_mb=_LIMIT_MB).lstrip()
    except InputError as error:
        warn(f"going on without --history: {error}")
        return {}
    damaged = 0
    if text.startswith("{"):
        try:
            history = _gather(_results(text))
        except (ValueError, RecursionError) as error:
            warn(f"going on without --history: {path} is not whole JSON ({error}); {_WAY_OUT}")
            return {}
    else:
        times, damaged = times_file.parse(text.splitlines())
        history = _gather(_Row(ANY_SUITE, name, abs(s), s < 0) for name, s in times.items())
    if not history:
        warn(f"going on without --history: {path} holds no duration; {_WAY_OUT}")
    elif damaged:
        warn(f"{path} has {damaged} line(s) that are not `SECONDS PATH`, which are ignored")
    return history


def programs_in_results(path: Path) -> Programs:
    """`read_history_file` gives the warnings."""
    path = path / "results.json" if os.path.isdir(path) else path
    with contextlib.suppress(InputError, ValueError, RecursionError):
        text = "" if is_record(path) else read_text(path, role="history file", limit_mb=_LIMIT_MB)
        if PROGRAMS_FIELD in text:
            return msgspec.convert(_document(text.lstrip()).get(PROGRAMS_FIELD, {}), Programs)
    return {}


def _recorded(runs: Iterable[PastRun]) -> Iterator[_Row]:
    """Each test's latest pass gives its duration, and its latest result whether it failed."""
    seconds: dict[str, dict[str, float]] = defaultdict(dict)
    verdicts: dict[str, dict[str, int]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: run.name.began):
        for each in run.results:
            durations = array("f", each.seconds)
            seconds[each.suite].update(compress(zip(each.paths, durations, strict=True), durations))
            verdicts[each.suite].update(zip(each.paths, each.verdicts, strict=True))
    for suite, by_path in seconds.items():
        for path, duration in by_path.items():
            yield _Row(suite, path, duration, verdicts[suite][path] == FAILED)


def _document(text: str) -> dict[str, Any]:
    # Not msgspec: it refuses the NaN and the lone surrogates that lit can write.
    document, _ = json.JSONDecoder(object_hook=_row_or_object, strict=False).raw_decode(text)
    return document if isinstance(document, dict) else {}


def _results(text: str) -> Iterator[_Row]:
    tests = _document(text).get("tests")
    return (row for row in (tests if isinstance(tests, list) else ()) if isinstance(row, _Row))


def _row_or_object(fields: dict[str, Any]) -> object:
    """Drops each test's output as soon as it is parsed."""
    match fields:
        case {"name": str(name), "elapsed": int(seconds) | float(seconds)}:
            suite, _, path = name.partition(" :: ") if " :: " in name else (ANY_SUITE, "", name)
            return _Row(suite, path, seconds, str(fields.get("code")).upper() in _FAILURES)
    return fields


def _gather(rows: Iterable[_Row]) -> History:
    history: History = {}
    for row in rows:
        if 0 <= row.seconds <= _LONGEST_SECONDS:
            suite = history.get(row.suite) or history.setdefault(row.suite, SuiteHistory())
            path = row.path.strip()
            suite.seconds[path] = row.seconds
            if row.failed:
                suite.failed[path] = 1
    return history
