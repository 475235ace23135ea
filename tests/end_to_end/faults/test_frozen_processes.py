"""One of our processes is stopped, and is replaced. Or all are, and nothing is."""

import signal
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.cluster import launcher
from tests.support.drill import (
    PATIENCE_S,
    WAITS_FOR_A_RESET,
    failures,
    finish,
    incidents,
    lineage,
    reporter_of,
)
from tests.support.pytest_project import Project, totals
from tests.support.waiting import wait_until

slow = pytest.mark.slow
TIMEOUT_S = 8
TIMEOUT = f"--lit-args=--timeout={TIMEOUT_S}"
LONGER_THAN_OUR_PATIENCE_S = 5


def send(number, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def everyone(running):
    supervisor = psutil.Process(running.process.pid)
    return [supervisor, *supervisor.children(recursive=True)]


def outcomes(node, label):
    return [use.outcome for use in node.record().of(label)]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("victim", "is_remote", "after_s"),
    [
        ("worker", False, 0),
        pytest.param("worker", False, TIMEOUT_S - 2, marks=slow),
        pytest.param("pool", False, 0, marks=slow),
        pytest.param("keeper", False, 0, marks=slow),
        pytest.param("worker", True, 0, marks=slow),
        pytest.param("worker", True, TIMEOUT_S - 2, marks=slow),
        pytest.param("pool", True, TIMEOUT_S - 2, marks=slow),
        pytest.param("keeper", True, 0, marks=slow),
    ],
)
def test_what_it_held_runs_again(make_drill, victim, is_remote, after_s):
    drill = make_drill(1, jobs=1)
    drill.add("a")
    drill.add("held", WAITS_FOR_A_RESET)
    running = drill.start(TIMEOUT, *[launcher(drill.node)] * is_remote)
    (use,) = drill.wait_until_running("held")
    line = psutil.Process(use.pid).parents()
    time.sleep(after_s)
    line[["worker", "pool", "keeper"].index(victim)].suspend()
    run = finish(running)

    assert (run.summary["counts"], incidents(run)) == ({"PASS": 2}, [])
    assert outcomes(drill.node, "held")[:2] == ["killed", "ok"]


@slow
def test_a_stopped_pool_is_no_stall_of_its_card(make_drill):
    drill = make_drill(1, probe=True)
    drill.add("a")
    drill.add_many(2, WAITS_FOR_A_RESET, prefix="held")
    running = drill.start("--stall-timeout=2")
    record = drill.node.wait_for(
        lambda record: sum(use.label.startswith("held") for use in record.running) == 2
    )
    use = next(use for use in record.running if use.label.startswith("held"))
    lineage(running, use)["pool"].suspend()

    assert incidents(finish(running)) == []


@slow
def test_an_idle_worker_goes_alone(make_drill):
    drill = make_drill(1)
    drill.add("a", f"%gpu --until {drill.gate('a')}")
    drill.add("b", f"%gpu --until {drill.gate('b')}")
    running = drill.start()
    idle = lineage(running, drill.wait_until_running("a", "b")[0])["worker"]
    drill.gate("a").touch()
    running.wait_for_line(r"\(1 of 2\)", PATIENCE_S)
    idle.suspend()
    assert wait_until(lambda: is_gone(idle), PATIENCE_S)
    drill.gate("b").touch()

    assert incidents(finish(running)) == []
    assert outcomes(drill.node, "b") == ["ok"]


def test_a_stopped_reporter_is_replaced(make_drill):
    drill = make_drill(1, jobs=1)
    drill.add("a")
    drill.add("held", f"%gpu --until {drill.gate()}")
    running = drill.start()
    running.wait_for_line(r"\(1 of 2\)", PATIENCE_S)
    reporter_of(running).suspend()
    drill.gate().touch()
    run = finish(running)

    assert run.stdout.count("-- Testing:") == run.stdout.count("Testing Time:") == 1


@slow
@pytest.mark.parametrize("victim", ["config", "probe"])
def test_one_that_stops_before_the_tests(make_drill, tmp_path, victim):
    stop_once = f"mkdir {tmp_path}/once 2> /dev/null && kill -STOP $PPID $$; true"
    config = f"import os; os.system({stop_once!r})"
    drill = make_drill(1, config=config if victim == "config" else "")
    drill.add("a")
    run = drill.run(*["--probe-command", stop_once] * (victim == "probe"))

    assert (run.summary["counts"], incidents(run)) == ({"PASS": 1}, [])


@slow
def test_what_a_test_stops_is_its_own_business(make_drill, tmp_path):
    script = tmp_path / "pause.sh"
    script.write_text(
        f"sleep 600 & kill -STOP $!; sleep {LONGER_THAN_OUR_PATIENCE_S}\n"
        "grep 'State:.T' /proc/$!/status && kill -KILL $!"
    )
    drill = make_drill(1)
    drill.add("pauses", "%gpu", f"sh {script}")
    drill.run()

    assert outcomes(drill.node, "pauses") == ["ok"]


