"""Several real runs of one suite, and what the later ones and `gpushard history` say."""

import json
import re
import subprocess
import zipfile

import pytest

from gpushard.simulator.scenario import ResetStyle
from tests.support import googletest
from tests.support.drill import GREPPED_WORDS, QUICK_RESETS, finish, suspects


def history(gpushard, *arguments):
    answer = gpushard("history", "--json", *arguments)
    assert answer.status == 0, answer
    return json.loads(answer.stdout)


def history_lines(run):
    return re.findall(r"(?m)^\[gpushard\] history: (.*)", run.stdout)


@pytest.fixture
def node(make_node):
    return make_node(1, resets=ResetStyle(**QUICK_RESETS))


@pytest.mark.slow
def test_a_test_that_hangs_on_nights_1_and_3_is_named(node, make_suite, gpushard, tmp_path):
    suite = make_suite(node)
    suite.add_many(60, "%gpu --hold 0.9")
    culprit, nights = suite.name_of("t030"), []
    for night in (1, 2, 3):
        hang = f"--hang --tries {node.record().runs_per_label()['t030'] + 1}" * (night != 2)
        suite.add("t030", f"%gpu --hold 0.9 {hang}")
        nights.append(finish(gpushard.start_run(suite, "--probe-command", node.probe_command)))
    first, _, third = nights
    assert len(suspects(first)) > 2 and len(suspects(third)) > 1
    assert suspects(first) & suspects(third) == {culprit}
    assert history_lines(first) == []
    (line,) = history_lines(third)
    assert line.startswith(f"{culprit} has been a suspect before") and "more than chance" in line
    assert line in (third.run_dir / "report.html").read_text()

    recorded = history(gpushard)
    assert [(one["test"], one["incidents"]) for one in recorded["suspects"]] == [(culprit, 2)]
    assert [(card["incidents"], card["shaky"]) for card in recorded["cards"]] == [(2, False)]
    text = gpushard("history").stdout
    assert f"Suspects (1)\n  {culprit}\n" in text and not GREPPED_WORDS.search(text)

    with zipfile.ZipFile(tmp_path / "build-3.zip", "w") as bundle:
        bundle.write(third.run_dir / "journal.jsonl", "archive/row/journal.jsonl")
    gpushard.state_dir.rename(tmp_path / "gone")
    given = history(gpushard, "build-3.zip", *(night.run_dir for night in nights))
    assert (given["runs"], given["suspects"][0]["incidents"]) == (3, 2)
    assert given["cards"][0]["hours"] == recorded["cards"][0]["hours"]
    assert not gpushard.state_dir.exists()


def test_failures_are_marked_and_verdicts_are_not_changed(make_suite, gpushard):
    suite = make_suite()
    verdicts = {"flaky": "PFPF", "broken": "PFFF", "new": "PPPF", "sound": "PPPP"}
    for night in range(4):
        for label, letters in verdicts.items():
            suite.add(label, "true" if letters[night] == "P" else "false")
        run = gpushard.run(suite, "--no-fail-fast")
        assert run.status == (night > 0), run
    assert run.summary["counts"] == {"FAIL": 3, "PASS": 1}
    new, broken, flaky = history_lines(run)
    assert new.startswith("suite :: new.test is a new failure: it passed in the run of ")
    assert re.match("suite :: broken.test has been failing since .*, 3 runs in a row", broken)
    assert flaky == "suite :: flaky.test is flaky: it has failed in 2 of 4 runs"

    page = (run.run_dir / "report.html").read_text()
    assert re.findall('class="badge mark">(.*?)<', page) == ["failing", "flaky", "new"]
    assert gpushard("report", run.run_dir).status == 0
    assert (run.run_dir / "report.html").read_text() == page
    triaged = json.loads(gpushard("triage", "--json", suite.write("log", run.stdout)).stdout)
    assert (triaged["verdict"], len(triaged["failed_tests"])) == ("failed", 3)

    found = history(gpushard)
    assert [one["test"] for one in found["flaky"]] == ["suite :: flaky.test"]
    assert [one["failures"] for one in found["broken"]] == [3, 1]


