"""Finds the build tree that a test's path belongs to, be it in that tree or among its sources."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path

LITS_IN_A_TREE = ("external/llvm-project/llvm/bin/llvm-lit", "bin/llvm-lit")

_CACHE = "CMakeCache.txt"
_MAPPED_CONFIG = re.compile(r"""^map_config\(r?["']([^"']+)["']""", re.M)
_SOURCE_ROOT = re.compile(r"^CMAKE_HOME_DIRECTORY:INTERNAL=(.+?)\r?$", re.M)
_TAKES_A_PATH = re.compile(r"-o|--[a-z-]*(output|path|filter|filter-out|xfail|xfail-not)")
_MOST_NEIGHBOURS = 500


def enclosing_build() -> str | None:
    here = Path.cwd()
    return next((str(above) for above in (here, *here.parents) if (above / _CACHE).exists()), None)


def builds_for(words: Sequence[str], usual: str | None) -> Iterator[Path]:
    """Those to try, best first. Some of `words` are test paths, and `usual` is the default tree."""
    first = [Path(usual).resolve()] if usual else []
    paths = [
        Path(word).resolve()
        for before, word in pairwise(["", *words])
        if word[:1] != "-" and not _TAKES_A_PATH.fullmatch(before) and _is_a_place(word)
    ]
    for path in paths[-1:]:
        inside = filter(_is_a_build, (path, *path.parents))
        nearby = (build for build in chain(first, _nearby_builds(path)) if _builds(build, path))
        yield from (build for build in chain(inside, nearby) if _is_trusted(build, path))
    yield from first


def _is_trusted(build: Path, test: Path) -> bool:
    """Its lit is about to be executed, so it must be the user's, root's, or the tests' owner's."""
    known = next(filter(os.path.exists, (test, *test.parents)))
    scripts = filter(os.path.exists, (build / name for name in LITS_IN_A_TREE))
    return all(script.stat().st_uid in (os.getuid(), 0, known.stat().st_uid) for script in scripts)


def _is_a_place(word: str) -> bool:
    """lit finds `build/test/a.mlir` in the source tree."""
    return os.path.exists(word) or os.path.isdir(os.path.dirname(word))


def _is_a_build(directory: Path) -> bool:
    return any(os.path.isfile(directory / name) for name in (_CACHE, *LITS_IN_A_TREE))


def _nearby_builds(path: Path) -> Iterator[Path]:
    """Beside each directory above it, or one step further below a `build*`. Newest first."""
    for above in path.parents:
        places = _directories_in(above)
        places += [d for place in places if _is_named_build(place) for d in _directories_in(place)]
        yield from sorted(filter(_is_a_build, places), key=_last_built, reverse=True)


def _directories_in(directory: Path) -> list[Path]:
    with suppress(OSError), os.scandir(directory) as entries:
        found = [Path(entry) for entry in entries if entry.is_dir()]
        return sorted(found, key=lambda place: not _is_named_build(place))[:_MOST_NEIGHBOURS]
    return []


def _is_named_build(directory: Path) -> bool:
    return "build" in directory.name.lower()


def _last_built(build: Path) -> float:
    return max(os.path.getmtime(p) for p in (build, build / ".ninja_log") if os.path.exists(p))


def _builds(build: Path, source: Path) -> bool:
    """By what its lit and CMake's cache say. A tree that says nothing must lie in the sources."""
    roots = [
        (script.parent / config).resolve().parent
        for script in (build / name for name in LITS_IN_A_TREE)
        for config in _MAPPED_CONFIG.findall(_text(script))
    ]
    roots += (Path(root).resolve() for root in _SOURCE_ROOT.findall(_text(build / _CACHE)))
    if not roots and _is_named_build(build):
        roots = [build.parent]
    return any(map(source.is_relative_to, roots))


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
