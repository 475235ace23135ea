"""Takes out of a config's values what only says where the checkout lies, or which card it sees."""

from __future__ import annotations

import functools
import os
import re
import shutil
import sys
from typing import Callable, Iterable

_CHARACTER = r"[\w.+@~=-]"
_NAMES = rf"(?:/+{_CHARACTER}+)*"
# Not in the middle of a word, a URL or another path, nor after `%t`; but after a flag such as -I.
_START = r"(?:(?<![\w%}\\./+~>-])|(?<=(?<![\w/])-[A-Za-z]))"
_ADDRESS = re.compile(r" at 0x[0-9a-f]+>")
_PIN = re.compile(r"""(_VISIBLE_DEVICES|GPUSHARD_GPU)=['"]?[\w,-]+""")


def path_normaliser(roots: Iterable[str], temp_dir: str) -> Callable[[object], str]:
    """Two checkouts then agree, whatever their names, depths and layouts.

    A path within one of the suites' `roots` keeps its place there: `<suite>/Inputs/a.bin`. Any
    other keeps its last name: `.../opt`. Of a directory above a root, not even that is left, nor
    of a path in `temp_dir`, whose name may be random, unless it is a program.
    """
    suites = {form(root) for root in roots for form in (os.path.abspath, os.path.realpath)}
    known = {temp_dir, *suites, *(above for root in suites for above in _directories_above(root))}
    # A workspace's name may hold spaces, so these are matched whole, longest first.
    choices = "|".join(map(re.escape, sorted(known - {"/"}, key=len, reverse=True)))
    path = re.compile(rf"{_START}(?:({choices})(?!{_CHARACTER})|(/{_CHARACTER}+))({_NAMES})")

    def rewrite(match: re.Match[str]) -> str:
        directory, top, rest = match.groups()
        if directory in suites:
            return f"<suite>{rest}"
        if directory == temp_dir and not shutil.which(match[0]):
            return "<tmp>"
        if top and not os.path.isdir(top):  # Such as a pattern for sed.
            return match[0]
        return f".../{os.path.basename(rest)}" if rest else "<dir>"

    @functools.lru_cache(maxsize=None)  # Every local config repeats its parent's values.
    def normalise(text: str) -> str:
        text = _PIN.sub(r"\1=", text)
        return path.sub(rewrite, _ADDRESS.sub(">", text.replace(sys.executable, "<python>")))

    return lambda value: normalise(str(value))


def _directories_above(path: str) -> Iterable[str]:
    while path != os.path.dirname(path):
        path = os.path.dirname(path)
        yield path
