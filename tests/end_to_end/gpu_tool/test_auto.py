"""`--gpu-tool auto`, judged by the simulated GPUs' record and by the journal's slots."""

import json
import os
import sys

import pytest

from gpushard.store.run_log import RunLog
from tests.support.cluster import launcher, shared_suite

AUTO = ("--gpu-tool=auto", "--jobs-per-gpu=1", "--max-total-jobs=3", "--lit-args=--order=lexical")
ON_GPU = "--hold 0.1"


def script(suite, name, text):
    suite.write(name, f"#!/bin/sh\n{text}\n").chmod(0o755)
    return f"%S/{name}"


def remember(gpushard, **programs):
    gpushard.state_dir.mkdir(exist_ok=True)
    document = {"version": 1, "data": {"suites": {"suite": programs}}}
    (gpushard.state_dir / "programs.json").write_text(json.dumps(document))


def remembered(gpushard):
    return json.loads((gpushard.state_dir / "programs.json").read_text())["data"]["suites"]["suite"]


def slot_holders(run):
    assert run.status == 0, run
    log = RunLog.load(run.run_dir)
    attempts = (a for a in log.starts[0].attempts.values() if a.slot_spans and not a.control)
    return {log.name(attempt.test).split()[-1].removesuffix(".test") for attempt in attempts}


@pytest.mark.parametrize("external", [False, True], ids=["internal", "bash"])
def test_it_learns_within_the_run_and_keeps_the_cap(make_node, make_suite, gpushard, external):
    node = make_node()
    suite = make_suite(node, external=external)
    compile_ = script(suite, "compile", "sleep 0.25; echo kernel")
    wrapper = script(suite, "wrapper", f"mlir-runner wrapped {ON_GPU} --stdin; exit $?")
    replaced = script(suite, "replaced", f"exec mlir-runner replaced {ON_GPU}")
    suite.add_many(8, f"{compile_} | {wrapper} | grep kernel", prefix="a")
    suite.add_many(2, replaced, prefix="b")
    suite.add("c-compiles", f"{compile_} | grep kernel")
    suite.add("d-plain", "echo a | cat")

    run = gpushard.run(suite, *AUTO)

    assert {name[0] for name in slot_holders(run)} == {"a", "b"}
    assert node.record().peak_users() == 1
    assert remembered(gpushard) == {"compile": False, "wrapper": True, "replaced": True}
    learnt = "GPU tools: replaced (new), wrapper (new); harmless: compile (new)"
    assert f"[gpushard] --gpu-tool auto has learnt {learnt}\n" in run.stdout


def test_what_may_differ_from_test_to_test_keeps_its_slot(make_node, make_suite, gpushard):
    suite = make_suite(make_node())
    harmless = dict.fromkeys(["launch", "sh harmless", "sh -c 'launch'"], False)
    remember(gpushard, **harmless, **{"mlir-runner": True})
    script(suite, "harmless", "true")
    suite.add("harmless", "sh %S/harmless")
    suite.add("other-script", f"sh {script(suite, 'other', 'true')}")
    suite.add("inline", "%python -c pass")
    suite.add("built", "cp /bin/true %t", "%t")
    suite.add("launched", f"{script(suite, 'launch', 'true')} mlir-runner")
    suite.add("in-text", "sh -c '%S/launch mlir-runner'")
    suite.add("launcher", "timeout 9 sleep 0")
    for number in range(4):
        suite.add(f"refused{number}", f"not {script(suite, 'refuses', 'sleep 0.15; exit 1')}")

    holders = slot_holders(gpushard.run(suite, *AUTO))

    assert {"other-script", "inline", "built", "launched", "in-text", "launcher"} < holders
    assert "harmless" not in holders and "refuses" not in remembered(gpushard)


@pytest.mark.parametrize(
    ("external", "text", "note", "then"),
    [
        (False, "exec {}", "but has opened the GPU; it is a GPU tool from now on", True),
        (True, "exec {}", "but has opened the GPU; it is a GPU tool from now on", True),
        (False, "{} &", "but something in its test opened the GPU", None),
    ],
)
def test_a_harmless_program_that_opens_the_gpu_is_so_no_more(
    make_node, make_suite, gpushard, external, text, note, then
):
    suite = make_suite(make_node(), external=external)
    remember(gpushard, changed=False, **{"mlir-runner": True})
    suite.add("a", "%gpu", script(suite, "changed", text.format("mlir-runner a --hold 0.6")))

    run = gpushard.run(suite, *AUTO[:-1], "--lit-args=-a")

    assert f"note: changed was thought harmless, {note}" in run.stdout, run
    assert remembered(gpushard).get("changed") is then
    assert "/dev/null" not in run.stdout


