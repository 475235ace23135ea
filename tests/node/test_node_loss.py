"""Nodes that die, freeze or are cut off, and supervisors that only seem to."""

import os
import select
import signal
import subprocess
import time

import psutil
import pytest

from gpushard.node.protocol import SILENCE_SECONDS
from tests.support.cluster import (
    agent_of,
    assert_each_passed_once,
    far_away,
    incidents,
    launcher,
    shared_suite,
    wait_until_busy,
)
from tests.support.waiting import wait_until


def connection_to(running, node):
    below = psutil.Process(running.process.pid).children(recursive=True)
    address = f"{node.root.name}.socket"
    return next(p for p in below if p.cmdline()[3:5] == ["connect", address])


def test_the_tests_of_lost_nodes_run_elsewhere(make_node, suite, gpushard, tmp_path):
    """All three kinds of loss share one wait."""
    nodes = healthy, frozen, cut_off, killed = [make_node() for _ in range(4)]
    first_gate, last_gate = tmp_path / "first", tmp_path / "last"
    labels = suite.add_many(4)
    healthy.add_arguments("*", f"--until {first_gate}")
    frozen.add_arguments("*", f"--until {first_gate} --fail")
    for node in (cut_off, killed):
        node.add_arguments("*", "--endless")
    launchers = [launcher(node, *far_away(gpushard, node)) for node in nodes]
    running = gpushard.start_run(suite, *launchers, "--jobs-per-gpu", 1)
    wait_until_busy(*nodes, tests=1)

    sleeper = agent_of(gpushard, frozen)
    sleeper.suspend()
    connection_to(running, cut_off).suspend()
    agent_of(gpushard, killed).kill()
    lost_at = time.monotonic()
    healthy.add_arguments("*", f"--until {last_gate}")
    first_gate.touch()
    running.wait_for_line(r"node 3 .*without a goodbye")
    for number in (1, 2):
        running.wait_for_line(rf"node {number} .*has not answered")
    assert time.monotonic() - lost_at < 15
    assert [use.outcome for use in cut_off.record().uses] == ["killed"]

    assert [use.outcome for use in frozen.record().uses] == ["wrong-result"]
    sleeper.resume()  # With a failure to report, too late.
    assert wait_until(lambda: sleeper.status() == psutil.STATUS_ZOMBIE)
    last_gate.touch()
    run = running.wait()
    assert_each_passed_once(run, suite, labels)
    assert incidents(run) == [("node-lost", None)] * 3
    assert not any(gpu["quarantined"] for gpu in run.summary["gpus"])
    for node in (cut_off, killed):
        [first] = node.record().uses
        assert first.end < healthy.record().of(first.label)[0].start
    [ended] = cut_off.record().uses
    assert ended.end < lost_at + SILENCE_SECONDS - 2, "it was not ended by the agent's own clock"


@pytest.mark.slow
def test_with_no_node_left_the_run_can_be_resumed(make_node, suite, gpushard):
    first, second = make_node(), make_node()
    labels = suite.add_many(4)
    first.add_arguments("t002", "--endless")
    running = gpushard.start_run(suite, launcher(first), "--jobs-per-gpu", 1)
    first.wait_for(lambda record: record.of("t002"))
    agent_of(gpushard, first).terminate()
    run = running.wait()
    assert run.status == 75, run
    last_line = run.stdout.splitlines()[-1]
    assert last_line.startswith("[gpushard] infrastructure: no node is left"), run
    assert "its agent got SIGTERM" in last_line
    finished = [name for _, name in run.result_lines]

    run = gpushard.run(suite, launcher(second), "--resume", run.run_dir)
    assert run.status == 0, run
    assert run.verdicts == {suite.name_of(label): "PASS" for label in labels}
    ran_again = [suite.name_of(use.label) for use in second.record().uses]
    assert finished and sorted(finished + ran_again) == sorted(run.verdicts)


@pytest.mark.slow
def test_a_paused_supervisor_loses_no_node(make_node, make_suite, gpushard, tmp_path):
    """Two runs share one wait: one is stopped, and nobody reads the other's stdout."""
    gate = tmp_path / "gate"
    stopped_node, blocked_node = make_node(), make_node()
    # In one tree, each run's lit would write over the other's script.
    quiet, suite = (shared_suite(make_suite, name=name, external=True) for name in "ab")
    for each in (quiet, suite):
        each.add("patient", f"%gpu --until {gate}")
    suite.add("wordy", "seq 100000")
    stopped = gpushard.start_run(quiet, launcher(stopped_node))
    blocked = gpushard.start_run(
        suite, launcher(blocked_node), "--lit-args=-a", stdout=subprocess.PIPE
    )
    wait_until_busy(stopped_node, blocked_node, tests=1)
    output = blocked.process.stdout
    while b"\n100\n" not in (chunk := os.read(output.fileno(), 4096)):
        assert chunk and select.select([output], [], [], 30)[0]

    stopped.signal(signal.SIGSTOP)
    time.sleep(SILENCE_SECONDS + 1.5)
    assert [use.outcome for use in stopped_node.record().uses] == ["killed"]
    assert [use.outcome for use in blocked_node.record().uses] == [None]
    stopped.signal(signal.SIGCONT)
    gate.touch()
    with output:
        output.read()
    for running, each in ((stopped, quiet), (blocked, suite)):
        run = running.wait()
        assert (run.status, incidents(run)) == (0, []), run
        assert run.verdicts[each.name_of("patient")] == "PASS"
