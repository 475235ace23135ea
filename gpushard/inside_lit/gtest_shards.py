"""Gives each case of a GoogleTest shard its own result, although one crashes or hangs the GPU.

A shard runs as in lit until a case ends its process. After a crash, the remaining cases run in a
new process. After a reset nothing that runs can be trusted, so the case is noted in a file, and
the shard's later attempts run it last.
"""

from __future__ import annotations

import bisect
import contextlib
import copy
import itertools
import os
import re
import shlex
from collections import Counter
from typing import Any

import lit.Test
import lit.util
from lit.formats.googletest import GoogleTest

from . import manifest
from .command_watch import Watch
from .gtest_output import CaseRun, names_in, runs_in

_FILTER_CHARACTERS = 100_000
"""Linux allows an argument 128 KiB."""
_SHARD_VARIABLES = ("GTEST_SHARD_INDEX", "GTEST_TOTAL_SHARDS", "GTEST_OUTPUT", "GTEST_SHUFFLE")
_NOT_RUN = "Not run: another case ended the shard"
_NOT_RUN_AGAIN = (
    "An earlier attempt of the shard ended in this case, so it may crash or hang the GPU too.\n"
    "The last attempt ended before it reached this case."
)


def is_stock_shard(test: Any) -> bool:
    execute = getattr(type(test.config.test_format), "execute", None)
    return (
        test.gtest_json_file is not None
        and execute is GoogleTest.execute
        and not test.isExpectedToFail()
    )


def leave_out(cases: list[str], variables: dict[str, str]) -> None:
    """Every shard of a program gets the same filter, so they still share its cases out."""
    wanted, _, unwanted = variables.get("GTEST_FILTER", "").partition("-")
    patterns = [re.sub("[-:/*]", "?", case) for case in cases]  # One `/` stands for a dot.
    variables["GTEST_FILTER"] = f"{wanted or '*'}-{':'.join(filter(None, [unwanted, *patterns]))}"


