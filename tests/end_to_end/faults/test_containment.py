"""However a run ends, nothing that it started is left. The `gpushard` fixture checks that too."""

import fcntl
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.drill import PATIENCE_S, failures, finish, incidents
from tests.support.waiting import wait_until

FREEZER = Path("/sys/fs/cgroup/freezer")
HANGS_IN_CONFIG = "import os, time; os.system('setsid sleep 600 &'); time.sleep(600)"


def start_with_escapees(drill, *arguments):
    """One test has passed. One has left its session, and one has lost its parent."""
    drill.add("a")
    drill.add("escapee", "setsid -w %gpu --endless --tries 1")
    drill.add("orphan", 'sh -c "%gpu --endless --tries 1 & exit 0"')
    drill.add("z")
    running = drill.start(*arguments)
    drill.wait_until_running("escapee", "orphan")
    running.wait_for_line(r"\(1 of 4\)", PATIENCE_S)
    return running


def wait_for_sleeper(gpushard):
    def sleepers():
        with suppress(psutil.Error):
            return [process for process in gpushard.survivors() if process.name() == "sleep"]

    assert wait_until(sleepers, PATIENCE_S)


def assert_nothing_is_left(gpushard, within_s=0):
    gpushard.assert_no_survivors(within_s)
    assert list(gpushard.temp_dir.iterdir()) == []


@pytest.mark.parametrize(
    ("number", "group"),
    [
        pytest.param(signal.SIGINT, True, id="ctrl-c"),
        pytest.param(signal.SIGTERM, False, id="sigterm"),
    ],
)
def test_a_signal_ends_everything_and_leaves_reports(make_drill, gpushard, number, group):
    """llvm/llvm-project#133782 and ROCm/legacy-rocm-build#3931: tests outlived their run."""
    drill = make_drill(1)
    running = start_with_escapees(drill)
    running.signal(number, group=group)
    run = finish(running, 128 + number)

    assert_nothing_is_left(gpushard)
    assert run.summary["verdict"] == "interrupted"
    assert (run.verdicts, run.summary["not_run"]) == ({"suite :: a.test": "PASS"}, 3)
    assert incidents(run) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["jenkins", "sigint"])
def test_a_signal_that_reached_the_children_first_is_no_fault(make_drill, gpushard, number):
    drill = make_drill(1, probe=True)
    drill.node.add_arguments("z", "--endless")
    running = start_with_escapees(drill)
    for child in reversed(psutil.Process(running.process.pid).children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            child.send_signal(number)
    drill.node.wait_for(lambda record: record.of("escapee")[0].end, PATIENCE_S)
    running.signal(number)
    run = finish(running, 128 + number)

    assert_nothing_is_left(gpushard)
    assert (failures(run), incidents(run)) == ({}, [])


def test_a_signal_while_the_config_hangs(make_drill, gpushard):
    drill = make_drill(1, config=HANGS_IN_CONFIG)
    drill.add("a")
    running = drill.start()
    wait_for_sleeper(gpushard)
    running.signal(signal.SIGTERM)

    assert finish(running, 143).verdicts == {}
    assert_nothing_is_left(gpushard)


def test_a_signal_while_a_stuck_driver_holds_the_search_for_gpus(make_drill, gpushard):
    """The kernel holds any open of a file on which we have a lease, and tells us by SIGIO."""
    drill = make_drill(1)
    drill.add("a")
    opened = []
    previous = signal.signal(signal.SIGIO, lambda *_: opened.append(True))
    try:
        with (drill.node.root / "dev/dri/renderD128").open() as leased:
            try:
                fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                pytest.skip(f"no file leases here: {error}")
            running = drill.start()
            assert wait_until(lambda: opened, PATIENCE_S)
            running.signal(signal.SIGTERM)
            run = running.wait(20)  # The search alone would give up after 30 s.
    finally:
        signal.signal(signal.SIGIO, previous)
    assert (run.status, run.stderr) == (143, ""), run


def test_sigkill_while_tests_run(make_drill, gpushard):
    drill = make_drill(1)
    running = start_with_escapees(drill)
    running.signal(signal.SIGKILL)
    killed = running.wait()
    assert_nothing_is_left(gpushard, within_s=3)

    run = drill.resume(killed)
    assert run.summary["counts"] == {"PASS": 4}
    assert "suite :: a.test" not in [name for _, name in run.result_lines]


@pytest.mark.parametrize("hanging", ["config", "probe"])
def test_sigkill_while_something_hangs_at_the_start(make_drill, gpushard, hanging):
    drill = make_drill(1, config=HANGS_IN_CONFIG if hanging == "config" else "")
    drill.add("a")
    running = drill.start(*["--probe-command", "setsid -w sleep 600"] * (hanging == "probe"))
    wait_for_sleeper(gpushard)
    running.signal(signal.SIGKILL)
    running.wait()
    assert_nothing_is_left(gpushard, within_s=3)


def test_a_daemon_that_a_passing_test_left_ends_with_the_run(make_drill, gpushard):
    drill = make_drill(1)
    drill.add("daemon", "sh -c 'setsid sleep 600 < /dev/null > /dev/null 2>&1 &'")
    drill.run()
    assert_nothing_is_left(gpushard)


def test_the_first_failure_stops_the_run_at_once_and_keeps_its_passes(make_drill, gpushard):
    """llvm/llvm-project#56336: stopping at --max-failures hung, or waited for a slow test."""
    drill = make_drill(1)
    drill.add("a-slow", "%gpu --endless")
    drill.add_many(3, prefix="b")
    failing = drill.add("c", "%gpu --fail")
    drill.add("z-sleeper", "sleep 600")
    run = drill.run(expect=1)

    assert_nothing_is_left(gpushard)
    assert failures(run) == {failing: "FAIL"}
    assert (run.summary["counts"]["PASS"], run.summary["not_run"]) == (3, 2)


@pytest.fixture
def freeze(gpushard):
    """A process in a frozen version 1 cgroup survives SIGKILL, as one in a stuck driver does."""
    group = FREEZER / f"gpushard-test-{os.getpid()}-{time.monotonic_ns()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"needs the version 1 freezer cgroup, and the right to use it: {error}")
    state = group / "freezer.state"

    def freeze(pid):
        (group / "cgroup.procs").write_text(str(pid))
        state.write_text("FROZEN")
        assert wait_until(lambda: state.read_text().strip() == "FROZEN")

    yield freeze
    state.write_text("THAWED")
    assert wait_until(lambda: not (group / "cgroup.procs").read_text()), "it never had SIGKILL"
    group.rmdir()


@pytest.mark.parametrize("ending", ["timeout", "signal"])
@pytest.mark.slow
def test_a_process_that_survives_sigkill_is_reported_and_not_waited_for(make_drill, freeze, ending):
    drill = make_drill(1, jobs=1)
    stuck = drill.add("stuck", "%gpu --endless")
    running = drill.start(*["--lit-args=--timeout=3"] * (ending == "timeout"))
    (use,) = drill.wait_until_running("stuck")
    freeze(use.pid)
    if ending == "signal":
        running.signal(signal.SIGTERM)
    run = finish(running, 1 if ending == "timeout" else 143)

    assert run.verdicts == ({stuck: "TIMEOUT"} if ending == "timeout" else {})
    assert f"warning: process {use.pid} (mlir-runner, " in run.stdout
    assert "survived SIGKILL" in run.stdout
