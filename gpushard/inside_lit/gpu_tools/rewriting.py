"""Puts the shim before each call of a tool, and takes it out of the test's output."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from typing import Any, NamedTuple, Sequence

from .calls import Call, ToolFinder, all_calls
from .knowledge import UTILITIES, Knowledge, ticket
from .names import NAMELESS, SuitePaths, is_within, name_of
from .program_watch import FIRST_DESCRIPTOR, ProgramWatch

_SHIM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "shim.py")
_SECONDS_FOR_INPUT = 60.0
_TRIAL = "import _socket, select, sys; _socket.socket(_socket.AF_UNIX).connect(sys.argv[1])"


class Script(NamedTuple):
    """An attempt's RUN lines, once lit has made its substitutions."""

    lines: Sequence[str]
    test: Any
    is_bash: bool
    temp_base: str
    attempt: int
    timeout: float


class Rewritten:
    def __init__(self, script: Sequence[str]) -> None:
        self.script = list(script)
        self.watch: ProgramWatch | None = None
        self._insertions: set[tuple[str, ...]] = set()

    def insert(self, line: int, column: int, words: Sequence[str]) -> None:
        text = self.script[line]
        self.script[line] = f"{text[:column]}{shlex.join(words)} {text[column:]}"
        self._insertions.add(tuple(words))

    def restore(self, output: str) -> str:
        """The output with the commands as the test wrote them, so that they can be pasted."""
        for words in self._insertions:
            # lit 15 prints each word in double quotes.
            for inserted in (shlex.join(words), " ".join(f'"{word}"' for word in words)):
                output = output.replace(f"{inserted} ", "")
        return output


class GpuTools:
    def __init__(self, names: Sequence[str], desk_address: str, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self._learns = "auto" in names
        self._finder = ToolFinder([name for name in names if name != "auto"])
        self._desk_address = desk_address
        self._python = [os.path.realpath(sys.executable), "-IS"]
        self.obstacle = self._try_interpreter()
        """Why no test can use the shim, if that is so."""

    def rewrite(self, script: Script, started: Sequence[Any]) -> Rewritten | None:
        """None if the test must hold its slot throughout. `started` is for `ProgramWatch`."""
        preload = script.test.config.environment.get("LD_PRELOAD")
        if self.obstacle or preload not in (None, os.getenv("LD_PRELOAD")):
            return None
        if self._learns and not self._finder.is_mentioned(script.lines):
            return self._rewrite_as_learnt(script, started)
        calls = self._finder.calls(script.lines, is_bash=script.is_bash)
        return self._shim(script, [(call, NAMELESS) for call in calls]) if calls else None

    def _rewrite_as_learnt(self, script: Script, started: Sequence[Any]) -> Rewritten | None:
        calls = all_calls(script.lines, is_bash=script.is_bash)
        if calls is None:
            return None
        test, known = script.test, self.knowledge
        suite, own = test.suite.config.name, os.path.dirname(script.temp_base)
        places = SuitePaths(
            (test.suite.source_root, test.suite.exec_root), (test.getSourcePath(), own)
        )
        shimmed, harmless, unknown, negated = [], set(), set(), set()
        for call in calls:
            name = name_of(call.words, places)
            if name not in UTILITIES and known.names_a_tool(suite, call.words[1:]):
                name = NAMELESS  # It may well start that.
            uses_gpu = name == NAMELESS or known.uses_gpu(suite, name)
            if uses_gpu is False:
                harmless.add(name)
                continue
            shimmed.append((call, name))
            unknown.update([name] * (uses_gpu is None))
            negated.update([name] * call.is_negated)
        rewritten = self._shim(script, shimmed)
        if rewritten is not None:
            names = _distinct_names(shimmed)
            rewritten.watch = ProgramWatch(
                suite, places, names, harmless, unknown, negated, started
            )
        return rewritten

    def _shim(self, script: Script, calls: list[tuple[Call, str]]) -> Rewritten | None:
        config, suite = script.test.config, script.test.suite.config.name
        patience = min(_SECONDS_FOR_INPUT, script.timeout / 2 or _SECONDS_FOR_INPUT)
        names, rewritten = _distinct_names(calls), Rewritten(script.lines)
        for call, name in reversed(calls):
            path = _locate(call.words[0], config.environment.get("PATH", ""))
            # What a missing tool means, under `not` for one, is for the shell to say.
            if path is None or not _can_execute(path):
                if not (self._learns and _must_be_built(call, script)):
                    return None
                path = call.words[0]
            request = f"{script.attempt}-{ticket(suite, name)}"
            words = self._desk_address, request, patience, FIRST_DESCRIPTOR + names.index(name)
            rewritten.insert(call.line, call.column, [*self._python, _SHIM, *map(str, words), path])
        return rewritten

    def _try_interpreter(self) -> str | None:
        """With an empty environment, since a test may set its own LD_LIBRARY_PATH."""
        command = [*self._python, "-c", _TRIAL, self._desk_address]
        trial = subprocess.run(command, env={}, capture_output=True, errors="replace")
        if trial.returncode == 0:
            return None
        cause = trial.stderr.strip().rpartition("\n")[2]
        return f"{self._python[0]} cannot run the shim in an empty environment ({cause})"


def _distinct_names(calls: list[tuple[Call, str]]) -> list[str]:
    return list(dict.fromkeys(name for _, name in calls))


def _must_be_built(call: Call, script: Script) -> bool:
    """Whether it is the test's own `%t`, and the test fails either way if that cannot start."""
    if script.is_bash or call.is_negated or any("||" in line for line in script.lines):
        return False
    is_own = is_within(call.words[0], os.path.dirname(script.temp_base))
    return is_own and bool(script.test.config.pipefail)


def _locate(program: str, search_path: str) -> str | None:
    """None if the answer depends on the working directory, which the test may change."""
    for directory in [""] if "/" in program else search_path.split(os.pathsep):
        path = os.path.join(directory, program)
        if not os.path.isabs(path):
            return None
        if os.path.exists(path):
            return path
    return None


def _can_execute(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            head = file.read(256)
    except OSError:
        return False
    interpreter = re.match(rb"#![ \t]*([^ \t\n\0]+)", head)
    is_loadable = os.access(interpreter[1], os.X_OK) if interpreter else head.startswith(b"\x7fELF")
    return is_loadable and os.access(path, os.X_OK)
