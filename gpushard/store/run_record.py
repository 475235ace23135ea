"""The record of past runs: one SQLite file, in the state directory or carried by a CI job.

It uses SQLite's rollback journal, since WAL does not work on NFS. A run is added whole or not at
all. Whatever is wrong with the file is a `RecordError`.
"""

import contextlib
import hashlib
import os
import time
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from gpushard.model.errors import InputError
from gpushard.model.past import PastRun, SuiteResults
from gpushard.store.retention import Retention
from gpushard.store.state_dir import state_directory

if TYPE_CHECKING:
    from sqlite3 import Connection

RECORD_NAME = "history.sqlite"
VERSION = 1
LIMIT_MB = 1024
_APPLICATION_ID = 0x67707573
_LOCK_SECONDS = 1.5
_MOST_QUIET_RUNS = 10_000
_UNPACKED_LIMIT_MB = 256
_PIECE_PATHS = 256
_SCHEMA = (
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, ended REAL, incidents INTEGER, facts BLOB)",
    "CREATE INDEX runs_by_age ON runs (ended)",
    "CREATE INDEX runs_by_incidents ON runs (incidents, ended)",
    "CREATE TABLE starts (name TEXT PRIMARY KEY, run REFERENCES runs ON DELETE CASCADE)",
    "CREATE INDEX starts_by_run ON starts (run)",
    """CREATE TABLE results (id INTEGER PRIMARY KEY, run REFERENCES runs ON DELETE CASCADE,
        suite TEXT, arch TEXT, began REAL, size INTEGER, columns BLOB)""",
    "CREATE INDEX results_by_run ON results (run)",
    "CREATE INDEX results_by_suite ON results (suite, arch, began, size)",
    # Runs of one suite have nearly the same paths, so those are stored in pieces that runs share.
    "CREATE TABLE pieces (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, paths BLOB)",
    """CREATE TABLE uses (results REFERENCES results ON DELETE CASCADE, place INTEGER,
        piece INTEGER, PRIMARY KEY (results, place)) WITHOUT ROWID""",
    "CREATE INDEX uses_by_piece ON uses (piece)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)


class RecordError(InputError):
    pass


class DamagedRecord(RecordError):
    pass


def in_state_directory() -> Path:
    return state_directory() / RECORD_NAME


def is_record(path: Path) -> bool:
    """By its first bytes, which also tell it from a zip or a `results.json`."""
    if not os.path.isfile(path):
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


def read_runs(path: Path, tests: Mapping[str, Sequence[str]] | None = None) -> list[PastRun]:
    """`tests` has paths by suite. Given those, no other test's results are kept."""
    results_query = "SELECT id, run, columns FROM results WHERE ?1 IS NULL OR suite = ?1"
    uses_query = "SELECT piece FROM uses WHERE results = ? ORDER BY place"
    with _opened(path, writes=False) as database:  # Writers wait meanwhile, so it only fetches.
        if database is None:
            return []
        runs = database.execute("SELECT id, facts FROM runs").fetchall()
        rows = [
            (run, columns, tuple(piece for (piece,) in database.execute(uses_query, [number])))
            for suite in ([None] if tests is None else tests)
            for number, run, columns in database.execute(results_query, [suite])
        ]
        packed = dict(database.execute("SELECT id, paths FROM pieces") if rows else ())

    @cache
    def paths_of(piece: int) -> list[str]:
        return msgspec.msgpack.decode(_unpacked(packed[piece]), type=list[str])

    @cache
    def joined(pieces: tuple[int, ...]) -> list[str]:
        return list(chain.from_iterable(map(paths_of, pieces)))

    with _decoding(path):
        by_id = {number: _run(facts) for number, facts in runs}
        for run, columns, pieces in rows:
            results = msgspec.msgpack.decode(_unpacked(columns), type=SuiteResults)
            results = replace(results, paths=joined(pieces))
            if not len(results.paths) == len(results.verdicts) == len(array("f", results.seconds)):
                raise ValueError("its columns differ in length")
            by_id[run].results.append(results.only(tests[results.suite]) if tests else results)
    return list(by_id.values())


def read_troubled_runs(path: Path, most: int) -> list[PastRun]:
    """The latest that had an incident, without their results."""
    query = "SELECT facts FROM runs WHERE incidents > 0 ORDER BY ended DESC LIMIT ?"
    with _opened(path, writes=False) as database:
        rows = database.execute(query, [most]).fetchall() if database else []
    with _decoding(path):
        return [_run(facts) for (facts,) in rows]


def add_runs(path: Path, runs: Sequence[PastRun], retention: Retention) -> None:
    """Each takes the place of an earlier state of the same run."""
    with _opened(path, writes=True) as database:
        assert database is not None
        for run in runs:
            _add(database, run)
        suites = {(results.suite, run.arch or "") for run in runs for results in run.results}
        _forget(database, suites, retention)


def _add(database: "Connection", run: PastRun) -> None:
    query = "SELECT id, ended FROM starts JOIN runs ON id = run WHERE name = ?"
    twins = {row for start in run.starts for row in database.execute(query, [start])}
    if any(ended > run.ended or (ended == run.ended and not run.results) for _, ended in twins):
        return
    database.executemany("DELETE FROM runs WHERE id = ?", [twin[:1] for twin in twins])
    facts = zlib.compress(msgspec.msgpack.encode(replace(run, results=[])))
    number = database.execute(
        "INSERT INTO runs VALUES (NULL, ?, ?, ?)", [run.ended, len(run.incidents), facts]
    ).lastrowid
    database.executemany("INSERT INTO starts VALUES (?, ?)", [(s, number) for s in {*run.starts}])
    for results in run.results:
        _add_results(database, number, run, results)


