"""Puts the shim before each call of a tool, and takes it out of the test's output."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from typing import Any, NamedTuple, Sequence

from .calls import Call, ToolFinder, all_calls
from .knowledge import Knowledge, ticket
from .names import NAMELESS, SuitePaths, is_within, name_of
from .program_watch import FIRST_DESCRIPTOR, ProgramWatch
from .utilities import UTILITIES

_SHIM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "shim.py")
_SECONDS_FOR_INPUT = 60.0
_OF_BASH = frozenset(
    """alias bg cd command echo false fc fg getopts hash jobs kill printf pwd read test time true
    type umask unalias wait""".split()  # noqa: SIM905
)
"""Its keywords and builtins of which some systems also have a program, which may differ."""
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
        self._insertions: set[str] = set()

    def insert(self, call: Call, text: str) -> None:
        """From the end of a line to its start, so that the other calls keep their columns."""
        line = self.script[call.line]
        self.script[call.line] = f"{line[: call.column]}{text} {line[call.column :]}"
        self._insertions.add(text)

    def restore(self, output: str) -> str:
        """The output with the commands as the test wrote them, so that they can be pasted."""
        for text in self._insertions:
            # lit 15 prints each word in double quotes.
            for inserted in (text, " ".join(f'"{word}"' for word in shlex.split(text))):
                output = output.replace(f"{inserted} ", "")
        return output


class GpuTools:
    def __init__(self, names: Sequence[str], desk_address: str, knowledge: Knowledge) -> None:
        self._has_bash = shutil.which("bash") is not None  # Or lit falls back on sh.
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
        rewritten = Rewritten(script.lines)
        for call in reversed(calls):
            if not self._shim(rewritten, script, call, "", FIRST_DESCRIPTOR):
                return None
        return rewritten if calls else None

    def _rewrite_as_learnt(self, script: Script, started: Sequence[Any]) -> Rewritten | None:
        calls = all_calls(script.lines, is_bash=script.is_bash)
        if calls is None or (script.is_bash and not self._has_bash):
            return None
        test, known = script.test, self.knowledge
        suite, roots = test.suite.config.name, (test.suite.source_root, test.suite.exec_root)
        places = SuitePaths(roots, (test.getSourcePath(), os.path.dirname(script.temp_base)))
        rewritten = Rewritten(script.lines)
        watch = rewritten.watch = ProgramWatch(suite, places, started)
        for call in reversed(calls):
            name = name_of(call.words, places)
            if name not in UTILITIES and known.names_a_tool(suite, call.words[1:]):
                name = NAMELESS  # It may well start that.
            uses_gpu = name == NAMELESS or known.uses_gpu(suite, name)
            descriptor = watch.add(name, uses_gpu, is_negated=call.is_negated)
            if uses_gpu is not False:
                if not self._shim(rewritten, script, call, ticket(suite, name), descriptor):
                    return None
            elif script.is_bash:  # We do not see which process bash starts for it.
                rewritten.insert(call, f"{descriptor}</dev/null")
        return rewritten

    def _shim(
        self, rewritten: Rewritten, script: Script, call: Call, ticket: str, descriptor: int
    ) -> bool:
        """False if it cannot. What a missing tool means, under `not` say, is the shell's to say."""
        program = call.words[0]
        path = _locate(program, script.test.config.environment.get("PATH", ""))
        if is_within(program, os.path.dirname(script.temp_base)):  # Any file there is stale.
            path = program if self._learns and _fails_unless_it_starts(call, script) else None
        elif path is None or not _can_execute(path) or (script.is_bash and program in _OF_BASH):
            return False
        patience = min(_SECONDS_FOR_INPUT, script.timeout / 2 or _SECONDS_FOR_INPUT)
        words = _SHIM, self._desk_address, f"{script.attempt}-{ticket}", patience, descriptor, path
        rewritten.insert(call, shlex.join([*self._python, *map(str, words)]))
        return path is not None

    def _try_interpreter(self) -> str | None:
        """With an empty environment, since a test may set its own LD_LIBRARY_PATH."""
        command = [*self._python, "-c", _TRIAL, self._desk_address]
        trial = subprocess.run(command, env={}, capture_output=True, errors="replace")
        if trial.returncode == 0:
            return None
        cause = trial.stderr.strip().rpartition("\n")[2]
        return f"{self._python[0]} cannot run the shim in an empty environment ({cause})"


def _fails_unless_it_starts(call: Call, script: Script) -> bool:
    is_excused = call.is_negated or any("||" in line for line in script.lines)
    return not (script.is_bash or is_excused) and bool(script.test.config.pipefail)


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
