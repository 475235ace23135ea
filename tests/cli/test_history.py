"""`gpushard history` on archives, good and bad."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpushard.cli.history import command
from gpushard.model.errors import InputError
from gpushard.store import archive
from gpushard.store.cards import CardIncident, CardOutcome, record_run
from gpushard.store.durations import Observation, record_durations
from gpushard.store.journal import VERSION
from tests.reports.journals import Script, result

FORMATS = Path(__file__).parents[1] / "store/formats"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSHARD_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)


def history(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def found(*arguments):
    return json.loads(history("--json", *arguments).stdout)


def night(number, code="PASS"):
    directory = Path(f"builds/{number}/archive/gpushard-runs/row")
    directory.mkdir(parents=True)
    script = (
        Script(directory, 1_780_000_000.0 + 86_400 * number).start().plan(1, commit=f"c{number}")
    )
    script.run(0, result(code))
    script.close()
    return directory


def test_with_nothing_on_record_it_says_so():
    assert "No run is on record" in history("--html", "h.html").stdout
    assert {"suspects": [], "flaky": [], "slower": [], "cards": []}.items() <= found().items()
    assert not Path("state").exists()


def test_a_folder_of_builds_is_read_in_the_order_of_time():
    for number, code in ((9, "PASS"), (10, "FAIL"), (11, "FAIL")):
        night(number, code)
    shutil.make_archive("builds/10", "zip", "builds/10")
    shutil.rmtree("builds/10")
    Path("builds/10.zip").rename("builds/10.ZIP")
    Path("builds/loop").symlink_to(".")
    answer = found("builds", "builds/9/archive/gpushard-runs/row/journal.jsonl")
    assert (answer["runs"], answer["left_out"]) == (3, [])
    assert answer["broken"][0]["since"]["commit"] == "c10"


def test_each_damaged_run_is_named_and_left_out():
    good, garbled, undated, empty = (night(n) / "journal.jsonl" for n in range(4))
    garbled.write_bytes(garbled.read_bytes().replace(b"NodeReady", b"Nod"))
    undated.write_bytes(undated.read_bytes().replace(b'"unix_time":1', b'"unix_time":9999'))
    empty.write_bytes(b"")
    Path("cut.zip").write_bytes(b"PK\3\4 and no more")
    with zipfile.ZipFile("half.zip", "w") as bundle:
        bundle.writestr("\x1b[2Jbad/journal.jsonl", "not ours\n")
        bundle.write(night(4) / "journal.jsonl", "good/journal.jsonl")
    Path("nothing").mkdir()
    places = [
        *(path.parent for path in (good, garbled, undated, empty)),
        "cut.zip",
        "half.zip",
        "nothing",
    ]
    answer = history("--json", *places)
    assert (answer.exit_code, json.loads(answer.stdout)["runs"]) == (0, 2)
    lines = answer.stderr.splitlines()
    assert all(str(place) in line for place, line in zip(places[1:], lines, strict=True))
    assert "\x1b" not in answer.stderr
    with pytest.raises(InputError, match=r"cut.zip as a zip.*1 more"):
        history("cut.zip", "nothing")


def test_a_run_that_has_lost_its_journal_is_named():
    night(0)
    Path("builds/1").mkdir()
    for name in ("summary.json", "report.html"):
        Path("builds/1", name).touch()
    assert ["builds/1 holds no journal" in why for why in found("builds")["left_out"]] == [True]


def test_a_flaky_test_is_repeated_also_once_its_runs_are_gone():
    for number, code in enumerate(("PASS", "FAIL", "PASS", "FAIL", "PASS")):
        night(number, code)
    assert (
        "repro --repeat 50 -- builds/4/"
        in found("builds", "--save", "state/history.sqlite")["flaky"][0]["command"]
    )
    shutil.rmtree("builds")
    command = found("state")["flaky"][0]["command"]
    assert (
        command.startswith("for _ in $(seq 50); do gpushard run ")
        and "--fail-on-incident" in command
    )


def test_a_mistyped_path_is_refused():
    with pytest.raises(InputError, match="there is no buidls"):
        history(night(0), "buidls")


@pytest.mark.parametrize("limit", ["JOURNAL_LIMIT_MB", "ZIP_LIMIT_MB"])
def test_a_zip_that_unpacks_beyond_a_limit_is_not_unpacked(monkeypatch, limit):
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as bundle:
        for number in range(3):
            bundle.writestr(f"{number}/journal.jsonl", bytes((2 << 20) + number))
    monkeypatch.setattr(archive, limit, 1 if limit == "JOURNAL_LIMIT_MB" else 5)
    monkeypatch.setattr(zipfile.ZipFile, "open", pytest.fail)
    with pytest.raises(InputError, match=r"bomb.zip (is over 1|are over 5) MB"):
        history("bomb.zip")


def test_a_file_that_is_no_record_is_not_saved_over():
    Path("notes.txt").write_text("mine " * 100)
    with pytest.raises(InputError, match="give --save another file"):
        history(run := night(0), "--save", "notes.txt")
    with pytest.raises(InputError, match="give --html another"):
        history(run, "--html", "notes.txt/page.html")
    assert Path("notes.txt").read_text() == "mine " * 100


def test_runs_of_every_release_are_read_together():
    answer = found(*FORMATS.glob("version-*/run"))
    assert answer["runs"] == VERSION and "suite :: hangs.test" in [
        b["test"] for b in answer["broken"]
    ]
    assert {card["incidents"] for card in answer["cards"]} == {0}


def test_incidents_that_only_the_cards_record_has_are_joined():
    paths = [f"t{number}" for number in range(5000)]
    record_durations("s", "gfx90a", [Observation(path, 1.0) for path in paths], pytest.fail)
    incidents = [
        CardIncident(f"2026-01-0{day}T03:04:05.000+00:00", "hang", blame, suspects, "/r")
        for day, blame, suspects in (
            (1, "unknown", ["s :: t1", "s :: t2", "and 3 more"]),
            (2, "test", ["s :: t2"]),
            (3, "unknown", ["s :: t1", "s :: t3"]),
        )
    ]
    record_run([CardOutcome("GPU-old", "ci-7", "gfx90a", None, incidents)], pytest.fail)
    answer = found()
    assert [(one["test"], one["incidents"]) for one in answer["suspects"]] == [("s :: t1", 2)]
    assert [(c["id"], c["incidents"], c["shaky"]) for c in answer["cards"]] == [
        ("GPU-old", 2, False)
    ]


@pytest.mark.parametrize("html", ["file/page.html", "record"])
def test_a_bad_page_is_refused_before_the_record_is_written(html):
    night(1)
    Path("file").touch()
    with pytest.raises(InputError, match="give --html another"):
        history("builds", "--save", "record", "--html", html)
    assert not Path("record").exists()
