"""`--gpu-tool` on simulated GPUs, judged by the GPUs' own record."""

import fcntl
import os
import re
import signal

import psutil
import pytest

from tests.support.waiting import wait_until

# Stands for a compiler: says that it has started, and prints once it is told to.
COMPILE = """\
#!/bin/sh
touch {gates}/$1.started
exec flock --shared {gates}/gate echo compiled
"""


class Compiler:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        self.path = directory / "compile"
        self.path.write_text(COMPILE.format(gates=directory))
        self.path.chmod(0o755)
        self._gate = (directory / "gate").open("w")
        fcntl.flock(self._gate, fcntl.LOCK_EX)

    def add_tests(self, suite, count, tool_options=""):
        labels = [f"compiling{number}" for number in range(count)]
        for label in labels:
            suite.add(label, f"{self.path} {label} | mlir-runner {label} --stdin {tool_options}")
        return labels

    def wait_for_starts(self, count):
        assert wait_until(lambda: len(list(self.directory.glob("*.started"))) == count)

    def finish(self):
        self._gate.close()


@pytest.fixture
def compiler(tmp_path):
    compiler = Compiler(tmp_path / "compiler")
    yield compiler
    compiler.finish()


def start(gpushard, suite, slots, *options):
    options = ("--probe-command", suite.node.probe_command, "--jobs-per-gpu", slots, *options)
    return gpushard.start_run(suite, "--gpu-tool", "mlir-runner", *options)


def waiting_shims(running):
    """Those that have asked for a slot."""
    found = []
    for process in psutil.Process(running.process.pid).children(recursive=True):
        try:
            is_shim = any(word.endswith("shim.py") for word in process.cmdline())
            if is_shim and os.readlink(f"/proc/{process.pid}/fd/3").startswith("socket:"):
                found.append(process)
        except (psutil.Error, OSError):
            pass
    return found


@pytest.mark.parametrize("external", [False, True], ids=["internal", "bash"])
def test_more_tests_than_slots_run_but_never_more_tools(
    external, make_node, make_suite, gpushard, compiler
):
    node = make_node(2)
    suite = make_suite(node, external=external)
    labels = compiler.add_tests(suite, 12, "--barrier 2 --hold 0.05")
    labels += suite.add_many(4, 'sh -c "%gpu --hold 0.05"', prefix="unsure")
    running = start(gpushard, suite, 2)

    compiler.wait_for_starts(12)
    # Twelve tests are compiling, and none of them is in the way of the others.
    node.wait_for(lambda record: len(record.uses) == 4 and not record.running)
    compiler.finish()
    run = running.wait()

    assert run.status == 0, run
    record = node.record()
    assert record.runs_per_label() == dict.fromkeys(labels, 1)
    assert [record.peak_users(gpu) for gpu in (0, 1)] == [2, 2]


def test_the_slot_goes_back_between_the_tools_of_a_test(make_node, make_suite, gpushard, compiler):
    node = make_node()
    suite = make_suite(node)
    for label in "abc":
        suite.add(label, "%gpu", f"{compiler.path} {label}", "%gpu | %gpu --stdin")
    suite.add("dies", "%gpu --trap || true", f"{compiler.path} dies")
    running = start(gpushard, suite, 1)

    compiler.wait_for_starts(4)
    compiler.finish()

    assert running.wait().status == 0
    assert all(node.record().runs_per_label()[label] >= 3 for label in "abc")


def test_what_cannot_share_holds_the_slot_throughout(make_node, make_suite, gpushard):
    node = make_node()
    other = node.install(node.root / "bin/other-program")
    suite = make_suite(node)
    suite.write(
        "custom/lit.local.cfg",
        "import lit.formats, lit.util\n"
        "class Custom(lit.formats.ShTest):\n"
        "    def execute(self, test, lit_config):\n"
        f"        lit.util.executeCommand([{str(other)!r}, 'custom', '--hold', '0.1'])\n"
        "        return super().execute(test, lit_config)\n"
        "config.test_format = Custom()\n",
    )
    # It closes the connection to the desk, and goes on to use the GPU.
    closer = node.root / "closer/mlir-runner"
    closer.parent.mkdir()
    closer.write_text(f'#!/bin/bash\nexec 213>&-\nexec {node.program} "$@"\n')
    closer.chmod(0o755)
    suite.add_many(2, "%gpu", prefix="custom/")
    suite.add_many(2, f"{other} unnamed --hold 0.1", prefix="unnamed")
    suite.add_many(2, f"{closer} closer --hold 0.1", prefix="closer")

    run = start(gpushard, suite, 1).wait()

    assert run.status == 0, run
    assert len(node.record().uses) == 8
    assert node.record().peak_users() == 1


@pytest.mark.slow
def test_waiting_is_no_stall_no_timeout_and_no_part_of_a_duration(make_node, make_suite, gpushard):
    node = make_node()
    suite = make_suite(node)
    suite.add_many(9, "%gpu --hold 0.3", prefix="shim")
    suite.add_many(9, 'sh -c "%gpu --hold 0.3"', prefix="unsure")

    run = start(gpushard, suite, 1, "--stall-timeout=3", "--lit-args=--timeout=3").wait()

    assert run.status == 0, run
    record = node.record()
    assert len(record.uses) == 18
    assert all(probe.end <= record.uses[0].start for probe in record.probes)
    assert record.uses[-1].start - record.uses[0].start > 4
    assert all(0.3 <= test["elapsed"] < 3 for test in run.results["tests"])


