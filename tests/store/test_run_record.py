import multiprocessing
import os
import random
import signal
import sqlite3
from contextlib import closing, suppress

import msgspec
import pytest
from msgspec.structs import replace

from gpushard.core.trends.survey import find_trends
from gpushard.reports.history.document import as_json
from gpushard.store import run_record
from gpushard.store.retention import Retention, retention
from gpushard.store.run_record import DamagedRecord, RecordError, add_runs, read_runs
from tests.reports.journals import HOSTILE
from tests.support.past import past_run

SQL = "'); DROP TABLE runs; --"
fork = multiprocessing.get_context("fork")


@pytest.fixture
def record(tmp_path):
    return tmp_path / "odd ?#% name/history.sqlite"


def add(record, *runs, **limits):
    add_runs(record, runs, Retention(**limits))


def with_results(record):
    return sorted(run.name.commit for run in read_runs(record) if run.results)


def test_a_run_comes_back_whole_whatever_its_names(record):
    verdicts, incident = {SQL: "F", HOSTILE: "P"}, ("GPU-0", {HOSTILE: 0.5})
    run = past_run(0, verdicts, {HOSTILE: 1.5}, suite=SQL + HOSTILE, incidents=[incident])
    add(record, run)
    assert msgspec.to_builtins(read_runs(record)) == msgspec.to_builtins([run])
    (only,) = read_runs(record, {SQL + HOSTILE: [SQL, "absent"]})[0].results
    assert (only.paths, only.verdicts) == ([SQL], b"F")


def test_reading_makes_no_file(record):
    assert read_runs(record) == [] and not record.parent.exists()


def test_a_resumed_run_takes_the_place_of_its_first_start_in_any_order(record):
    first = past_run(0, {"t": "F"})
    resumed = replace(past_run(0, {"t": "P"}), starts=[*first.starts, "2"], ended=first.ended + 9)
    add(record, first, resumed, first)
    assert [run.results[0].verdicts for run in read_runs(record)] == [b"P"]


def test_results_are_kept_by_count_and_incidents_by_age(record):
    for night in (-400, -300, 0, 1, 2):
        add(record, past_run(night, {f"t{night}": "P"}, incidents=[("GPU-0", {})]), runs=2)
    add(record, past_run(3, suite="B"), past_run(4, arch="gfx90a"), runs=2)
    assert with_results(record) == ["c1", "c2", "c3", "c4"]
    assert sorted(r.name.commit for r in read_runs(record) if r.incidents) == [
        "c-300",
        "c0",
        "c1",
        "c2",
    ]
    with closing(sqlite3.connect(record)) as database:
        assert database.execute("SELECT count(*) FROM pieces").fetchone() == (3,)


def test_a_clock_that_is_years_ahead_forgets_nothing(record, monkeypatch):
    monkeypatch.setattr(run_record.time, "time", lambda: past_run(2).ended)
    add(record, past_run(0), past_run(5000))
    assert with_results(record) == ["c0", "c5000"]


def test_small_runs_push_out_at_most_half_of_the_whole_ones(record):
    add(record, *(past_run(night, dict.fromkeys("abc", "P")) for night in range(4)), runs=4)
    add(record, *(past_run(night) for night in range(4, 10)), runs=4)
    assert with_results(record) == ["c2", "c3", "c8", "c9"]


def test_the_file_stops_growing(record):
    sizes = []
    for night in range(0, 600, 10):
        paths = {f"{random.Random(night + n).random()}": "P" for n in range(500)}
        add(record, past_run(-600 + night, paths), runs=5, days=100)
        sizes.append(record.stat().st_size)
    assert sizes[-1] <= 1.1 * sizes[20]


def test_runs_that_end_at_once_are_all_added(record):
    barrier = fork.Barrier(8)

    def work(night):
        barrier.wait()
        add(record, past_run(night))

    writers = [fork.Process(target=work, args=[night]) for night in range(8)]
    for step in (fork.Process.start, fork.Process.join):
        list(map(step, writers))
    assert len(read_runs(record)) == 8


def test_a_writer_that_is_killed_halfway_changes_nothing(record):
    add(record, past_run(0))

    def runs():
        for night in range(1, 60):  # More than SQLite keeps in memory, so that the file changes.
            yield past_run(night, {os.urandom(200).hex(): "P" for _ in range(300)})
        os.kill(os.getpid(), signal.SIGKILL)

    before = record.read_bytes()
    writer = fork.Process(target=add_runs, args=[record, runs(), Retention()])
    writer.start(), writer.join()
    assert writer.exitcode == -9 and record.read_bytes() != before
    assert with_results(record) == ["c0"]


def test_a_newer_record_is_left_alone(record):
    add(record, past_run(0))
    with closing(sqlite3.connect(record)) as database:
        database.execute(f"PRAGMA user_version = {run_record.VERSION + 1}")
    before = record.read_bytes()
    with pytest.raises(RecordError, match="newer gpushard") as refusal:
        add(record, past_run(1))
    assert not isinstance(refusal.value, DamagedRecord) and record.read_bytes() == before


def test_no_damage_raises_anything_but_a_record_error(record):
    incident = "GPU-0", {"t": 0.1}
    add(record, *(past_run(n, {"t": "PF"[n % 2]}, incidents=[incident]) for n in range(8)))
    whole, rng, refused = record.read_bytes(), random.Random(0), 0
    used = [place for place, byte in enumerate(whole) if byte]
    for _ in range(400):
        damaged = bytearray(whole)
        for place in rng.sample(used, 3):
            damaged[place] = rng.randrange(256)
        record.write_bytes(damaged)
        try:
            as_json(find_trends(read_runs(record)), [])
        except RecordError:
            refused += 1
        with suppress(RecordError):
            add(record, past_run(9))
    assert refused > 100


@pytest.mark.parametrize(("value", "runs"), [("", 100), (" 7 ", 7), ("0", None), ("many", None)])
def test_the_bound_can_be_set_and_a_bad_one_loses_nothing(monkeypatch, value, runs):
    monkeypatch.setenv("GPUSHARD_HISTORY_RUNS", value)
    warnings = []
    assert retention(warnings.append) == (runs or 100_000, 365)
    assert len(warnings) == (runs is None)
