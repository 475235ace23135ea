"""The lit test format for pytest suites: finds the files and runs pytest on each."""

from __future__ import annotations

import importlib.util
import json
import os
import shlex
import shutil
import sys
import tempfile
from typing import Any, Iterator, NamedTuple, Sequence

import lit.formats.base
import lit.Test
import lit.util

from .. import manifest
from ..wire import Message
from .cases import (
    WHOLE_FILE,
    PytestCase,
    PytestExit,
    cases_of,
    failures_left,
    has_crashed,
    never_ran,
)

_PLUGIN_DIRECTORY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "plugin")


class _Project(NamedTuple):
    files: dict[tuple[str, ...], list[str]]
    """The names in each directory."""
    options: list[str]
    """Give pytest the rootdir and settings for one file that it has for the whole suite."""


_projects: dict[tuple[str, ...], _Project] = {}
"""Apart from the format, which lit copies for each local config and pickles for each test."""


class Pytest(lit.formats.base.TestFormat):  # type: ignore[misc]
    """Runs what `command` would run in the suite's source root, one file to a process.

    `command` starts pytest, with any options. The default is `pytest` on PATH, or else the pytest
    of lit's own interpreter.
    """

    def __init__(self, command: str | Sequence[str] = ()) -> None:
        words = shlex.split(command) if isinstance(command, str) else command
        self._command = [os.fspath(word) for word in words]
        self._options: list[str] = []

    def getTestsInDirectory(
        self, suite: Any, path: tuple[str, ...], lit_config: Any, config: Any
    ) -> Iterator[Any]:
        for name in self._project(suite, lit_config).files.get(path, ()):
            if name not in config.excludes:
                yield lit.Test.Test(suite, (*path, name), config)

    def getTestsForPath(
        self, suite: Any, path: tuple[str, ...], lit_config: Any, config: Any
    ) -> Iterator[Any]:
        self._project(suite, lit_config)
        yield lit.Test.Test(suite, path, config)

    def execute(self, test: Any, lit_config: Any) -> Any:
        if test.config.unsupported:
            return lit.Test.Result(lit.Test.UNSUPPORTED, "Test is unsupported")
        if lit_config.noExecute:
            return lit.Test.Result(lit.Test.PASS)
        root, file = test.suite.source_root, os.path.join(".", *test.path_in_suite)
        # pytest's default capture would swallow the runtime's last line when the process aborts.
        command = [*self._start(test.config), *self._options, "--capture=sys", file]
        cases, endings = _run_file(command, test, manifest.timeout_of(test, lit_config))
        accounts = "\nThe remaining cases, in a new process:\n".join(map(_account, endings))
        output = f"$ cd {shlex.quote(root)} && {shlex.join(command)}\n{accounts}"
        if not cases:
            return lit.Test.Result(lit.Test.UNSUPPORTED, output)
        parts = [_as_test(test, name, case) for name, case in cases.items()]
        code = lit.Test.FAIL if any(part.isFailure() for part in parts) else lit.Test.PASS
        result = lit.Test.Result(lit.Test.TIMEOUT if endings[-1].timeout else code, output)
        result.cases, result.cases_not_run = parts, len(never_ran(cases))
        return result

    def _start(self, config: Any) -> list[str]:
        if self._command:
            return self._command
        if shutil.which("pytest", path=config.environment.get("PATH")):
            return ["pytest"]
        return [sys.executable, "-m", "pytest"] if importlib.util.find_spec("pytest") else []

    def _project(self, suite: Any, lit_config: Any) -> _Project:
        key = (suite.source_root, *self._command)
        if key not in _projects:
            try:
                _projects[key] = _ask_pytest(self._start(suite.config), suite)
            except (OSError, ValueError) as error:
                lit_config.fatal(f"pytest cannot list the test files of '{suite.name}': {error}")
        self._options = _projects[key].options
        return _projects[key]


