"""A worker: runs one attempt after another through lit, and reports all that it saw."""

from __future__ import annotations

import contextlib
import copy
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import traceback
from typing import TYPE_CHECKING, Any, NoReturn, Sequence

import lit.formats
import lit.Test
import lit.TestRunner
import lit.worker

from . import manifest, results, seams, tree
from .command_watch import FaultWords, Watch, WatchedPopen, by_stem
from .gpu_lookout import GpuLookout
from .gpu_tools import LIT_PREFIX
from .gtest_shards import ShardAttempt, is_stock_shard, leave_out
from .hidden_failures import excused_itself, may_swallow_a_failure
from .timers import Timers
from .wire import Message, Wire

if TYPE_CHECKING:
    from .gpu_tools.rewriting import GpuTools, Rewritten

TIMEOUT_SIGNAL = signal.SIGUSR1
ABORT_SIGNAL = signal.SIGUSR2
GRANT_SIGNAL = signal.SIGURG
"""A tool of the attempt has got its slot, and is about to start."""

_PROGRAM = re.compile(r"(?:^|[|;&])\s*(?:(?:not|--crash|env|!|\w+=\S*)\s+)*([^\s|;&<>]+)", re.M)


class Workshop:
    """What every worker of a pool starts from."""

    def __init__(self, tests: Sequence[Any], lit_config: Any, setup: Message) -> None:
        self.tests = tests
        self.lit_config = lit_config
        self.fault_words = FaultWords(
            by_stem(setup["fault_markers"]), setup["reset_words"], setup["no_device_words"]
        )
        self.device_files: list[str] = setup["device_files"]
        self.scratch: str = setup["scratch"]
        self.run_tag = os.path.basename(self.scratch)
        self.tool_names: list[str] = setup["gpu_tools"]
        self.tools: GpuTools | None = None

    def work(self, wire: Wire) -> NoReturn:
        """Turns a fresh fork of the host into a worker."""
        status = 0
        try:
            _Worker(self, wire).serve()
        except (EOFError, BrokenPipeError, ConnectionResetError):
            pass
        except BaseException:
            traceback.print_exc()
            status = 1
        _leave(status)


def _leave(status: int) -> NoReturn:
    tree.kill_descendants(os.getpid())
    os._exit(status)


class _Attempt:
    def __init__(self, command: Message, watch: Watch) -> None:
        self.id: int = command["attempt"]
        self.is_fresh: bool = command.get("fresh", False)
        self.watch = watch
        self.script = ""
        self.hides_failures = False
        self.fresh_directory: str | None = None
        self.has_slot = False
        self.waited_in_lit = 0.0


