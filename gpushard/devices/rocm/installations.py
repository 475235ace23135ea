"""Finds where ROCm is installed, by packages or by wheels, without loading it."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_WHEEL = "_rocm_sdk_core"


def find_installations(
    root: Path, environ: Mapping[str, str], interpreter: Sequence[str]
) -> list[Path]:
    """The directories that hold a `lib`, likeliest first. `interpreter` starts the tests' lit."""
    patterns = []
    for prefix in filter(None, (environ.get("ROCM_PATH"), "/opt/rocm")):
        patterns += [_under(root, prefix) + ending for ending in ("", "/core", "/core-[0-9]*")]
    patterns += [f"{site}/{_WHEEL}" for site in _site_patterns(root, environ, interpreter)]
    found = (sorted(glob.glob(pattern), key=_numbers, reverse=True) for pattern in patterns)
    return list(dict.fromkeys(Path(path) for paths in found for path in paths))


def version_of(installation: Path) -> str | None:
    try:
        text = (installation / ".info/version").read_text("ascii", "replace")
    except OSError:
        wheels = installation.parent.glob("rocm_sdk_core-*") if installation.name == _WHEEL else ()
        text = next(iter(wheels), installation).name.partition("core-")[2]
    version = re.match(r"\d+(\.\d+)+", text)
    return version[0] if version else None


def _site_patterns(
    root: Path, environ: Mapping[str, str], interpreter: Sequence[str]
) -> Iterator[str]:
    """Guessed from each Python's path: asking it would cost a process."""
    for entry in filter(None, environ.get("PYTHONPATH", "").split(os.pathsep)):
        yield _under(root, entry)
    for name in (*interpreter, "python3"):
        if "python" in name and (python := shutil.which(name, path=environ.get("PATH"))):
            prefix = os.path.dirname(os.path.dirname(os.path.abspath(python)))
            for base in (prefix, f"{prefix}/local"):
                yield f"{_under(root, base)}/lib/python3*/*-packages"
    if home := environ.get("HOME"):
        yield f"{_under(root, home)}/.local/lib/python3*/site-packages"
    yield from (_under(root, entry) for entry in sys.path if entry.endswith("-packages"))


def _under(root: Path, path: str) -> str:
    """A pattern for just that path, moved under the root."""
    whole = Path(path).absolute()
    return glob.escape(
        str(whole if whole.is_relative_to(root) else root.joinpath(*whole.parts[1:]))
    )


def _numbers(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path)]
