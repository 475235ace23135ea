"""Finds and reads the journals in run directories, and in zips of them."""

import contextlib
import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from gpushard.model.errors import InputError
from gpushard.model.marks import LAST_UNIX_TIME
from gpushard.store.journal import FILE_NAME
from gpushard.store.run_dir import SUMMARY_NAME, named_run
from gpushard.store.run_log import RunLog

JOURNAL_LIMIT_MB = 1024
ZIP_LIMIT_MB = 4096
"""For all the journals of one zip. Nothing else in it is unpacked."""
_DEPTH = 3
_SEARCH_DEPTH = 8
_LISTED_RUNS = 20
# RuntimeError is for a password or an unknown method.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)

Runs = dict[Path, Callable[[], RunLog]]
"""Where each run is, and how to read it."""


def read_run(place: Path) -> RunLog:
    """`place` may go on past a zip, as in `archive.zip/gfx942`, to choose one of its runs."""
    with runs_in(place) as runs:
        log = runs[run := _only_run(place, runs)]()
    if log.plan is None:
        raise InputError(
            f"the run in {_shown(run)} ended before it had any tests; see its console log"
        )
    return log


@contextlib.contextmanager
def runs_in(place: Path) -> Iterator[Runs]:
    """Those in a zip, or the nearest in a directory. There is at least one."""
    place = named_run(place)
    with contextlib.ExitStack() as stack:
        with _reading(place):
            if place.is_dir():
                runs: Runs = {run: partial(_load, run, run) for run in _runs_below(place)}
            elif archive := next((p for p in (place, *place.parents) if p.is_file()), None):
                if archive.suffix.lower() != ".zip" and not zipfile.is_zipfile(archive):
                    raise InputError(
                        f"{archive} is not a zip; name a run directory, and first unpack any "
                        "other kind of archive"
                    )
                runs = _runs_in_zip(stack.enter_context(zipfile.ZipFile(archive)), archive, place)
            else:
                raise InputError(f"there is no {place}; name a run directory, or a zip of one")
        if not runs:
            raise InputError(f"{place} holds no {FILE_NAME}; name a run directory, or a zip of one")
        yield runs


def search(place: Path) -> list[Path]:
    """Every run directory and zip under a directory, or else `place` itself."""
    found = []
    for directory, below, files in os.walk(place):
        if FILE_NAME in files or {SUMMARY_NAME, "report.html"} <= {*files}:
            found.append(Path(directory))
        else:
            found += [Path(directory, name) for name in files if name.lower().endswith(".zip")]
        if FILE_NAME in files or len(Path(directory).parts) - len(place.parts) >= _SEARCH_DEPTH:
            below.clear()
        # Links are not followed further, since they may form a loop.
        links = (Path(directory, name) for name in below if os.path.islink(Path(directory, name)))
        found += [link for link in links if os.path.isfile(link / FILE_NAME)]
    return sorted(found, key=lambda path: (os.path.islink(path), path)) or [place]


def _runs_below(directory: Path) -> list[Path]:
    for depth in range(_DEPTH + 1):
        journals = sorted(directory.glob("*/" * depth + FILE_NAME))
        if runs := [journal.parent for journal in journals if journal.is_file()]:
            return [run for run in runs if not run.is_symlink()] or runs
    return []


def _only_run(place: Path, runs: Collection[Path]) -> Path:
    if len(runs) > 1:
        listed = "".join(f"\n  {_shown(run)}" for run in sorted(runs)[:_LISTED_RUNS])
        raise InputError(f"{place} holds {len(runs)} runs; name one of them in its place:{listed}")
    return next(iter(runs))


def _runs_in_zip(bundle: zipfile.ZipFile, archive: Path, place: Path) -> Runs:
    # An archiver that follows the `latest` link stores that run twice.
    distinct: dict[tuple[int, int], tuple[Path, zipfile.ZipInfo]] = {}
    for member in bundle.infolist():
        path = PurePosixPath(member.filename.replace("\\", "/").lstrip("/"))
        if path.name == FILE_NAME and (run := archive / path.parent).is_relative_to(place):
            distinct.setdefault((member.CRC, member.file_size), (run, member))
    # zipfile never yields more than the size that is stated.
    sizes = [size for _, size in distinct]
    for what, size, limit_mb in (
        ("journal in {} is", max(sizes, default=0), JOURNAL_LIMIT_MB),
        ("journals in {} are", sum(sizes), ZIP_LIMIT_MB),
    ):
        if size > limit_mb << 20:
            raise InputError(
                f"the {what.format(archive)} over {limit_mb} MB; "
                "if you trust it, unpack it and name the directory"
            )
    return {run: partial(_unpack, bundle, member, run) for run, member in distinct.values()}


def _unpack(bundle: zipfile.ZipFile, member: zipfile.ZipInfo, run: Path) -> RunLog:
    """Only the journal is unpacked, under a name of ours, so a member's path can lead nowhere."""
    with tempfile.TemporaryDirectory() as scratch:
        journal = Path(scratch, FILE_NAME)
        with _reading(run), bundle.open(member) as packed, journal.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
        return _load(Path(scratch), run)


def _load(directory: Path, shown_as: Path) -> RunLog:
    name = _shown(shown_as)
    try:
        log = RunLog.load(directory)
        _check_references(log)
    except InputError as error:
        raise InputError(str(error).replace(str(directory), name)) from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}; check the disk") from None
    except (LookupError, RecursionError):
        raise InputError(f"the journal of {name} contradicts itself; fetch it again") from None
    return log


def _check_references(log: RunLog) -> None:
    ran = {attempt.test for start in log.starts for attempt in start.attempts.values()}
    suspects = {test for incident in log.incidents for test in incident.suspects}
    if log.plan is not None:
        for test in {*range(len(log.plan.manifest.tests)), *log.plan.selected, *log.finals}:
            log.name(test)
    known = range(len(log.plan.manifest.tests) if log.plan else 0)
    times = [(start.record.unix_time, start.last_seconds) for start in log.starts]
    times += [(incident.start.record.unix_time, incident.opened) for incident in log.incidents]
    is_dated = all(0 <= began <= began + seconds < LAST_UNIX_TIME for began, seconds in times)
    if not (is_dated and all(test in known for test in ran | suspects)):
        raise LookupError


@contextlib.contextmanager
def _reading(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot read {_shown(place)}: {error.strerror or error}; check the path"
        ) from None
    except _BAD_ZIP as error:
        raise InputError(
            f"cannot read {_shown(place)} as a zip ({_shown(error)}); "
            "download it again, or name a run directory"
        ) from None


def _shown(value: object) -> str:
    """A member's name may hold anything."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))