@pytest.mark.slow
def test_a_tool_still_times_out_and_a_producer_may_wait_for_it(make_node, make_suite, gpushard):
    suite = make_suite(make_node())
    endless = suite.add("endless", "%gpu --endless")
    waits = suite.add(
        "waits", "rm -f %t", "sh -c 'until [ -s %t ]; do sleep 0.1; done' | %gpu > %t"
    )

    run = start(gpushard, suite, 2, "--lit-args=-v --timeout=4").wait()

    assert run.verdicts == {endless: "TIMEOUT", waits: "PASS"}, run
    assert f"{suite.node.program} endless --endless" in run.stdout
    assert "shim" not in run.stdout


def test_after_a_hang_only_slot_holders_are_suspects(
    make_node, make_suite, gpushard, compiler, tmp_path
):
    node = make_node()
    suite = make_suite(node, loads_runtime=True)
    compiler.add_tests(suite, 2)
    culprit = suite.add("culprit", f"%gpu --until {tmp_path}/hang --hang --tries 1")
    suite.add_many(3, f"sh -c 'until [ -e {tmp_path}/ask ]; do sleep 0.1; done'", "%gpu")
    running = start(gpushard, suite, 1)

    compiler.wait_for_starts(2)
    node.wait_for(lambda record: record.running)
    (tmp_path / "ask").touch()
    assert wait_until(lambda: len(waiting_shims(running)) == 3)
    (tmp_path / "hang").touch()
    node.wait_for(lambda record: record.resets and record.resets[0].end)
    compiler.finish()
    run = running.wait()

    assert run.status == 0, run
    assert run.summary["counts"] == {"PASS": 6}
    [incident] = run.summary["incidents"]
    assert culprit in incident["suspects"]
    # The culprit's slot may pass to a waiting test before the news of the hang is in.
    assert not [name for name in incident["suspects"] if "compiling" in name]


@pytest.mark.parametrize("bug", ["--hang", "--wedge"])
@pytest.mark.slow
def test_a_guilty_test_is_convicted(bug, make_node, make_suite, gpushard):
    node = make_node(2)
    suite = make_suite(node)
    suite.add_many(12, "echo input | %gpu --stdin --hold 0.05")
    guilty = suite.add("t005-guilty", f"echo input | %gpu --stdin {bug} | grep input")
    checks = ("--stall-timeout=0.5", "--recovery-timeout=2") if bug == "--wedge" else ()

    run = start(gpushard, suite, 2, "--max-total-jobs=8", "--no-fail-fast", *checks).wait()

    assert run.status == 1, run
    assert run.summary["counts"] == {"PASS": 12, "FAIL": 1}
    assert run.summary["quarantined_tests"] == [guilty]
    assert len(node.record().resets) <= 3
    assert not any(gpu["quarantined"] for gpu in run.summary["gpus"])


def test_attempts_that_end_while_they_wait_cost_no_slot(make_node, make_suite, gpushard, tmp_path):
    node = make_node()
    suite = make_suite(node)
    labels = suite.add_many(4, f"%gpu --until {tmp_path}/go || %gpu")
    running = start(gpushard, suite, 1)

    node.wait_for(lambda record: record.running)
    assert wait_until(lambda: len(waiting_shims(running)) == 3)
    first, second, _ = waiting_shims(running)
    first.kill()  # Its test asks again, with the first request still unanswered.
    second.parent().kill()  # The worker.
    (tmp_path / "go").touch()
    run = running.wait()

    assert run.status == 0, run
    assert set(node.record().runs_per_label()) == set(labels)
    assert len(run.result_lines) == 4


def test_an_interrupt_ends_those_that_wait(make_node, make_suite, gpushard):
    node = make_node()
    suite = make_suite(node)
    suite.add_many(3, "%gpu --endless", prefix="shim")
    suite.add_many(2, 'sh -c "%gpu --endless"', prefix="unsure")
    running = start(gpushard, suite, 1)

    node.wait_for(lambda record: record.running)
    assert wait_until(lambda: len(waiting_shims(running)) >= 2)
    running.signal(signal.SIGINT)

    assert running.wait().status == 130
    assert len(node.record().uses) == 1


@pytest.mark.parametrize(
    ("command", "tools", "warned_of"),
    [
        ("%gpu", ["mlir-runner", "rocm-rnu"], ["rocm-rnu"]),
        ("%gpu", ["mlir-runer"], ["mlir-runer"]),
        ("'mlir-runner' a", ["/any/bin/mlir-runner"], []),
        ("env -u A mlir-runner a", ["mlir-runner"], []),
    ],
)
def test_a_tool_that_no_test_calls_is_a_warning(
    command, tools, warned_of, make_node, make_suite, gpushard
):
    suite = make_suite(make_node(1))
    suite.add("a", command)
    suite.add("host-only", "true")
    run = gpushard.run(suite, "--lit-args=-q", *(f"--gpu-tool={tool}" for tool in tools))
    assert run.status == 0, run
    assert re.findall(r"warning: no test of this run calls '(.*)'", run.stdout) == warned_of, run
