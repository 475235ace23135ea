"""Several runs, and other programs, on one node."""

import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from gpushard.simulator.node import SimulatedNode
from gpushard.simulator.scenario import ResetStyle
from tests.support.drill import QUICK_RESETS, finish, quarantined
from tests.support.pytest_project import Project
from tests.support.runner import BIN, Runner
from tests.support.suites import Suite


@pytest.fixture
def start(make_suite, gpushard, tmp_path):
    """`start(node, label, *options, tests=1)` is a run whose tests wait for `release(label)`."""

    def start(node, label, *options, tests=1, **more):
        suite = make_suite(node, name=label)
        suite.add_many(tests, f"%runner {label} --until {tmp_path}/{label}.gate")
        return gpushard.start_run(suite, "--jobs-per-gpu=1", *options, **more)

    start.release = lambda label: (tmp_path / f"{label}.gate").touch()
    return start


def cards(node, count):
    """Of each label, once that many tests are running."""
    running = node.wait_for(lambda record: len(record.running) == count, 60).running
    return {use.label: {u.gpu for u in running if u.label == use.label} for use in running}


def test_three_small_runs_land_on_three_cards(make_node, start):
    node = make_node(4)
    runs = {label: start(node, label) for label in "abc"}
    assert len(set.union(*cards(node, 3).values())) == 3
    for label, running in runs.items():
        start.release(label)
        finish(running)


def test_two_runs_for_two_of_three_cards_take_turns(make_node, start, gpushard):
    node = make_node(3)
    runs = {label: start(node, label, "--gpus", "free:2", tests=2) for label in "ab"}
    ((first, held),) = cards(node, 2).items()
    (second,) = runs.keys() - {first}
    holder = rf"gpushard \(\w+, pid {runs[first].process.pid}\)"
    runs[second].wait_for_line(f"waiting for 2 free GPUs; GPUs 0, 1: reserved by {holder}")

    listed = json.loads(gpushard("gpus", "--json", node=node).stdout)["gpus"]
    states = [[user["state"] for user in gpu["users"]] for gpu in listed]
    assert [each.count("reserves") for each in states] == [1, 1, 0]
    assert [gpu["selected"] for gpu in listed] == [False, False, True]
    plain = start(node, "plain", tests=2)
    assert cards(node, 3) == {first: held, "plain": {2}}

    for label in (first, second, "plain"):
        start.release(label)
    assert "not using GPUs 0, 1: reserved by" in finish(plain).stdout
    assert [len(finish(running).summary["gpus"]) for running in runs.values()] == [2, 2]


