"""Describes the discovered tests as plain data: `model.suite.Manifest` on the other side."""

from __future__ import annotations

import hashlib
import itertools
import os
import sys
from typing import TYPE_CHECKING, Any, Callable, Iterator

from . import times_file
from .paths import path_normaliser
from .wire import Message, encode

if TYPE_CHECKING:  # It imports lit, which some users of this module do not have.
    from .shelf import Shelf

_TESTS_A_PIECE = 500
_VERDICT_OPTIONS = {
    "noExecute": "--no-execute",
    "ignoreFail": "--ignore-fail",
    "xfail": "--xfail",
    "xfail_not": "--xfail-not",
    "exclude_xfail": "--exclude-xfail",
    "unsupported": "--unsupported",
    "unsupported_not": "--unsupported-not",
    "maxRetriesPerTest": "--max-retries-per-test",
    "update_tests": "--update-tests",
    "useValgrind": "--vg",
    "valgrindLeakCheck": "--vg-leak",
}


class ManifestWriter:
    """Iterating gives the `Described` message in pieces, so that no pool ever holds it whole."""

    def __init__(self, shelf: Shelf, lit_config: Any, options: Any, temp_dir: str) -> None:
        import lit.Test

        self._shelf, self._lit_config, self._options = shelf, lit_config, options
        self._suites = list(dict.fromkeys(test.suite for test in shelf.samples))
        roots = [root for suite in self._suites for root in (suite.source_root, suite.exec_root)]
        normalise = path_normaliser(roots, temp_dir)
        groups = lit_config.parallelism_groups
        limits = self._limits = {str(k): v for k, v in groups.items() if v is not None}
        # A config's own code may fail, or load a GPU runtime, so it runs as part of the load.
        has_code = any(callable(test.config.parallelism_group) for test in shelf.samples)
        self._groups = [_group_of(test, limits) for test in shelf] if has_code else None
        parameters = (parameter.partition("=") for parameter in options.user_params)
        self._head: Message = {
            "lit_version": list(lit.__versioninfo__),
            "suites": [_describe_suite(suite, normalise) for suite in self._suites],
            "parameters": {name: normalise(value) for name, _, value in parameters},
            "verdict_options": _verdict_options(options),
            "group_limits": limits,
            "result_codes": [
                [code.name, code.label, bool(code.isFailure)]
                for code in dict.fromkeys(lit.Test.ResultCode.all_codes())
            ],
            "warnings": lit_config.numWarnings,
            "config_digests": _config_digests(shelf.samples, normalise),
        }

    def digest(self) -> str:
        """Of all that must be equal in every pool."""
        suites = [[s["name"], s["features"], s["substitutions"]] for s in self._head["suites"]]
        others = [self._head[field] for field in ("lit_version", "parameters", "config_digests")]
        return _checksum([suites, self._shelf.names_digest, others])

    def __iter__(self) -> Iterator[bytes]:
        empty = encode({"type": "Described", "manifest": {**self._head, "tests": []}})
        before, bracket, after = empty.rpartition(b"]")
        yield before
        entries, comma = self._entries(), b""
        while piece := list(itertools.islice(entries, _TESTS_A_PIECE)):
            yield comma + encode({"": piece})[len(b'{"":[') : -len(b"]}\n")]
            comma = b","
        yield bracket + after

    def _entries(self) -> Iterator[list[object]]:
        numbers = {suite: number for number, suite in enumerate(self._suites)}
        times = {suite: times_file.read(suite) for suite in self._suites}
        for position, test in enumerate(self._shelf):
            stated = -test.previous_elapsed if test.previous_failure else test.previous_elapsed
            yield [
                numbers[test.suite],
                test.path_in_suite,
                test.file_path,
                timeout_of(test, self._lit_config) or self._options.maxIndividualTestTime,
                self._groups[position] if self._groups else _group_of(test, self._limits),
                stated or times[test.suite].get("/".join(test.path_in_suite), 0.0),
                test.gtest_json_file is not None,
            ]


def _verdict_options(options: Any) -> list[str]:
    found = []
    for field, flag in _VERDICT_OPTIONS.items():
        value = getattr(options, field, None)  # Not every lit has each.
        if isinstance(value, list):
            found += [f"{flag}={name}" for name in value if name]
        elif value:
            found.append(flag if value is True else f"{flag}={value}")
    return sorted(found)


def _checksum(value: object) -> str:
    return hashlib.sha256(encode({"value": value})).hexdigest()


def file_digest(path: str) -> str:
    """Tells `--resume` whether a test's file has changed. Empty if it has none."""
    checksum = hashlib.sha256()
    try:
        with open(path, "rb", buffering=0) as file:
            for chunk in iter(lambda: file.read(1 << 16), b""):
                checksum.update(chunk)
    except OSError:
        return ""
    return checksum.hexdigest()[:16]


def timeout_of(test: Any, lit_config: Any) -> int:
    # lit 23 moved the limit from the run to each config.
    if "maxIndividualTestTime" in type(test.config).__init__.__code__.co_varnames:
        return int(test.config.maxIndividualTestTime or 0)
    return int(lit_config.maxIndividualTestTime or 0)


def _describe_suite(suite: Any, normalise: Callable[[object], str]) -> Message:
    return {
        "name": suite.config.name,
        "source_root": suite.source_root,
        "exec_root": suite.exec_root,
        **_describe_config(suite.config, normalise),
    }


def _config_digests(tests: list[Any], normalise: Callable[[object], str]) -> dict[str, str]:
    """A directory that only one pool finds unsupported would go untested there, and green."""
    first_tests = {test.config: test for test in reversed(tests)}
    return {
        f"{config.name} :: {os.path.dirname('/'.join(test.path_in_suite))}": _checksum(
            [bool(config.unsupported), _describe_config(config, normalise)]
        )[:16]
        for config, test in first_tests.items()
    }


def _describe_config(config: Any, normalise: Callable[[object], str]) -> Message:
    return {
        "features": sorted(normalise(feature) for feature in config.available_features),
        # Sorted, because configs fill this list from sets, whose order differs by process.
        "substitutions": sorted(
            [normalise(getattr(pattern, "pattern", pattern)), normalise(replacement)]
            for pattern, replacement in config.substitutions
        ),
    }


def _group_of(test: Any, limits: dict[str, int]) -> str | None:
    group = test.config.parallelism_group
    if callable(group):
        group = group(test)
    return sys.intern(str(group)) if group is not None and str(group) in limits else None
