"""Trials, convictions and limits, in the fold and in all that reads it."""

import re

import pytest

from gpushard.model import decisions, events
from gpushard.model.decisions import Health, StopReason, Verdict, VoidReason
from gpushard.model.suite import Case
from gpushard.reports.live.frame import Window, frame
from gpushard.reports.live.progress import Progress
from gpushard.reports.terminal.console import Console
from gpushard.reports.terminal.narrator import Narrator
from gpushard.reports.timing.time_spent import time_spent
from gpushard.store.durations import load_durations
from gpushard.supervisor.remembering import remember_durations
from tests.reports.journals import result


def convict(script, test):
    """One repeat hangs and is void; the next is the failure."""
    script.begin(test, control=True)
    script.now += 1
    script.recover(script.hang())
    last = script.begin(test, control=True)
    script.now += 60
    script.add(decisions.Convicted(test))
    script.finish(last, result("FAIL"), decisions.Overruling("FAIL", "It hangs."))


def bars(script):
    """The kind and the lane of each bar of the timeline."""
    groups = re.findall(r'<g class="(\w+)">(.*?)</g>', script.text("report.html"), re.DOTALL)
    return [(kind, int(y)) for kind, text in groups for y in re.findall(r' y="(\d+)"', text)]


def test_a_convicted_pass_leaves_only_the_failure(script, tmp_path, monkeypatch):
    script.start().plan(["a"], slots=1)
    script.run(0, result(cases=[Case(("a", "one"), result())]), seconds=5)
    progress = Progress(script.log, {})
    progress.catch_up()
    convict(script, 0)
    progress.catch_up()
    assert (progress.finished, progress.failed) == (1, 1)
    assert not script.log.on_trial
    script.stop(Verdict.FAILED, 1)
    script.write()
    assert [(test["name"], test["code"]) for test in script.results] == [("A :: a", "FAIL")]
    assert script.summary["counts"] == {"FAIL": 1}
    (case,) = script.junit.iter("testcase")
    assert [child.tag for child in case] == ["failure", "rerunFailure", "system-out"]
    assert bars(script) == [("passed", 0), ("void", 0), ("failed", 0)]
    assert ": void, then FAIL" in script.text("incidents.txt")

    monkeypatch.setenv("GPUSHARD_STATE_DIR", str(tmp_path / "state"))
    remember_durations(script.log, pytest.fail)
    history = load_durations(["A"], "gfx1100", pytest.fail)["A"]
    assert history.seconds == {"a": 5} and "a" in history.failed


def test_a_merged_run_has_only_the_failure_too(script, gpushard):
    script.start(partition=(1, 1)).plan(2).run(0)
    script.run(1)
    convict(script, 0)
    script.stop(Verdict.FAILED, 1)
    whole = gpushard("merge", script.write().directory, "--run-dir", "whole")
    assert (whole.status, whole.summary["counts"]) == (1, {"FAIL": 1, "PASS": 1}), whole


def test_repeats_fill_slots_and_are_a_cost_of_the_incident(script):
    script.start().plan(2, slots=2)
    script.begin(0), script.begin(1)
    script.recover(script.hang(), seconds=0)
    firsts = [script.begin(0), script.begin(1)]
    script.now += 10
    script.end(firsts[0]), script.end(firsts[1])
    repeats = [script.begin(0, control=True), script.begin(1, control=True)]
    head, row = frame(script.log, Progress(script.log, {}), {}, script.now, Window(100, 24))
    assert "2 on trial" in head.plain and "2/2" in row.plain
    check = script.begin(0, control=True)
    script.now += 10
    for attempt in (*repeats, check):
        script.end(attempt)
    for test, attempt in enumerate(firsts):
        script.add(decisions.Cleared(test), decisions.Finalized(test, attempt, is_plain_pass=True))
    assert not script.log.on_trial and script.log.finals[0].is_plain_pass
    spent = time_spent(script.log)
    assert (spent.seconds, spent.bound_seconds, spent.lost_seconds) == (20, 10, 15)
    assert [lane for kind, lane in bars(script.write()) if kind == "control"] == [0, 1, 2]


def test_a_victim_becomes_a_suspect_when_its_card_is_named_late(script):
    script.start().plan(1)
    attempt = script.begin(0)
    incident = script.hang(gpu=None)
    script.add(decisions.Suspected(incident, 0, attempt))
    script.run(0)
    assert script.write().junit.find(".//flakyFailure").get("type") == "suspect"


def test_a_trial_outlives_its_start_unless_the_test_has_changed(script):
    script.start().plan(2).run(0)
    script.add(events.GpuOpened(script.begin(0, control=True)))
    script.begin(1)
    script.hang()
    assert [a.used_gpu for a in script.log.starts[0].attempts.values()] == [False, True, False]
    assert script.log.on_trial == {0, 1}
    script.start().plan(2, reopened=(0,))
    assert script.log.on_trial == {1}


def test_a_pause_with_no_incident_is_silent_and_its_quarantine_is_not(script):
    script.start(gpus=2).plan(1).run(0)
    script.set_health(Health.RECOVERING, None)
    script.check(None, False)
    script.recover(None, keys=script.keys[:1])
    script.set_health(Health.QUARANTINED, None, script.keys[1:])
    assert script.console == ["GPU 1 is quarantined, and takes no more tests"]
    assert script.write().summary["time"]["lost_to_incidents_seconds"] == 0


@pytest.mark.parametrize("reason", VoidReason)
def test_every_reason_to_run_again_has_its_words(script, reason):
    script.start().plan(1)
    script.add(decisions.Voided(0, script.begin(0), reason))
    assert script.write().junit.find(".//rerunFailure").get("type") == reason.value
    assert bool(script.console) == (reason not in (VoidReason.VICTIM, VoidReason.SUSPECT))


def test_a_warning_is_told_once(script, capfd):
    script.start().plan(1)
    narrator = Narrator(script.log, Console())
    for warning in [decisions.Warned("there is no probe")] * 2:
        script.add(warning)
        narrator.tell(warning)
    assert capfd.readouterr().out == "[gpushard] warning: there is no probe\n"
    assert script.write().text("report.html").count("there is no probe") == 1


@pytest.mark.parametrize(
    ("verdict", "status", "tests"), [(Verdict.INFRASTRUCTURE, 75, 1), (Verdict.FAILED, 1, 2)]
)
def test_too_many_incidents_are_not_survived(script, gpushard, verdict, status, tests):
    script.start(partition=(1, 1)).plan(tests).run(0)
    script.recover(script.hang())
    script.stop(verdict, status, StopReason.MAX_INCIDENTS, "one too many")
    page = script.write().text("report.html")
    assert "--max-incidents" in page and "one too many" in page and "survived" not in page
    assert gpushard("merge", script.directory, "--run-dir", "whole").status == status
