"""Finds the user's lit, and the interpreter that it runs under."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpushard.cli.find_build import LITS_IN_A_TREE
from gpushard.model.errors import InputError
from gpushard.model.settings import LitCommand

# pip writes this where the interpreter's path is too long for a `#!` line, or holds a space.
_SHELL_TRAMPOLINE = re.compile(r"""'''exec' ["']?(.*?)["']? "\$0" "\$@\"""")


def find_lit(stated: str | None, builds: Iterable[Path]) -> LitCommand:
    """Without its arguments."""
    if stated is not None:
        script = stated if os.path.exists(stated) else shutil.which(stated)
        if script is None or not os.path.isfile(script):
            raise InputError(f"there is no lit at {stated}; correct --lit, or leave it out")
        if (interpreter := _interpreter_of(script)) is None:
            raise InputError(f"{stated} is not lit's Python script; name the script with --lit")
        return LitCommand(interpreter, os.path.abspath(script), ())
    in_trees: dict[str, None] = {}
    for script in (str(build / path) for build in builds for path in LITS_IN_A_TREE):
        in_trees[script] = None
        if os.path.isfile(script) and (interpreter := _interpreter_of(script)):
            return LitCommand(interpreter, os.path.abspath(script), ())
    tried = f"at {' or '.join(in_trees)}" if in_trees else "in a build tree near the tests"
    for script in filter(None, _installed()):
        if os.path.isfile(script) and (interpreter := _interpreter_of(script)):
            return LitCommand(interpreter, os.path.abspath(script), (), tried_first=tried)
    raise InputError(f"cannot find lit on PATH, nor {tried}; name it with --lit")


def _installed() -> Iterator[str | None]:
    yield from map(shutil.which, ("llvm-lit", "lit"))
    for program in (sys.executable, os.path.realpath(sys.argv[0])):  # Where pip has put our own.
        yield str(Path(program).with_name("lit"))


def _interpreter_of(script: str) -> tuple[str, ...] | None:
    """None for what is not lit's script: a binary, a version manager's shim, or gpushard-lit."""
    try:
        with open(script, "rb") as file:
            head = os.fsdecode(file.read(4096)).removeprefix("\ufeff")
    except OSError as error:
        raise InputError(f"cannot read {script}: {error.strerror}; check --lit") from None
    if "\0" in head or "from gpushard" in head:
        return None
    if not head.startswith("#!"):
        return (sys.executable,)
    trampoline = _SHELL_TRAMPOLINE.search(head)
    line = trampoline[1] if trampoline else head[2:].partition("\n")[0].strip()
    words = [line] if os.path.isfile(line) else line.split()
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if word != "-S"]
    if not words or not re.search("python|pypy", os.path.basename(words[0])):
        return None
    # A build tree that was made in another container names a Python that is not here.
    program = shutil.which(words[0])
    return (program, *words[1:]) if program else (sys.executable,)
