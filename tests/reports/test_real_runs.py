"""The reports of real runs on a simulated node."""

import os
import pty
import select
import shutil
import signal

from tests.reports.journals import GREPPED, check_junit
from tests.support.evidence import commands_in_report


def reports_of(run_dir):
    return {p.relative_to(run_dir): p.read_bytes() for p in run_dir.rglob("*") if p.is_file()}


def test_a_hang_and_a_failure_are_told_and_rebuilt_from_the_journal_alone(
    make_node, make_suite, gpushard, tmp_path
):
    node = make_node(2)
    suite = make_suite(node, loads_runtime=True)
    suite.add_many(6)
    culprit = suite.add("culprit", "%gpu --hang --tries 1")
    suite.add("wrong", "false")
    run = gpushard.run(suite, "--probe-command", node.probe_command, "--no-fail-fast")
    assert (run.status, run.summary["counts"]) == (1, {"PASS": 7, "FAIL": 1}), run
    assert not any(word in run.stdout.lower() for word in GREPPED), run
    assert 2 <= run.stdout.count("] incident 1:") <= 5, run
    assert culprit in run.summary["incidents"][0]["suspects"]
    assert "GPU Hang" in (run.run_dir / "incidents.txt").read_text()
    check_junit(run.junit)
    assert run.junit.find(".//testcase[@name='culprit.test']/flakyFailure").get("type") == "suspect"

    copy = tmp_path / "copy"
    copy.mkdir()
    shutil.copy(run.run_dir / "journal.jsonl", copy)
    shutil.rmtree(suite.path)
    assert gpushard("report", copy).status == 0
    assert reports_of(copy) == reports_of(run.run_dir)


def test_the_pasted_line_runs_just_that_test_in_another_checkout_with_one_gpu(
    make_node, make_suite, gpushard, tmp_path
):
    suite = make_suite(make_node(2))
    suite.add_many(3, "true")
    name = suite.add("it's a+b (1) $x", "false")
    inherited = {"LIT_OPTS": "--filter-out=t001 --order=lexical --num-shards=2 --run-shard=1"}
    run = gpushard.run(suite, "--gpus", 1, env=inherited)
    (line,) = commands_in_report(run)
    workstation = tmp_path / "workstation"
    workstation.mkdir()
    suite.path.rename(workstation / suite.path.name)
    options = {"node": make_node(1), "cwd": workstation, "env": inherited}
    again = gpushard("-c", line, program="/bin/bash", **options)
    assert (again.status, again.result_lines) == (1, [("FAIL", name)]), again


def test_a_terminal_that_goes_away_under_the_live_view_costs_no_report(make_suite, gpushard):
    suite = make_suite()
    suite.add("endless", "sleep 600")
    ours, theirs = pty.openpty()
    running = gpushard.start_run(suite, stdout=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    while b"endless.test" not in screen:
        assert select.select([ours], [], [], 30)[0], screen
        screen += os.read(ours, 4096)
    os.close(ours)
    running.signal(signal.SIGTERM)
    run = running.wait()
    assert (run.status, run.summary["not_run"]) == (143, 1) and "Traceback" not in run.stderr, run