def _ask_pytest(command: list[str], suite: Any) -> _Project:
    if not command:
        raise ValueError(
            f"it is neither on PATH nor installed for {sys.executable}; "
            "activate its environment, or name it with Pytest(command=...)"
        )
    listing = [*command, "--collect-only", "--quiet", "--capture=sys", "--gpushard-list"]
    record, ending = _run(listing, suite.source_root, suite.config, timeout=0)
    if ending.status != 0 or not record:
        raise ValueError(f"`{shlex.join(command)}` failed\n{_account(ending)}")
    project = _Project({}, [])
    for entry in record:
        if entry["event"] == "project":
            project.options.append(f"--rootdir={entry['root']}")
            project.options.extend(["-c", entry["ini"]] if entry["ini"] else [])
        elif entry["event"] == "file":
            *directory, name = _path_in_suite(entry["path"], suite.source_root)
            names = project.files.setdefault(tuple(directory), [])
            # With --doctest-modules, pytest lists a test file twice, and lit's configs too.
            if name not in names and not name.startswith("lit."):
                names.append(name)
    return project


def _path_in_suite(path: str, root: str) -> list[str]:
    parts = os.path.relpath(path, os.path.realpath(root)).split(os.sep)
    if parts[0] == os.pardir:
        raise ValueError(f"{path} is outside {root}; move lit.cfg.py to a directory above it")
    if "Output" in parts:
        raise ValueError(f"lit does not look in a directory named Output, which holds {path}")
    return parts


def _run_file(
    command: list[str], test: Any, timeout: int
) -> tuple[dict[str, PytestCase], list[PytestExit]]:
    """After each crash, the cases that are left run in a new process."""
    watch = getattr(test, "gpushard_watch", None)  # Plain lit has none.
    root, config = test.suite.source_root, test.config
    record, ending = _run(command, root, config, timeout)
    latest = cases_of(record, ending)
    cases, endings = dict(latest), [ending]
    while has_crashed(record) and never_ran(latest) and not ending.timeout:
        allowed = failures_left(record, latest.values())
        if allowed == 0 or (watch and not watch.go_on()):
            break
        with _temporary_file(config, "w", "pytest-cases-") as file:
            print(json.dumps(never_ran(latest)), file=file, flush=True)
            options = [f"--gpushard-only={file.name}", f"--maxfail={allowed or 0}"]
            record, ending = _run([*command, *options], root, config, timeout)
        if watch and watch.gpu_is_gone:
            break
        latest = cases_of(record, ending)
        cases.update(latest)
        endings.append(ending)
    return cases, endings


def _run(
    command: list[str], root: str, config: Any, timeout: int
) -> tuple[list[Message], PytestExit]:
    # lit passes on only a few variables, but pytest's users expect all of theirs.
    environment = {**os.environ, **config.environment}
    python_path = [_PLUGIN_DIRECTORY, environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, python_path))
    with _temporary_file(config, "w+b", "pytest-record-") as file:
        command = [*command, "-p", "gpushard_recorder", f"--gpushard-record={file.name}"]
        try:
            stdout, stderr, status = lit.util.executeCommand(
                command, cwd=root, env=environment, timeout=timeout
            )
            ending = PytestExit(status, stdout + stderr)
        except lit.util.ExecuteCommandTimeoutException as expiry:
            ending = PytestExit(expiry.exitCode, expiry.out + expiry.err, expiry.msg)
        return [json.loads(line) for line in file if line.endswith(b"\n")], ending


def _temporary_file(config: Any, mode: str, prefix: str) -> Any:
    """Under gpushard, it goes even if this process is killed."""
    directory = getattr(config, "gpushard_scratch", None)
    return tempfile.NamedTemporaryFile(mode, prefix=prefix, dir=directory)


def _account(ending: PytestExit) -> str:
    timeout = f"Timeout: {ending.timeout}\n" if ending.timeout else ""
    return f"{ending.output}\nExit Code: {ending.status}\n{timeout}"


def _as_test(file: Any, name: str, case: PytestCase) -> Any:
    path = file.path_in_suite if name == WHOLE_FILE else (*file.path_in_suite, name)
    test = lit.Test.Test(file.suite, path, file.config)
    output = "Not run: pytest ended before this case" if case.code == "SKIPPED" else case.output
    test.result = lit.Test.Result(getattr(lit.Test, case.code), output, case.seconds)
    return test
