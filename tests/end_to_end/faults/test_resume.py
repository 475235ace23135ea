"""--resume runs what has no final result, of the same suite only, and reports on the whole."""

import shutil
import signal

import pytest

from gpushard.simulator.kfd import FakeGpu
from gpushard.simulator.scenario import Defect
from tests.support.drill import PATIENCE_S, WAITS_FOR_A_RESET, failures, finish, incidents
from tests.support.waiting import wait_until


def add_tests(drill):
    drill.add_many(2, prefix="a")
    drill.add("held", WAITS_FOR_A_RESET)
    drill.add("z")


def killed_half_way(drill):
    add_tests(drill)
    running = drill.start()
    drill.wait_until_running("held")
    running.wait_for_line(r"\(2 of 4\)", PATIENCE_S)
    running.signal(signal.SIGKILL)
    return running.wait()


def labels_shown(run):
    return sorted(name.split()[-1].removesuffix(".test") for _, name in run.result_lines)


def files_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "tail",
    [
        pytest.param(b'[9.5,{"type":"Finalized","te', id="torn-line"),
        pytest.param(b'[9.5,{"ty' + bytes(8192) + b'ed"}]\n' + bytes(4096), id="power-cut"),
    ],
)
def test_after_a_crash_that_damaged_the_end_of_the_journal(make_drill, gpushard, tail):
    drill = make_drill(1, jobs=1)
    killed = killed_half_way(drill)
    with (killed.run_dir / "journal.jsonl").open("ab") as journal:
        journal.write(tail)
    run = drill.resume(killed)

    assert labels_shown(run) == ["held", "z"]
    assert run.summary["counts"] == {"PASS": 4}
    assert "(4 of 4)" in run.stdout
    summary = run.summary
    assert gpushard("report", run.run_dir).status == 0
    assert run.summary == summary


def test_on_another_node_with_other_paths_and_other_gpus(make_drill, tmp_path):
    first = make_drill(1, jobs=1, config="config.substitutions[:] = config.substitutions[:1]")
    other = make_drill(
        [FakeGpu(unique_id=7), FakeGpu(unique_id=8)],
        config="config.substitutions[:] = config.substitutions[:1]",
    )
    for drill in (first, other):
        for label in ("a", "b", "c", "d"):
            drill.add(label, f"mlir-runner {label}")
    first.node.break_gpu(0, Defect.HANGS, from_use=3)
    stopped = first.run(expect=75)
    stopped.run_dir = shutil.move(stopped.run_dir, tmp_path / "moved")
    shutil.rmtree(first.suite.path)
    run = other.resume(stopped)

    assert run.summary["counts"] == {"PASS": 4}
    assert labels_shown(run) == ["c", "d"]
    assert other.record.runs_per_label()["c"] >= 5, "the suspect's trial goes on"
    assert [gpu["id"] for gpu in run.summary["gpus"]] == [gpu.uuid for gpu in other.node.gpus]
    assert run.summary["incidents"] == stopped.summary["incidents"]
    assert run.summary["incidents"][0]["gpu_id"] == first.node.gpus[0].uuid


def test_after_a_node_that_was_refused_before_any_plan(make_drill):
    drill = make_drill(1)
    drill.add_many(2)
    refused = drill.run("--expect-gpus", 2, expect=75)
    assert drill.resume(refused).summary["counts"] == {"PASS": 2}


def test_another_suite_is_refused_and_the_run_stays_as_it_was(make_drill):
    drill = make_drill(1, jobs=1)
    killed = killed_half_way(drill)
    before = files_of(killed.run_dir)
    resume = ("--resume", killed.run_dir)

    assert "layout=nhwc" in drill.refused(*resume, "--lit-args=-D layout=nhwc").stderr
    assert "selected tests" in drill.refused(*resume, "--lit-args=--filter=z").stderr
    other = make_drill([FakeGpu(arch="gfx942")])
    add_tests(other)
    assert "gfx1100, then gfx942" in other.refused(*resume).stderr
    assert files_of(killed.run_dir) == before
    assert other.record.uses == []


@pytest.mark.slow
def test_a_finished_run_runs_only_the_tests_whose_files_have_changed(make_drill):
    drill = make_drill(1, jobs=1, resets={"kills_forks": True, "window_s": 0.05})
    drill.add("a-kept")
    drill.add("b-edited")
    fails = drill.add("fails", "%gpu --fail")
    hangs = drill.add("hangs", "%gpu --hang")
    kills = drill.add("kills", "sh -c 'kill -9 $PPID'")
    first = drill.run("--no-fail-fast", expect=1)
    verdicts, uses = first.verdicts, len(drill.record.uses)
    assert failures(first) == {fails: "FAIL", hangs: "FAIL", kills: "UNRESOLVED"}

    unchanged = drill.resume(first, expect=1)
    assert (unchanged.verdicts, len(drill.record.uses)) == (verdicts, uses)
    assert unchanged.summary["quarantined_tests"] == [hangs]

    edited = ["b-edited", "fails", "hangs", "kills"]
    for label in edited:
        drill.add(label, "%gpu", header="mended")
    mended = drill.resume(first)
    assert labels_shown(mended) == edited
    assert mended.summary["counts"] == {"PASS": 5}
    assert (mended.run_dir / "quarantined-tests.txt").read_text() == ""


