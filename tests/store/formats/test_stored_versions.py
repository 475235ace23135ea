"""What each format version stored opens whole. If this fails, mend the reader, not the files."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from gpushard.store.cards import load_cards
from gpushard.store.durations import load_durations
from gpushard.store.journal import VERSION, JournalReader
from gpushard.store.programs import load_programs

VERSIONS = sorted(Path(__file__).parent.glob("version-*"))


def read_json(path):
    return json.loads(path.read_bytes())


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def without_additions(now, stored):
    """Later releases may add fields."""
    if isinstance(now, dict) and isinstance(stored, dict):
        return {key: without_additions(now[key], stored[key]) for key in now if key in stored}
    if isinstance(now, list) and isinstance(stored, list) and len(now) == len(stored):
        return [without_additions(*pair) for pair in zip(now, stored, strict=True)]
    return now


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def run_dir(release, tmp_path):
    (tmp_path / "run").mkdir()
    return Path(shutil.copy(release / "run/journal.jsonl", tmp_path / "run")).parent


def test_each_version_is_stored():
    headers = [(path / "run/journal.jsonl").read_text().partition("\n")[0] for path in VERSIONS]
    assert [json.loads(header)["version"] for header in headers] == [*range(1, VERSION + 1)]


def test_every_field_of_every_record_is_read(run_dir):
    """A field that the reader does not know is dropped with no error, so a rename would hide."""
    path = run_dir / "journal.jsonl"
    stored = [json.loads(line) for line in path.read_bytes().splitlines()[1:]]
    reader = JournalReader(path)
    read = [as_json([seconds, record]) for _, seconds, record in reader.entries()]
    reader.close()
    assert without_additions(read, stored) == stored


def test_the_reports_are_rebuilt_as_they_were(release, run_dir, gpushard):
    run = gpushard("report", run_dir)
    assert run.status == 0, run
    summary, stored = read_json(run_dir / "summary.json"), read_json(release / "run/summary.json")
    del stored["time"]["advice"]  # Wording is no promise.
    assert without_additions(summary, stored) == stored
    assert summary["quarantined_tests"] == ["suite :: hangs.test"]
    stored = read_json(release / "run/results.json")
    assert without_additions(read_json(run_dir / "results.json"), stored) == stored


def test_it_can_be_merged(release, run_dir, gpushard):
    run = gpushard("merge", run_dir, "--run-dir", "whole")
    assert run.status == 1, run
    assert run.summary["counts"] == read_json(release / "run/summary.json")["counts"]


def test_the_state_directory_is_read(release, tmp_path, monkeypatch):
    state = shutil.copytree(release / "state", tmp_path / "state")
    monkeypatch.setenv("GPUSHARD_STATE_DIR", str(state))
    cards = load_cards(pytest.fail)
    history = load_durations(["suite"], "gfx1100", pytest.fail)["suite"]

    (durations_file,) = release.glob("state/durations-1/*.json")
    for read, path in ((cards, release / "state/cards.json"), (history, durations_file)):
        stored = read_json(path)["data"]
        assert without_additions(as_json(read), stored) == stored
    assert list(cards.kept_out.values()) == ["its fan rattles"]
    assert any(card.incidents for card in cards.cards)
    assert history.seconds["slow.test"] >= 3
    assert "fails.test" in history.failed
    if (state / "programs.json").exists():
        assert load_programs(["suite"], None, pytest.fail) == {"suite": {"mlir-runner": True}}


def test_a_new_run_keeps_the_state_directory_whole(release, gpushard, make_suite):
    shutil.copytree(release / "state", gpushard.state_dir)
    suite = make_suite(name="another")
    suite.add("a", "true")
    assert "warning: " not in gpushard.run(suite, "--gpus", "none").stdout
    for stored in release.glob("state/**/*.json"):
        copy = gpushard.state_dir / stored.relative_to(release / "state")
        assert copy.read_bytes() == stored.read_bytes()
    found = json.loads(gpushard("history", "--json").stdout)
    assert not any(card["incidents"] for card in found["cards"])  # A guilty test caused all.
    if (release / "state/history.sqlite").exists():
        failed = {
            test["name"]
            for test in read_json(release / "run/results.json")["tests"]
            if test["code"] not in ("PASS", "XFAIL", "UNSUPPORTED")
        }
        assert {one["test"] for one in found["broken"]} == failed


def test_only_a_resume_that_counts_raises_the_version(make_suite, gpushard):
    suite = make_suite()
    suite.add("a", "false")
    run_dir = gpushard.run(suite).run_dir
    journal = run_dir / "journal.jsonl"
    whole = journal.read_bytes()
    old = whole.replace(b'"version":%d}' % VERSION, b'"version":1}', 1) + b'[9.0,{"type":"Ti'
    assert not old.startswith(whole)
    journal.write_bytes(old)

    assert gpushard.run(suite, "--resume", run_dir, "--lit-args=-Dother=1").status == 2
    assert journal.read_bytes() == old

    suite.add("a", "true")
    assert gpushard.run(suite, "--resume", run_dir).status == 0
    assert journal.read_bytes().startswith(whole)