@slow
def test_a_test_that_always_stops_its_worker_is_unresolved(make_drill):
    drill = make_drill(1)
    drill.add("a")
    stopper = drill.add("stopper", "sh -c 'kill -STOP $PPID'")
    run = drill.run(expect=1)

    assert (failures(run), incidents(run)) == ({stopper: "UNRESOLVED"}, [])


@pytest.fixture
def project(tmp_path, gpushard, make_node):
    return Project(tmp_path / "project", gpushard, make_node(1))


def wait_for_case(project, label):
    record = project.node.wait_for(lambda record: record.of(label), PATIENCE_S)
    return psutil.Process(record.of(label)[0].pid)


@slow
@pytest.mark.parametrize("victim", ["worker", "keeper", "reporter"])
def test_under_pytest(project, victim):
    project.cases("def test_held(gpu): gpu('--until', 'gate')")
    running = project.start()
    case = wait_for_case(project, "test_held")
    line = [case, *case.parents()]
    supervisor = line.index(psutil.Process(running.process.pid))
    stopped = {
        "keeper": line[supervisor - 1],
        "worker": line[supervisor - 2],
        "reporter": next(
            process
            for process in everyone(running)
            if process not in line and process.cmdline()[2:4] == ["-p", "gpushard_plugin"]
        ),
    }[victim]
    stopped.suspend()
    assert wait_until(lambda: is_gone(stopped), PATIENCE_S)
    (project.path / "gate").touch()
    run = running.wait(PATIENCE_S)

    assert (run.status, totals(run.stdout), incidents(run)) == (0, {"passed": 1}, []), run


@slow
def test_what_a_case_stops_is_its_own_business_even_as_an_orphan(project):
    project.cases(f"""
        def test_a():
            pid = int(os.popen("sleep 600 > /dev/null & echo $!").read())
            os.kill(pid, {signal.SIGSTOP:d})
            time.sleep({LONGER_THAN_OUR_PATIENCE_S})
            assert "(stopped)" in open(f"/proc/{{pid}}/status").read()
    """)
    assert totals(project.run().stdout) == {"passed": 1}


@pytest.mark.parametrize(
    "order",
    [
        pytest.param(slice(None), id="supervisor-first"),
        pytest.param(slice(None, None, -1), id="supervisor-last", marks=slow),
        pytest.param(slice(1), id="supervisor-alone", marks=slow),
    ],
)
def test_ctrl_z_and_fg_change_nothing(make_drill, order):
    drill = make_drill(1, jobs=1)
    drill.add("held", f"%gpu --until {drill.gate()}")
    running = drill.start(TIMEOUT)
    (use,) = drill.wait_until_running("held")
    ours = [*lineage(running, use).values(), reporter_of(running)]
    first, *rest = everyone(running)[order]
    send(signal.SIGSTOP, [first, *rest])
    time.sleep(TIMEOUT_S + 0.5)
    send(signal.SIGCONT, [first])
    time.sleep(0.5)
    send(signal.SIGCONT, rest)
    assert not any(map(is_gone, ours))
    drill.gate().touch()
    run = finish(running)

    assert (outcomes(drill.node, "held"), incidents(run)) == (["ok"], [])


def kill_together(processes):
    """Stopped first, so that none gets to clean up after another."""
    send(signal.SIGSTOP, processes)
    send(signal.SIGKILL, reversed(processes))


@pytest.mark.parametrize(
    ("external", "options"),
    [(False, []), pytest.param(True, ["--gpu-tool=mlir-runner"], marks=slow)],
)
def test_sigkill_of_all_our_processes_ends_the_tests(make_drill, gpushard, external, options):
    drill = make_drill(1, external=external)
    drill.add("child", "%gpu --endless")
    drill.add("grandchild", "sh -c \"trap '' HUP IO TERM; %gpu --endless; true\"")
    running = drill.start(*options)
    drill.wait_until_running("child", "grandchild")
    kill_together([process for process in everyone(running) if not is_a_test(process)])
    running.wait()

    gpushard.assert_no_survivors(3)


def is_a_test(process):
    return "--endless" in " ".join(process.cmdline())


@slow
def test_sigkill_of_all_our_processes_ends_what_a_case_started(project, gpushard):
    project.cases(f"def test_a(): os.system('{project.node.program} child --endless; true')")
    running = project.start()
    wait_for_case(project, "child")
    kill_together([process for process in everyone(running) if not is_a_test(process)])
    running.wait()

    gpushard.assert_no_survivors(3)