def _add_results(
    database: "Connection", number: int | None, run: PastRun, results: SuiteResults
) -> None:
    columns = zlib.compress(msgspec.msgpack.encode(replace(results, paths=[])), 1)
    row = number, results.suite, run.arch or "", run.name.began, len(results.paths), columns
    own = database.execute("INSERT INTO results VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
    for place, piece in enumerate(map(msgspec.msgpack.encode, _pieces(results.paths))):
        digest = hashlib.sha256(piece).digest()[:16]
        if not database.execute("SELECT 1 FROM pieces WHERE digest = ?", [digest]).fetchone():
            database.execute(
                "INSERT INTO pieces VALUES (NULL, ?, ?)", [digest, zlib.compress(piece)]
            )
        database.execute(
            "INSERT INTO uses SELECT ?, ?, id FROM pieces WHERE digest = ?", [own, place, digest]
        )


def _pieces(paths: list[str]) -> Iterator[list[str]]:
    """The paths themselves say where to cut, so that a new test changes only one piece."""
    cuts = (n for n, path in enumerate(paths) if n and not zlib.crc32(path.encode()) % _PIECE_PATHS)
    return (paths[first:end] for first, end in pairwise([0, *cuts, len(paths)]))


def _forget(
    database: "Connection", suites: Iterable[tuple[str, str]], retention: Retention
) -> None:
    # Counted from the newest run, so that old archives can be saved. A wrong clock is not believed.
    (newest,) = database.execute("SELECT max(ended) FROM runs").fetchone()
    oldest = min(time.time(), newest or 0) - retention.days * 86_400
    database.execute("DELETE FROM runs WHERE ended < ?", [oldest])
    database.execute(
        """DELETE FROM runs WHERE id IN
        (SELECT id FROM runs WHERE incidents = 0 ORDER BY ended DESC LIMIT -1 OFFSET ?)""",
        [max(_MOST_QUIET_RUNS, retention.runs)],
    )
    query = "SELECT id, size FROM results WHERE suite = ? AND arch = ? ORDER BY began DESC"
    for suite in suites:
        surplus = _in_order_of_keeping(database.execute(query, suite).fetchall())[retention.runs :]
        database.executemany("DELETE FROM results WHERE id = ?", [[row] for row in surplus])
    database.execute("DELETE FROM pieces WHERE id NOT IN (SELECT piece FROM uses)")


def _in_order_of_keeping(newest_first: Sequence[tuple[int, int]]) -> list[int]:
    """Large and small runs take turns, or a day at a desk would push out every whole run."""
    largest = max((size for _, size in newest_first), default=0)
    counts: Counter[bool] = Counter()
    turns = {}
    for row, size in newest_first:
        counts[is_small := 2 * size < largest] += 1
        turns[row] = counts[is_small]
    return sorted(turns, key=turns.__getitem__)


def _run(facts: bytes) -> PastRun:
    return msgspec.msgpack.decode(_unpacked(facts), type=PastRun)


def _unpacked(packed: bytes) -> bytes:
    """zlib's checksum finds damage, which SQLite would not."""
    unpacker = zlib.decompressobj()
    data = unpacker.decompress(packed, _UNPACKED_LIMIT_MB << 20)
    if not unpacker.eof:
        raise ValueError(f"an entry is cut short, or unpacks beyond {_UNPACKED_LIMIT_MB} MB")
    return data


@contextlib.contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, zlib.error, ValueError, LookupError, TypeError) as error:
        raise DamagedRecord(f"{path} is damaged ({error})") from None


@contextlib.contextmanager
def _opened(path: Path, *, writes: bool) -> Iterator["Connection | None"]:
    """In one transaction. A reader gets None where nothing has been recorded yet."""
    if not writes and _is_absent(path):
        yield None
        return
    try:
        import sqlite3
    except ImportError:  # It is optional when Python is built.
        raise RecordError(f"cannot open {path} (this Python has no sqlite3)") from None
    try:
        if writes:
            path.parent.mkdir(parents=True, exist_ok=True)
        elif path.stat().st_size > LIMIT_MB << 20:
            raise RecordError(f"{path} is over {LIMIT_MB} MB")
        # A reader may write too: it rolls back what a killed run left half done.
        address = f"{path.absolute().as_uri()}?mode={'rwc' if writes else 'rw'}"
        connection = sqlite3.connect(address, _LOCK_SECONDS, isolation_level=None, uri=True)
        with contextlib.closing(connection) as database:
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            is_empty = _check_version(database, path)
            for statement in _SCHEMA if writes and is_empty else ():
                database.execute(statement)
            yield None if is_empty and not writes else database
            database.execute("COMMIT")
    except OSError as error:
        raise RecordError(f"cannot open {path} ({error.strerror})") from None
    except sqlite3.OperationalError as error:
        if str(error).startswith("no such "):
            raise DamagedRecord(f"{path} is damaged ({error})") from None
        raise RecordError(f"cannot {'update' if writes else 'read'} {path} ({error})") from None
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise DamagedRecord(f"{path} is damaged ({error})") from None


def _is_absent(path: Path) -> bool:
    """One in a directory that we may not read is not."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _check_version(database: "Connection", path: Path) -> bool:
    """Returns whether the file is empty."""
    (application,) = database.execute("PRAGMA application_id").fetchone()
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
        return True
    if application != _APPLICATION_ID:
        raise DamagedRecord(f"{path} is not a record of gpushard's")
    if version > VERSION:
        raise RecordError(f"{path} is from a newer gpushard")
    return False