class _Worker:
    def __init__(self, workshop: Workshop, wire: Wire) -> None:
        self._workshop = workshop
        self._wire = wire
        self._attempt: _Attempt | None = None
        self._timers = Timers()
        self._lookout = GpuLookout(workshop.device_files, wire)
        self._has_leftovers = False
        self._digests: dict[str, str] = {}
        seams.wrap(lit.TestRunner, "getTempPaths", self._temp_paths)
        seams.wrap(lit.TestRunner, "_runShTest", self._run_script)
        subprocess.Popen = WatchedPopen  # type: ignore[misc]

    def serve(self) -> NoReturn:
        os.setsid()
        tree.adopt_orphans()
        signal.signal(signal.SIGHUP, lambda *_: _leave(0))
        tree.signal_when_parent_dies(signal.SIGHUP)
        for number in (TIMEOUT_SIGNAL, ABORT_SIGNAL):
            signal.signal(number, self._end_attempt)
        signal.signal(GRANT_SIGNAL, lambda *_: self._lookout.slot_came())
        while True:
            command = self._wire.receive()
            if command["type"] == "StartAttempt":
                self._wire.send(self._run(command))
                self._has_leftovers = tree.reap() is not None
            elif command["type"] == "TeachPrograms" and self._workshop.tools:
                self._workshop.tools.knowledge.learn(command)

    def _run(self, command: Message) -> Message:
        lit_config = self._workshop.lit_config
        test = _private_copy(self._workshop.tests[command["test"]])
        watch = Watch.current = Watch(
            self._workshop.fault_words, self._report_line, self._lookout.hurry
        )
        # Other formats parse what their commands print, so they get all of it.
        watch.may_cut_output = isinstance(test.config.test_format, lit.formats.ShTest)
        test.gpushard_watch = watch  # For `Pytest()`, which has its own copy of these modules.
        attempt = self._attempt = _Attempt(command, watch)
        self._timers.limit = manifest.timeout_of(test, lit_config)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (TIMEOUT_SIGNAL, ABORT_SIGNAL))
        digest = self._file_digest(test)
        if test.gtest_json_file is not None:
            with contextlib.suppress(OSError):
                os.remove(test.gtest_json_file)  # An attempt that was killed may have left it.
        if "skipped_cases" in command:
            leave_out(command["skipped_cases"], test.config.environment)
        if is_stock_shard(test):
            notes = os.path.join(self._workshop.scratch, f"shard-{command['test']}.txt")
            test.config.test_format = ShardAttempt(test, lit_config, watch, notes)

        if not (self._workshop.tools and _is_plain_shell_test(test, lit_config)):
            self._take_slot(attempt)
        self._lookout.begin(attempt.id, has_leftovers=self._has_leftovers)
        result = lit.worker._execute(test=test, lit_config=lit_config)
        self._lookout.end(has_passed=result.code is lit.Test.PASS and not test.xfails)
        result.elapsed = max(0.0, result.elapsed - attempt.waited_in_lit)
        watch.finish_files(everything=True)
        sys.stdout.flush()
        self._attempt = None

        statuses = watch.statuses()
        if watch.ended_at is not None:
            statuses.append(-signal.SIGKILL)
        test.setResult(result)
        if attempt.fresh_directory and not test.isFailure():
            shutil.rmtree(attempt.fresh_directory, ignore_errors=True)
        described = results.describe_test(test)
        is_excused = excused_itself(test, described, ran_commands=bool(watch.processes))
        return {
            "type": "AttemptEnded",
            "attempt": attempt.id,
            "result": described,
            "statuses": statuses,
            "hides_failures": attempt.hides_failures or is_excused,
            "programs": _programs(attempt.script) or os.path.basename(test.file_path or ""),
            "file_digest": digest,
        }

    def _take_slot(self, attempt: _Attempt) -> None:
        """For the rest of the attempt. Without `--gpu-tool`, the slot comes unasked."""
        if self._workshop.tools:
            self._wire.send({"type": "SlotWanted", "attempt": attempt.id})
        self._wire.receive()  # The slot, or the order to end.
        attempt.has_slot = True

    def _end_attempt(self, number: int, frame: object) -> None:
        if self._attempt is None or self._attempt.watch.ended_at is not None:
            return
        self._attempt.watch.ended_at = time.monotonic()
        self._lookout.look()
        if number == TIMEOUT_SIGNAL:
            self._timers.expire()
        tree.kill_descendants(os.getpid())

    def _report_line(self, line: str) -> None:
        if self._attempt is not None:
            self._lookout.look()  # So that whoever hears of a fault knows who had the GPU open.
            self._wire.send({"type": "Printed", "attempt": self._attempt.id, "line": line})

    def _file_digest(self, test: Any) -> str:
        if not test.file_path:
            return manifest.file_digest(test.getSourcePath())
        # Many shards share one large executable.
        if test.file_path not in self._digests:
            self._digests[test.file_path] = manifest.file_digest(test.file_path)
        return self._digests[test.file_path]

    def _temp_paths(self, call: seams.LitCall) -> tuple[str, str]:
        """A rerun gets a `%t` of its own: an earlier attempt's files could change its result."""
        directory, base = call.proceed()
        attempt = self._attempt
        if attempt is None or not attempt.is_fresh:
            return directory, base
        fresh = os.path.join(directory, f"{self._workshop.run_tag}-{attempt.id}")
        attempt.fresh_directory = fresh
        return fresh, os.path.join(fresh, os.path.relpath(base, directory))

    def _run_script(self, call: seams.LitCall) -> Any:
        """lit calls this with the RUN lines once all substitutions are made."""
        attempt = self._attempt
        assert attempt is not None
        test, script = call["test"], call["script"]
        # lit 24 deletes the external shell, and so may drop this parameter.
        external = call.get(
            "useExternalSh", getattr(test.config.test_format, "execute_external", False)
        )
        attempt.script = LIT_PREFIX.sub("", "\n".join(script))
        attempt.hides_failures |= may_swallow_a_failure(
            attempt.script, is_bash=external, pipefail=test.config.pipefail
        )
        parts = script, test, external, call["tmpBase"]
        rewritten = None if attempt.has_slot else self._share_slot(attempt, *parts)
        if rewritten is None:
            return call.proceed()
        result = call.proceed(script=rewritten.script)
        result.output = rewritten.restore(result.output)
        return result

    def _share_slot(self, attempt: _Attempt, *parts: Any) -> Rewritten | None:
        """Leaves the waiting to the test's tools if that is safe, and otherwise waits here."""
        from .gpu_tools.rewriting import Script

        tools = self._workshop.tools
        assert tools is not None
        script = Script._make([*parts, attempt.id, self._timers.limit])
        rewritten = tools.rewrite(script, attempt.watch.processes)
        if rewritten is None:
            began = time.monotonic()
            self._take_slot(attempt)
            attempt.waited_in_lit = time.monotonic() - began
        else:
            self._lookout.programs, self._lookout.has_slot = rewritten.watch, False
        return rewritten


def _is_plain_shell_test(test: Any, lit_config: Any) -> bool:
    """Whether all that it runs is in its RUN lines."""
    execute = getattr(type(test.config.test_format), "execute", None)
    return execute is lit.formats.ShTest.execute and not lit_config.useValgrind


def _programs(script: str) -> str:
    return " ".join(sorted({word.rpartition("/")[2] for word in _PROGRAM.findall(script)}))[:200]


def _private_copy(test: Any) -> Any:
    """Stock lit unpickles a test for each run, and relies on it: parsing appends to its lists."""
    test = _with_own_containers(test)
    test.config = _with_own_containers(test.config)
    return test


def _with_own_containers(original: Any) -> Any:
    duplicate = copy.copy(original)
    fields = vars(duplicate)
    for name, value in fields.items():
        if isinstance(value, (list, dict, set)):
            fields[name] = value.copy()
    return duplicate