def test_a_child_that_outlives_its_wrapper_keeps_the_slot(make_node, make_suite, gpushard):
    node = make_node()
    suite = make_suite(node)
    suite.write(
        "wrapper.py",
        "import os, subprocess, time\n"
        "child = subprocess.Popen(['mlir-runner', 'child', '--hold', '0.4'])\n"
        "while not os.path.exists(f'/proc/{child.pid}/fd/5'): time.sleep(0.01)\n",
    )
    remember(gpushard, **{f"{os.path.basename(sys.executable)} wrapper.py": True})
    suite.add_many(3, "%python %S/wrapper.py | cat")
    assert len(slot_holders(gpushard.run(suite, *AUTO))) == 3
    assert node.record().peak_users() == 1


def test_bash_keeps_its_own_words_and_runs_a_script_that_the_test_wrote(make_suite, gpushard):
    suite = make_suite(external=True)
    suite.add("keyword", "time cd %S")
    suite.add("builtin", "kill -l TERM 9 | grep KILL")
    suite.add("stale", "echo 'exit 0' > %t", "%t")
    suite.write("Output/stale.test.tmp", "#!/bin/sh\n").chmod(0o755)
    run = gpushard.run(suite, *AUTO)
    assert run.status == 0, run


def test_a_name_given_by_hand_settles_it_for_the_tests_that_call_it(
    make_node, make_suite, gpushard, tmp_path
):
    suite = make_suite(make_node())
    remember(gpushard, asks=True)
    # Two of these end only if they run at once, which one slot would forbid.
    asks = script(
        suite, "asks", f"touch {tmp_path}/$1; until [ -e {tmp_path}/$2 ]; do sleep .1; done"
    )
    suite.add("a", f"{asks} a b", "%gpu")
    suite.add("b", f"{asks} b a", "%gpu")
    suite.add("c", "true")
    assert slot_holders(gpushard.run(suite, *AUTO, "--gpu-tool=mlir-runner")) == {"a", "b"}


def test_history_carries_it_to_a_machine_that_keeps_nothing_and_its_remote_node(
    make_node, make_suite, gpushard, tmp_path
):
    node, suite = make_node(), shared_suite(make_suite)
    remember(gpushard, compile=False)
    suite.add("compiles", script(suite, "compile", "true"))
    suite.add("runs", f"%gpu {ON_GPU}")
    first = gpushard.run(suite, launcher(node), *AUTO)
    assert slot_holders(first) == {"runs"}
    assert gpushard("history", "--save", tmp_path / "record", first.run_dir).status == 0

    for number, history in enumerate((first.run_dir / "results.json", tmp_path / "record")):
        bare = {"GPUSHARD_STATE_DIR": os.fspath(tmp_path / f"bare-{number}")}
        run = gpushard.run(suite, launcher(node), *AUTO, "--history", history, env=bare)
        assert slot_holders(run) == {"runs"}
        assert "GPU tools: mlir-runner; harmless: compile\n" in run.stdout


def test_tune_counts_slots_and_repro_takes_the_option(make_node, make_suite, gpushard, tmp_path):
    node = make_node()
    suite = make_suite(node)
    remember(gpushard, meet=False)
    # These end only if they run at once, which one job would forbid.
    meet = script(
        suite, "meet", f"touch {tmp_path}/$1; until [ -e {tmp_path}/$2 ]; do sleep .1; done"
    )
    name = suite.add("a", f"{meet} a b", "%gpu")
    suite.add("b", f"{meet} b a", "%gpu")
    options = ("--gpu-tool=auto", "--max-total-jobs=2")

    tuned = gpushard("tune", suite, "--counts=1", "--repeats=1", *options, node=node)

    assert (tuned.status, node.record().peak_users()) == (0, 1), tuned
    run = gpushard.run(suite, *options)
    again = gpushard("repro", run.run_dir, name, "--test-path", suite, options[0], node=node)
    assert (again.status, again.stdout.count("PASS: ")) == (0, 1), again


def test_a_run_without_the_option_measures_the_time_before_the_gpu(make_node, make_suite, gpushard):
    suite = make_suite(make_node())
    suite.add("compiles", f"sh -c 'sleep 0.5; echo' | %gpu --stdin {ON_GPU}")
    (attempt,) = RunLog.load(gpushard.run(suite).run_dir).starts[0].attempts.values()
    assert 0.5 <= attempt.seconds_before_gpu < attempt.seconds
