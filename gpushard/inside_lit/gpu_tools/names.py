"""The name under which `--gpu-tool auto` learns about a command.

An interpreter does what its script does, so the script is part of the name. A command of which
one run says nothing about the next has no name, and always takes a slot.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple, Sequence

from .calls import all_calls
from .utilities import LLVM_UTILITIES, UTILITIES

NAMELESS = ""

_LAUNCHERS = frozenset(
    """! { case command do elif else exec for if then until while bazel chrt cmake ctest docker
    find flock gdb ionice lit lldb llvm-lit make mpiexec mpirun nice ninja nohup numactl podman
    py.test pytest setsid srun ssh stdbuf strace sudo taskset time timeout valgrind
    xargs""".split()  # noqa: SIM905
)
_SHELL = re.compile(r"(?:ba|da|k|z)?sh")
_INTERPRETER = re.compile(r"(?:python|pypy|perl|ruby|lua|node|tclsh|julia)[\d.]*")
_HARMLESS_FLAG = re.compile(r"-[BEIOSesux]+")


class SuitePaths(NamedTuple):
    roots: tuple[str, ...]
    """Of the suite's sources, and of its build."""
    own: tuple[str, ...]
    """The test's file, and the directory of its `%t`."""


def name_of(words: Sequence[str], places: SuitePaths) -> str:
    program = os.path.basename(words[0])
    is_shell = _SHELL.fullmatch(program)
    if program in _LAUNCHERS:
        return NAMELESS
    if not (is_shell or _INTERPRETER.fullmatch(program)):
        return _file_name(words[0], places) if "/" in words[0] else program
    rest = [word for word in words[1:] if not _HARMLESS_FLAG.fullmatch(word)]
    if is_shell and rest[1:] and re.fullmatch("-[eux]*c", rest[0]):
        names = {name_of(call.words, places) for call in all_calls(rest[1:2], is_bash=True) or ()}
        return f"{program} -c '{'; '.join(sorted(names))}'" if names and all(names) else NAMELESS
    script = _file_name(rest[0], places) if rest else NAMELESS
    return script and f"{program} {script}"


def is_within(path: str, directory: str) -> bool:
    return f"{os.path.normpath(path)}/".startswith(f"{os.path.normpath(directory)}/")


def _file_name(path: str, places: SuitePaths) -> str:
    """The same in every checkout. Many a suite has several scripts called `run.py`."""
    if not os.path.isabs(path) or any(is_within(path, own) for own in places.own):
        return NAMELESS
    root = next((root for root in places.roots if is_within(path, root)), None)
    name = os.path.relpath(path, root) if root else os.path.basename(path)
    is_namesake = name in UTILITIES and os.path.dirname(path) not in ("/bin", "/usr/bin")
    return f"./{name}" if is_namesake and name not in LLVM_UTILITIES else name