def test_another_programs_card_is_not_free(make_node, start, gpushard, tmp_path):
    node = make_node(2)
    command = [node.program, "theirs", "--until", tmp_path / "theirs.gate"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as theirs:
        try:
            cards(node, 1)
            assert f"pid {theirs.pid})" in gpushard("gpus", node=node).stdout
            both = start(node, "both", "--gpus=free:2")
            both.wait_for_line(f"waiting for 2 free GPUs; GPU 0: .*pid {theirs.pid}")
            one = start(node, "one", "--gpus=free:1")  # It does not queue behind that.
            assert cards(node, 2)["one"] == {1}
        finally:
            for label in ("theirs", "both", "one"):
                start.release(label)
    finish(one), finish(both)


@pytest.mark.slow
def test_waiting_runs_are_not_held_up_by_their_own_children(make_node, gpushard, tmp_path):
    """pytest loads the conftests while the run waits, and these open the GPU."""
    node = make_node(1)
    hold = [str(node.program), "held", "--until", str(tmp_path / "gate")]
    with subprocess.Popen(hold, stdout=subprocess.DEVNULL) as theirs:
        cards(node, 1)
        runs = []
        for name in "ab":
            project = Project(tmp_path / name, gpushard, node)
            project.cases("def test_a(): pass")
            child = f"subprocess.Popen({hold!r}, stdout=subprocess.DEVNULL, env={{}})"
            start = f"import os, subprocess\nif 'GPUSHARD_GPU' not in os.environ: {child}\n"
            project.write("conftest.py", start, mode="a")
            runs.append(
                project.start(env={"GPUSHARD_OPTS": f"--pytest={BIN}/pytest --gpus=free:1"})
            )
        node.wait_for(lambda record: len(record.running) == 3, 60)
        theirs.kill()
    assert [running.wait(60).status for running in runs] == [0, 0]


@pytest.mark.parametrize(
    "ending", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_a_killed_or_stopped_run_holds_nobody_up(make_node, start, tmp_path, ending):
    node, shared = make_node(1), {"env": {"GPUSHARD_LOCK_DIR": tmp_path}}
    holder = start(node, "holder", "--gpus=free:1", **shared)
    cards(node, 1)
    waiter = start(node, "waiter", "--gpus=free:1", **shared)
    waiter.wait_for_line("waiting for 1 free GPU")
    start.release("waiter")
    holder.signal(ending)
    finish(waiter)
    holder.process.kill()
    holder.wait()


def test_a_waiting_run_can_be_interrupted_and_too_few_cards_are_no_wait(make_node, start):
    node = make_node(1)
    holder = start(node, "holder", "--gpus=free:1")
    cards(node, 1)
    waiter = start(node, "waiter")
    waiter.wait_for_line("waiting for reserved GPUs")
    waiter.signal(signal.SIGINT)
    assert waiter.wait().status == 130
    assert "--gpus free:2, but 1 usable" in finish(start(node, "big", "--gpus=free:2"), 75).stdout
    start.release("holder")
    finish(holder)


def test_a_run_waits_for_the_cards_that_its_wide_tests_need(make_node, start):
    node = make_node(2)
    holder = start(node, "holder", "--gpus=free:1")
    cards(node, 1)
    wide = start(node, "wide", "--multi-gpu=2:.")
    wide.wait_for_line("waiting for reserved GPUs")
    start.release("wide"), start.release("holder")
    assert [finish(running).summary["counts"] for running in (holder, wide)] == [{"PASS": 1}] * 2


def test_a_card_that_was_reserved_while_spare_is_left_alone(make_node, make_suite, start, gpushard):
    node = make_node(2)
    suite = make_suite(
        node,
        loads_runtime=True,
        config="import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)",
    )
    suite.add_many(4)
    plain = gpushard.start_run(suite, "--probe-command", node.probe_command)
    node.wait_for(lambda record: record.probes)
    holder = start(node, "holder", "--gpus=free:1")
    assert cards(node, 1) == {"holder": {1}}
    (suite.path.parent / "go").touch()
    run = finish(plain)
    assert not run.summary["incidents"] and not quarantined(run)
    assert {use.gpu for use in node.record().uses if use.label != "holder"} == {0}
    start.release("holder")
    finish(holder)


@pytest.mark.parametrize("hangers", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_only_the_guilty_run_fails(make_node, make_suite, gpushard, tmp_path, hangers):
    node = make_node(1, resets=ResetStyle(**QUICK_RESETS))
    innocent, guilty = (make_suite(node, name=n, loads_runtime=True) for n in ("good", "bad"))
    innocent.add("a", f"%gpu --until {tmp_path}/gate")
    innocent.add_many(6 * hangers, "%gpu --hold 0.3")
    guilty.add("a")
    names = [guilty.name_of(label) for label in guilty.add_many(hangers, "%gpu --hang", prefix="h")]
    options = "--probe-command", node.probe_command, "--no-fail-fast", "--max-incidents=0"
    beside = gpushard.start_run(innocent, *options, "--jobs-per-gpu=1")
    node.wait_for(lambda record: record.running)
    running = gpushard.start_run(guilty, *options)
    node.wait_for(lambda record: record.resets)
    (tmp_path / "gate").touch()
    assert sorted(finish(running, 1).summary["quarantined_tests"]) == names
    run = finish(beside)
    assert {(i["shared"], i["blame"]) for i in run.summary["incidents"]} == {(True, "unknown")}
    assert "another run on the node may have caused incident" in run.stdout
    assert not quarantined(run) and "suspect:" not in gpushard("quarantine", "list").stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.parametrize("has_lock_dir", [False, True])
def test_two_users_see_each_other(has_lock_dir):
    with tempfile.TemporaryDirectory() as name, SimulatedNode(Path(name, "node"), 1) as node:
        directory, runs = Path(name), []
        shared = {"GPUSHARD_LOCK_DIR": directory if has_lock_dir else None}
        for uid in (1, 65534):
            (home := directory / str(uid)).mkdir()
            runner, suite = Runner(home), Suite(home / "suite", node)
            suite.add("a", f"%gpu --until {directory}/gate")
            subprocess.run(["chmod", "-R", "a+rwX", directory], check=True)
            directory.chmod(0o1777)
            # The capability lets it read a Python that is installed in root's home.
            user = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
            user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
            program = [*user, BIN / "gpushard"]
            runs.append(runner.start_run(suite, "--gpus=free:1", program=program, env=shared))
            node.wait_for(lambda record: record.running or runs[0].process.poll() is not None)
        try:
            runs[1].wait_for_line(rf"reserved by gpushard \(daemon, pid {runs[0].process.pid}\)")
        finally:
            (directory / "gate").touch()
            statuses = [running.wait().status for running in runs]
        assert statuses == [0, 0] and max(use.users for use in node.record().uses) == 1
