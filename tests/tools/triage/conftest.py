"""Console logs that stock lit and pytest really printed, and a way to ask triage about one."""

import json
import os
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpushard.cli.triage import command
from gpushard.simulator.node import SimulatedNode
from tests.support.waiting import wait_until

HANG = "HW Exception by GPU node-2 (Agent handle: 0x1c9aac0) reason :GPU Hang"
MEMORY_FAULT = (
    "Memory access fault by GPU node-5 (Agent handle: 0xd918c0) on address 0x7feea09c5000."
    " Reason: Page not present or supervisor privilege."
)

# SIGUSR1 stands in for a reset: the runtime that a config has loaded prints, and aborts lit.
CONFIG = f"""
import os, resource, signal
import lit.formats
config.name = "ROCK E2E :: gfx"
config.suffixes = [".test"]
config.test_format = lit.formats.ShTest()
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def reset(*_):
    os.write(2, {HANG!r}.encode() + b"\\n")
    os.abort()
signal.signal(signal.SIGUSR1, reset)
signal.signal(signal.SIGINT, signal.default_int_handler)
"""

GOOD, BAD, WAITS = "RUN: true", "RUN: false", "RUN: sh -c 'cat %S/gate'"
FILES = {
    "hang.sh": f"echo '{HANG}' >&2; kill -ABRT $$",
    "memory.sh": f"echo '{MEMORY_FAULT}' >&2; kill -ABRT $$",
    "inner.log": "-- Testing: 4 tests, 1 workers --\nFAIL: inner :: x.test (1 of 4)\n"
    "********************\nFailed Tests (1):\n  inner :: x.test\n[gpushard] failed: inner\n",
}
SCENARIOS = {
    "pass": ([GOOD, GOOD, "XFAIL: *\n" + BAD, "UNSUPPORTED: true\n" + BAD], ["-v"]),
    "fail": ([GOOD, BAD, GOOD, "XFAIL: *\n" + GOOD], ["-v", "--time-tests"]),
    "succinct": ([GOOD, BAD, GOOD, GOOD], ["-sv"]),
    "quiet": ([GOOD, GOOD], ["-q"]),
    "max-failures": ([GOOD, BAD, WAITS, GOOD], ["-v", "--max-failures=1"]),
    "abort": ([GOOD, GOOD, WAITS, GOOD], ["-v"]),
    "interrupt": ([GOOD, GOOD, WAITS, GOOD], ["-v"]),
    "witness": ([GOOD, "RUN: sh %S/hang.sh", "RUN: sh %S/hang.sh", "RUN: sh %S/memory.sh"], ["-v"]),
    "nested": (
        [GOOD, "RUN: cat %S/inner.log", f"RUN: not grep '{HANG}' %S/inner.log", GOOD],
        ["-a"],
    ),
    "no-device": ([GOOD], ["-v"]),
}
SIGNALS = {"abort": signal.SIGUSR1, "interrupt": signal.SIGINT}

PYTEST_SUITE = """
import os, resource, subprocess, sys, time
import pytest

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
BUG, NODE = os.environ["BUG"], os.environ["NODE"]
ERRORS = {"sticky": "HIP error: an illegal memory access was encountered", "odd": "context lost"}
spoiled = []

@pytest.fixture
def device():
    if spoiled:
        raise RuntimeError(ERRORS[BUG])

def test_a():
    pass

class TestB:
    @pytest.mark.parametrize("shape", ["1 - 2.hipErrorOutOfMemory"])
    def test_b(self, shape):
        assert BUG != "fail"
        if BUG in ERRORS:
            spoiled.append(True)
            raise RuntimeError(ERRORS[BUG])
        if BUG == "interrupt":
            raise KeyboardInterrupt
        if BUG == "nested":
            options = {"env": {**os.environ, "BUG": "sticky"}, "check": True}
            print("FAIL: inner :: x.test (1 of 4)\\n[gpushard] passed", flush=True)
            subprocess.run([sys.executable, "-m", "pytest", "--tb=no"], **options)
        if BUG == "abort":
            os.abort()
        if BUG == "hang":
            sys.path.append(f"{NODE}/lib")
            import simulated_hip
            simulated_hip.init()
            subprocess.run([f"{NODE}/bin/mlir-runner", "--hang"], capture_output=True)
            time.sleep(60)

def test_c(device):
    pass

def test_d():
    if spoiled:
        raise RuntimeError(ERRORS[BUG])

def test_e(device):
    pass
"""


def is_asleep(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/stat")
    return all(thread.read_text().rpartition(") ")[2].startswith("S") for thread in threads)


def run_lit(suite, scenario):
    tests, arguments = SCENARIOS[scenario]
    broken = "raise RuntimeError('hipError_t.hipError' + 'NoDevice')" * (scenario == "no-device")
    files = {f"{name}.test": text for name, text in zip("abcd", tests, strict=False)}
    for name, text in {**FILES, **files, "lit.cfg": CONFIG + broken}.items():
        (suite / name).write_text(text + "\n")
    os.mkfifo(suite / "gate")
    lit = [sys.executable, "-c", "from lit.main import main; main()", "-j1", "--order=lexical"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*lit, *arguments, str(suite)], **output) as process:
        log = ""
        if scenario in SIGNALS:
            # The gate opens once the third test reads it, and holds that test until lit is gone.
            with open(suite / "gate", "w"):
                while "(2 of 4)" not in log:
                    log += next(process.stdout)
                # lit prints a result before it records it, and a signal in between loses it.
                assert wait_until(lambda: all(is_asleep(process.pid) for _ in range(5)))
                process.send_signal(SIGNALS[scenario])
                process.wait(timeout=60)
        elif WAITS in tests:
            with open(suite / "gate", "r+b", buffering=0):
                process.wait(timeout=60)
                (suite / "gate").unlink()
        return log + process.stdout.read()


@pytest.fixture(scope="session")
def lit_log(tmp_path_factory):
    return cache(lambda scenario: run_lit(tmp_path_factory.mktemp("suite"), scenario))


def run_pytest(directory, scenario):
    bug, *arguments = scenario.split()
    (directory / "test_x.py").write_text(PYTEST_SUITE)
    if bug == "import":
        (directory / "test_y.py").write_text("import absent")
    with SimulatedNode(directory / ".node", 1) as node:
        return subprocess.run(
            [sys.executable, "-m", "pytest", "--assert=plain", *arguments],
            cwd=directory,
            env={
                "PATH": os.environ["PATH"],
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
                "BUG": bug,
                "NODE": str(node.root),
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
        ).stdout


@pytest.fixture(scope="session", name="pytest_log")  # Here, pytest_* would be a hook.
def log_of_pytest(tmp_path_factory):
    return cache(lambda scenario: run_pytest(tmp_path_factory.mktemp("suite"), scenario))


@pytest.fixture
def hang_line():
    return HANG


@pytest.fixture
def memory_fault_line():
    return MEMORY_FAULT


@pytest.fixture
def explain():
    def ask(log, *options):
        data = log.encode() if isinstance(log, str) else log
        result = CliRunner().invoke(command, ["-", *options], input=data, catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    return ask


@pytest.fixture
def triage(explain):
    return lambda log: json.loads(explain(log, "--json"))