class ShardAttempt:
    """Stands in for a shard's test format during one attempt."""

    def __init__(self, test: Any, lit_config: Any, watch: Watch, notes_path: str) -> None:
        self._test, self._lit_config, self._watch = test, lit_config, watch
        self._format = test.config.test_format
        self._notes_path = notes_path
        self._runs: list[CaseRun] = []
        self._output = ""
        self._has_stray_failure = False
        """A process failed outside its cases, as when a sanitizer finds a leak."""

    def execute(self, *_: object) -> Any:
        noted = self._read_notes()
        names = self._list_cases() if noted else []
        noted = [name for name in noted if name in names]
        if not noted:
            return self._run_whole()
        self._run_batches(_batches(names, noted))
        self._write_notes()
        is_complete = {run.name for run in self._runs} == {*names} and not self._has_stray_failure
        if is_complete or any(map(_has_failed, self._runs)):
            return self._result(names, noted)
        return self._format.execute(self._test, self._lit_config)  # lit words such a failure.

    def _run_whole(self) -> Any:
        code, self._output = lits_result = self._format.execute(self._test, self._lit_config)
        if not code.isFailure:
            return lits_result
        self._take(runs_in(self._watch.last_output.decode("utf-8", "replace")))
        result = lits_result
        has_died = not os.path.exists(self._test.gtest_json_file)
        if has_died and self._runs and self._runs[-1].is_cut_short and self._watch.go_on():
            names, started = self._list_cases(), {run.name for run in self._runs}
            if started <= {*names}:
                self._run_batches([[name for name in names if name not in started]])
                result = self._result(names, [])
        self._write_notes()
        return result

    def _run_batches(self, batches: list[list[str]]) -> None:
        """Each batch gets a process, and a new one after each crash."""
        for batch in batches:
            while batch:
                ends = list(itertools.accumulate(len(name) + 1 for name in batch))
                count = bisect.bisect(ends, _FILTER_CHARACTERS)
                runs = self._run_cases(batch[:count])
                if self._watch.gpu_is_gone:
                    return
                self._take(runs)
                has_died = bool(runs) and runs[-1].is_cut_short
                if any(map(self._met_a_reset, runs)) or self._watch.ended_at is not None:
                    return
                if has_died and not self._watch.go_on():
                    return
                started = {run.name for run in runs}
                batch = [n for n in batch if n not in started] if has_died else batch[count:]

    def _run_cases(self, names: list[str]) -> list[CaseRun]:
        # In a filter these two characters are syntax, and cannot be escaped.
        patterns = ":".join(re.sub("[-:]", "?", name) for name in names)
        try:
            output, status = self._start(f"--gtest_filter={patterns}")
            code, ending = "FAIL", f"exit: {status}"
        except lit.util.ExecuteCommandTimeoutException as expiry:
            output, status, code, ending = expiry.out, expiry.exitCode, "TIMEOUT", expiry.msg
        wanted = {*names}
        runs = [run for run in runs_in(output) if run.name in wanted]
        if runs and runs[-1].is_cut_short:
            runs[-1] = runs[-1]._replace(code=code, output=f"{runs[-1].output}\n{ending}\n")
        has_failure = any(map(_has_failed, runs))
        self._has_stray_failure |= status != 0 and not has_failure
        if status != 0 or has_failure:
            self._output += f"\n\nSome of the shard's cases, apart:\n--\n{output}\n--\n{ending}\n"
        return runs

    def _take(self, runs: list[CaseRun]) -> None:
        for run in runs:
            self._runs.append(run)
            if self._met_a_reset(run):
                return  # A program that survives a reset fails the cases after it.

    def _met_a_reset(self, run: CaseRun) -> bool:
        return _has_failed(run) and self._watch.tells_of_a_reset(run.output)

    def _suspects(self) -> list[str]:
        return [run.name for run in self._runs if run.is_cut_short or self._met_a_reset(run)]

    def _list_cases(self) -> list[str]:
        """The shard's cases, or none if the program does not list them."""
        rehearsal = copy.copy(self._lit_config)
        rehearsal.noExecute = True
        self._format.execute(self._test, rehearsal)  # This only sets the shard's variables.
        variables = self._test.config.environment
        try:
            listing, status = self._start("--gtest_list_tests")
        except lit.util.ExecuteCommandTimeoutException:
            return []
        with_disabled = variables.get("GTEST_ALSO_RUN_DISABLED_TESTS", "0") != "0"
        names = names_in(listing, with_disabled=with_disabled) if status == 0 else []
        index = int(variables.get("GTEST_SHARD_INDEX", 0))
        return names[index :: int(variables.get("GTEST_TOTAL_SHARDS", 1))]

    def _start(self, option: str) -> tuple[str, int]:
        """Sharding is off, because GoogleTest would shard what the filter leaves."""
        config, variables = self._lit_config, self._test.config.environment
        wrapper = config.valgrindArgs if config.useValgrind else []
        output, _, status = lit.util.executeCommand(
            [*wrapper, *self._format.prepareCmd([self._test.file_path]), option],
            env={name: value for name, value in variables.items() if name not in _SHARD_VARIABLES},
            timeout=manifest.timeout_of(self._test, config),
            redirect_stderr=True,
        )
        return output, status

    def _read_notes(self) -> list[str]:
        """The cases in which earlier attempts ended, the likeliest culprit last."""
        try:
            with open(self._notes_path, encoding="utf-8") as file:
                counts = Counter(file.read().splitlines())
        except FileNotFoundError:
            return []
        return sorted(counts, key=counts.__getitem__)

    def _write_notes(self) -> None:
        if self._suspects():
            with contextlib.suppress(OSError), open(
                self._notes_path, "a", encoding="utf-8"
            ) as file:
                # Reversed, since a later case may only have met what an earlier one did.
                file.writelines(f"{name}\n" for name in reversed(self._suspects()))

    def _result(self, names: list[str], noted: list[str]) -> Any:
        # GTEST_REPEAT runs a case several times, and then a failure counts.
        runs = {run.name: run for run in sorted(self._runs, key=_has_failed)}
        left = {name: CaseRun(name, "SKIPPED", _NOT_RUN) for name in names if name not in runs}
        left.update({n: CaseRun(n, "UNRESOLVED", _NOT_RUN_AGAIN) for n in noted if n in left})
        code = lit.Test.FAIL if any(map(_has_failed, self._runs)) else lit.Test.PASS
        if any(run.code == "TIMEOUT" for run in self._runs):
            code = lit.Test.TIMEOUT
        result = lit.Test.Result(code, self._output.lstrip())
        result.cases = [self._as_test(runs.get(name) or left[name]) for name in names]
        result.cases_not_run = sum(run.code == "SKIPPED" for run in left.values())
        # A reset outside the suspects would otherwise be laid on a case that merely crashed.
        is_explained = not self._watch.has_seen_a_reset or any(map(self._met_a_reset, self._runs))
        if self._suspects() and is_explained:
            result.suspect_case = self._path(self._suspects()[-1])
        return result

    def _as_test(self, run: CaseRun) -> Any:
        shard, output = self._test, run.output if run.output == _NOT_RUN else ""
        if _has_failed(run):
            command = shlex.join([shard.file_path, f"--gtest_filter={run.name}"])
            output = f"Script:\n--\n{command}\n--\n{run.output}"
        case = lit.Test.Test(shard.suite, self._path(run.name), shard.config, shard.file_path)
        case.result = lit.Test.Result(getattr(lit.Test, run.code), output, run.seconds)
        return case

    def _path(self, name: str) -> tuple[str, ...]:
        """As lit names a case, also where it does not shard."""
        return (*self._test.path_in_suite[:-2], *name.split(".", 1))


def _has_failed(run: CaseRun) -> bool:
    return run.code not in ("PASS", "SKIPPED")


def _batches(names: list[str], noted: list[str]) -> list[list[str]]:
    if len(noted) > 1:
        return [[name for name in names if name not in noted], *([name] for name in noted)]
    # It keeps the cases before it, since it may hang only after one of them.
    cut = names.index(noted[0]) + 1
    return [names[cut:], names[:cut]]