@pytest.mark.slow
def test_each_line_to_paste_runs_its_test_whatever_the_name(make_suite, gpushard, tmp_path):
    suite = make_suite(name="-it's $(touch owned)")
    labels = {"a'b\"c `touch owned`; <i>\t\\ é": "PFPF", "'); DROP TABLE runs; -- \x1b[2J": "PPFF"}
    suite.add("bystander", "false")
    for night in range(4):
        for label, letters in labels.items():
            suite.add(label, "true" if letters[night] == "P" else "false")
        gpushard.run(suite, "--no-fail-fast", "--gpus", "none")
    found, text = history(gpushard), gpushard("history").stdout
    assert "\x1b" not in text
    (flaky,), (_, broken) = found["flaky"], found["broken"]
    assert [flaky["test"], broken["test"]] == list(map(suite.name_of, labels))
    for command in (flaky["command"], broken["command"]):
        assert f"      {command}\n" in text
        pasted = subprocess.run(
            ["bash", "-c", command], cwd=tmp_path, env=gpushard.environment(), capture_output=True
        )
        assert pasted.returncode == 1, pasted
        assert len(re.findall(rb"(?m)^FAIL: ", pasted.stdout)) == 1, pasted
    assert not list(tmp_path.rglob("owned"))


def test_what_a_guilty_test_did_counts_against_no_card(node, make_suite, gpushard):
    suite = make_suite(node)
    suite.add_many(2)
    suite.add("guilty", "%gpu --hang")
    finish(gpushard.start_run(suite, "--probe-command", node.probe_command), 1)
    found = history(gpushard)
    assert (found["suspects"], [card["incidents"] for card in found["cards"]]) == ([], [0])
    listed = gpushard("quarantine", "list").stdout
    assert re.search(r"\n  no incidents\n  not counted: \d that a guilty test caused\n", listed)
    assert listed.count("culprit: ") == 1


@pytest.mark.slow
def test_a_suspect_that_only_the_cards_record_knows_is_recalled(node, make_suite, gpushard):
    suite = make_suite(node)
    suite.add_many(4, "true")
    for _ in range(2):
        tries = node.record().runs_per_label()["hanger"] + 1
        suite.add("hanger", f"%gpu --hang --tries {tries}")
        run = finish(gpushard.start_run(suite, "--probe-command", node.probe_command))
        (gpushard.state_dir / "history.sqlite").unlink()  # As under gpushard 0.1.0.
    assert history_lines(run)[0].startswith("suite :: hanger.test has been a suspect before")


@pytest.mark.slow
def test_a_resumed_run_and_a_merged_one_each_count_once(make_suite, gpushard, tmp_path):
    suite = make_suite()
    suite.add_many(3, "true")
    suite.add("mended", "false")
    first = gpushard.run(suite)
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/journal.jsonl").write_bytes((first.run_dir / "journal.jsonl").read_bytes())
    suite.add("mended", "true")
    assert gpushard.run(suite, "--resume", first.run_dir).status == 0
    for found in (history(gpushard), history(gpushard, "copy", first.run_dir)):
        assert (found["runs"], found["broken"], found["flaky"]) == (1, [], [])

    parts = [gpushard.run(suite, "--partition", f"{k}/2").run_dir for k in (1, 2)]
    assert gpushard("merge", *parts, "--run-dir", "whole").status == 0
    assert history(gpushard, *parts, "whole")["runs"] == 1


def test_a_saved_record_stands_in_for_the_state_directory(make_suite, gpushard, tmp_path):
    suite = make_suite()
    suite.add_many(2, "true")
    suite.add("wrong", "false")
    first = gpushard.run(suite, "--no-fail-fast")
    history(gpushard, first.run_dir, "--save", "cache/runs.db")
    saved = (tmp_path / "cache/runs.db").read_bytes()
    fresh = {"GPUSHARD_STATE_DIR": tmp_path / "fresh"}
    (suite.path / ".lit_test_times.txt").unlink()
    run = gpushard.run(suite, "--no-fail-fast", "--history", "cache/runs.db", env=fresh)
    assert (
        "has been failing since" in history_lines(run)[0] and "warning: going on" not in run.stdout
    )
    assert b'"expected_from_history":2' in (run.run_dir / "journal.jsonl").read_bytes()
    assert (tmp_path / "cache/runs.db").read_bytes() == saved


@pytest.mark.slow
def test_a_googletest_is_followed_by_case_on_any_number_of_cores(node, make_suite, gpushard):
    suite = make_suite(node, config=googletest.CONFIG)
    googletest.add_executable(suite, "OtherTests", {"Fine": ""})
    googletest.add_executable(suite, "UnitTests", {"A": "", "B": "--fail", "C": ""})
    first = gpushard.run(suite, "--no-fail-fast")
    # A partition cuts the shards for another core count.
    run = gpushard.run(suite, "--no-fail-fast", "--partition=1/1", "--failed-from", first.run_dir)
    assert sorted(run.verdicts) == [f"suite :: ./UnitTests/Gpu/{case}" for case in "ABC"], run
    assert history_lines(run)[0].startswith("suite :: ./UnitTests/Gpu/B has been failing since")
    (broken,) = history(gpushard)["broken"]
    assert r"UnitTests/\d+/\d+" in broken["command"]