def test_a_resumed_run_keeps_its_incidents(make_drill):
    drill = make_drill(1, jobs=1)
    drill.add("sometimes", "%gpu --hang --tries 1")
    run = drill.resume(drill.run(), "--fail-on-incident", expect=1)
    assert incidents(run) == [(0, "unknown")]


@pytest.mark.slow
def test_an_earlier_failure_wins_over_a_node_that_cannot_start(make_drill):
    drill = make_drill(1, jobs=1)
    drill.add("a")
    drill.add("fails", "%gpu --fail")
    drill.add("later", "%gpu --endless")
    first = drill.run(expect=1)
    drill.node.break_gpu(0, Defect.SILENT)
    drill.resume(first, "--recovery-timeout", 0.5, "--stall-timeout", 0.5, expect=1)


def test_a_second_resume_is_refused_while_the_first_runs(make_drill):
    drill = make_drill(1, jobs=1)
    killed = killed_half_way(drill)
    drill.node.add_arguments("z", f"--until {drill.gate()}")
    running = drill.start("--resume", killed.run_dir)
    drill.wait_until_running("z")
    assert "another gpushard is running" in drill.refused("--resume", killed.run_dir).stderr
    drill.gate().touch()
    assert finish(running, resumed=True).summary["counts"] == {"PASS": 4}


def test_of_resumes_that_start_together_one_runs(make_drill):
    drill = make_drill(1)
    drill.add("held", f"%gpu --until {drill.gate()}")
    run_dir = drill.run("--expect-gpus", 2, expect=75).run_dir
    rivals = [drill.start("--resume", run_dir) for _ in range(2)]
    assert wait_until(lambda: any(rival.process.poll() for rival in rivals), PATIENCE_S)
    drill.gate().touch()

    assert sorted(rival.wait(PATIENCE_S).status for rival in rivals) == [0, 2]
    assert drill.record.runs_per_label() == {"held": 1}


def test_a_resumed_run_that_is_killed_leaves_no_earlier_verdict(make_drill, gpushard):
    drill = make_drill(1, jobs=1)
    drill.add("edited", "true")
    passed = drill.run()
    drill.add("edited", WAITS_FOR_A_RESET)
    running = drill.start("--resume", passed.run_dir)
    drill.wait_until_running("edited")
    running.signal(signal.SIGKILL)
    running.wait()

    assert not (passed.run_dir / "summary.json").exists()
    assert gpushard("report", passed.run_dir).status == 0
    assert (passed.summary["verdict"], passed.summary["not_run"]) == ("interrupted", 1)


@pytest.mark.parametrize("option", ["--no-execute", "--xfail=bad.test", "--ignore-fail"])
def test_results_that_mean_something_else_are_not_taken_over(make_drill, option):
    drill = make_drill(1)
    drill.add("bad", "false")
    lenient = drill.run(f"--lit-args={option}")
    run = drill.refused("--resume", lenient.run_dir)
    assert f"the lit options (only in the first: {option})" in run.stderr


def test_a_local_config_that_has_changed_is_another_suite(make_drill):
    drill = make_drill(1)
    drill.add("sub/bad", "false")
    local = drill.suite.path / "sub" / "lit.local.cfg"
    local.write_text("config.unsupported = True")
    unsupported = drill.start().wait(PATIENCE_S)
    local.unlink()
    assert "what the configs make of" in drill.refused("--resume", unsupported.run_dir).stderr


def test_a_resume_does_not_forgive_an_incident_that_failed_the_run(make_drill):
    drill = make_drill(1)
    drill.add("once", "%gpu --hang --tries 1")
    drill.resume(drill.run("--fail-on-incident", expect=1), expect=1)


def test_a_skip_file_does_not_erase_an_earlier_failure(make_drill, tmp_path):
    drill = make_drill(1, jobs=1)
    drill.add("a")
    bad, skipped = drill.add("bad", "false"), drill.add("skipped", "%gpu --endless")
    red = drill.run(expect=1)
    (tmp_path / "skip").write_text(f"{bad}\n{skipped}\n")
    run = drill.resume(red, "--skip-file", tmp_path / "skip", expect=1)
    assert (failures(run), run.summary["skipped"], run.summary["not_run"]) == ({bad: "FAIL"}, 1, 0)
