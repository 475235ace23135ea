"""`gpushard repro`, on real runs that are then moved to another machine."""

import json
import shutil
import signal
import sys
import zipfile

import pytest

from gpushard.simulator.kfd import FakeGpu
from gpushard.simulator.node import SimulatedNode
from gpushard.simulator.scenario import Defect, ResetStyle
from tests.support.runner import BIN, Runner
from tests.support.suites import Suite

_CONFIG = """
import os
config.substitutions.append(("%flavour", lit_config.params.get("flavour", "none")))
config.environment["GPU_XNACK"] = os.environ.get("HSA_XNACK", "unset")
"""


def _write_suite(build, node, **options):
    suite = Suite(build / "mlir/test", node, config=_CONFIG, **options)
    suite.add("a-broken", "%runner broken-%flavour --fail")
    suite.add("b-flaky")
    suite.add("c-friend")
    suite.add("d-fine")
    return suite


def _set_rocm(node, version):
    (node.root / "opt/rocm/.info").mkdir(parents=True)
    (node.root / "opt/rocm/.info/version").write_text(version)


@pytest.fixture(scope="module")
def red_run(tmp_path_factory):
    """From GPU 2 of a CI node that is gone: one test failed, and one hung beside two others."""
    home = tmp_path_factory.mktemp("ci")
    with SimulatedNode(home / "node", [FakeGpu(arch="gfx942")] * 3) as node:
        _set_rocm(node, "7.2.0")
        _write_suite(home / "ws", node)
        node.add_arguments("c-friend", "--endless --tries 1")
        node.add_arguments("d-fine", "--endless --tries 1")
        node.add_arguments("b-flaky", f"--until {home}/go --hang --tries 1")
        runner = Runner(home)
        running = runner.start_run(
            *("--build-dir", ".", "--jobs-per-gpu", 3, "--probe-command", node.probe_command),
            "--lit-args=-v -Dflavour=mint --order=lexical",
            env={"HSA_XNACK": "1", "HIP_VISIBLE_DEVICES": "2"},
            node=node,
            cwd=home / "ws",
        )
        node.wait_for(lambda record: record.of("d-fine") and len(record.running) == 3)
        (home / "go").touch()
        run = running.wait()
    assert run.status == 1 and len(run.summary["incidents"]) == 1, run
    shutil.rmtree(home / "ws")
    return run.run_dir


@pytest.fixture
def desk(tmp_path, make_node):
    """A workstation's suite, on its one GPU."""
    return _write_suite(tmp_path / "build", make_node(1))


def _edited(run_dir, copy, edit):
    """A copy of the run whose `RunStarted` record has been through `edit`."""
    header, first, rest = (run_dir / "journal.jsonl").read_text().split("\n", 2)
    entry = json.loads(first)
    edit(entry[1])
    copy.mkdir()
    (copy / "journal.jsonl").write_text("\n".join([header, json.dumps(entry), rest]))
    return copy


@pytest.mark.slow
def test_failures_and_suspects_run_as_they_did_and_differences_are_named(red_run, desk, gpushard):
    _set_rocm(desk.node, "6.4.1")
    before = {path: path.stat().st_mtime_ns for path in (red_run, *red_run.rglob("*"))}
    repro = gpushard("repro", red_run, node=desk.node)
    assert repro.status == 1, repro
    record = desk.node.record()
    assert set(record.runs_per_label()) == {"broken-mint", "b-flaky", "c-friend", "d-fine"}
    assert record.peak_users() == 1
    assert {(use.gpu, use.variables["GPU_XNACK"]) for use in record.uses} == {(0, "1")}
    for words in ("gfx942, then gfx1100", "ROCm 7.2.0, then ROCm 6.4.1", "FAIL: suite :: a-broken"):
        assert words in repro.stdout, repro
    assert before == {path: path.stat().st_mtime_ns for path in (red_run, *red_run.rglob("*"))}
    assert not gpushard.state_dir.exists()


def test_it_repeats_until_a_fault_and_prints_the_runtimes_line(red_run, desk, gpushard):
    desk.node.hang_once(0, at_use=3)
    repro = gpushard("repro", red_run, "b-flaky.test", "--repeat", 0, node=desk.node)
    assert repro.status == 1, repro
    assert "reason :GPU Hang" in repro.stdout.splitlines()[-1]
    assert desk.node.record().runs_per_label() == {"b-flaky": 3}


def test_each_round_has_a_fresh_temporary_file(red_run, desk, gpushard):
    desk.add("d-fine", "ln -s %s %t", "%gpu")
    repro = gpushard("repro", red_run, "suite :: d-fine.test", "--repeat", 3, node=desk.node)
    assert repro.status == 0 and "not reproduced in 3 rounds" in repro.stdout, repro


def test_a_hang_that_needs_company_gets_it(red_run, desk, gpushard):
    desk.node.add_arguments("b-flaky", "--barrier 3 --hang")
    desk.node.add_arguments("[cd]-*", "--endless")
    repro = gpushard("repro", red_run, "b-flaky.test", "--beside", node=desk.node)
    assert repro.status == 1 and "GPU Hang" in repro.stdout, repro
    assert set(desk.node.record().runs_per_label()) == {"b-flaky", "c-friend", "d-fine"}


def test_a_silent_hang_is_found_by_the_probe(red_run, desk, gpushard):
    desk.node.add_arguments("b-flaky", "--wedge")
    patience = ("--stall-timeout", 0.3, "--recovery-timeout", 1)
    probe = ("--probe-command", desk.node.probe_command)
    repro = gpushard("repro", red_run, "b-flaky.test", *patience, *probe, node=desk.node)
    assert repro.status == 1 and "probe does not answer" in repro.stdout, repro


def test_lits_timeout_holds(red_run, desk, gpushard):
    desk.node.add_arguments("b-flaky", "--endless")
    repro = gpushard("repro", red_run, "b-flaky.test", "--lit-args=--timeout=1", node=desk.node)
    assert repro.status == 1 and "TIMEOUT: suite :: b-flaky" in repro.stdout, repro


_WITH_A_SHORT_DEFAULT_TIMEOUT = (
    "from gpushard.core import limits; from gpushard.cli.main import main; "
    "limits.DEFAULT_TEST_TIMEOUT = 1; main()"
)


@pytest.mark.slow
def test_it_overrules_lit_as_a_run_does(make_node, make_suite, gpushard):
    suite = make_suite(make_node(1))
    verdicts = {
        suite.add("endless", "sleep 600"): "TIMEOUT",
        suite.add("orphan", "sh -c 'sleep 600 & exit 0'"): "TIMEOUT",
        suite.add("killer", "sh -c 'kill -9 $PPID'"): "UNRESOLVED",
    }
    program = [sys.executable, "-c", _WITH_A_SHORT_DEFAULT_TIMEOUT]
    run = gpushard.run(suite, "--lit-args=-v", program=program)
    assert run.verdicts == verdicts, run
    repro = gpushard("repro", run.run_dir, program=program, node=suite.node)
    assert repro.status == 1 and "reproduced: 3 tests failed" in repro.stdout, repro
    assert all(f"{code}: {name} (" in repro.stdout for name, code in verdicts.items()), repro
    assert repro.stdout.count("Reached timeout of 1 seconds") == 2
    repro = gpushard("repro", run.run_dir, "orphan.test", "--lit-args=--timeout=1")
    assert repro.status == 1 and "TIMEOUT: suite :: orphan" in repro.stdout, repro


def test_a_reset_that_only_the_kernel_counted_is_an_incident(
    red_run, make_node, gpushard, tmp_path
):
    node = make_node(1, resets=ResetStyle(mute=True, window_s=0))
    _write_suite(tmp_path / "build", node).add("b-flaky", "sh -c '%gpu --hang; true'")
    repro = gpushard("repro", red_run, "b-flaky.test", node=node)
    assert repro.status == 1 and "kernel counted a reset" in repro.stdout.splitlines()[-1], repro


def test_a_dead_gpu_is_exit_75_and_a_mistyped_probe_exit_2(red_run, desk, gpushard):
    repro = gpushard("repro", red_run, "--probe-command", "no-such-probe", node=desk.node)
    assert repro.status == 2 and "--probe-command" in repro.stderr, repro
    desk.node.break_gpu(0, Defect.NO_DEVICE)
    repro = gpushard("repro", red_run, "--probe-command", desk.node.probe_command, node=desk.node)
    assert repro.status == 75 and "GPU 0 is unusable" in repro.stdout, repro
    assert not desk.node.record().uses


def test_a_signal_ends_it_and_its_tests(red_run, desk, gpushard):
    desk.node.add_arguments("b-flaky", "--endless")
    running = gpushard.start("repro", red_run, "b-flaky.test", node=desk.node)
    desk.node.wait_for(lambda record: record.running)
    running.signal(signal.SIGTERM)
    assert running.wait().status == 143


def test_an_absent_or_unsupported_test_is_exit_2(red_run, desk, gpushard):
    desk.add("b-flaky", header="REQUIRES: gfx942")
    repro = gpushard("repro", red_run, "b-flaky.test", node=desk.node)
    assert repro.status == 2 and "unsupported here" in repro.stderr, repro
    (desk.path / "b-flaky.test").unlink()
    repro = gpushard("repro", red_run, node=desk.node)
    assert repro.status == 2 and "not found here" in repro.stderr, repro


def test_a_zip_with_several_runs_asks_which(red_run, desk, gpushard, tmp_path):
    journal = (red_run / "journal.jsonl").read_bytes()
    with zipfile.ZipFile(tmp_path / "archive.zip", "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("archive/gfx942/1/journal.jsonl", journal)
        bundle.writestr("archive/gfx942/latest/journal.jsonl", journal)
        bundle.writestr("archive/gfx90a/journal.jsonl", journal + b"\n")
        bundle.writestr("../escaped", "")
    asked = gpushard("repro", "archive.zip")
    assert asked.status == 2 and "holds 2 runs" in asked.stderr, asked
    assert "archive.zip/archive/gfx90a\n" in asked.stderr
    repro = gpushard("repro", "archive.zip/archive/gfx942", "a-broken.test", node=desk.node)
    assert repro.status == 1 and "reproduced: 1 test failed" in repro.stdout, repro
    assert not list(gpushard.temp_dir.iterdir()) and not list(tmp_path.rglob("escaped"))


def test_nothing_that_is_stored_is_executed(red_run, desk, gpushard, tmp_path):
    marker = tmp_path / "executed"
    program = tmp_path / "stored/ln"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\ntouch {marker}\n")
    program.chmod(0o755)
    desk.add("d-fine", "echo %flavour", "ln -s %s %t")

    def edit(record):
        settings = record["settings"]
        settings |= {"probe_command": str(program), "launchers": [[str(program)]]}
        settings["lit"] |= {"interpreter": [str(program)], "script": str(program)}
        settings["lit"]["arguments"] = ["--path", str(program.parent), f"-o{marker}"]
        record["variables"] |= {"LIT_OPTS": f"'-Dflavour=;{program}'", "PATH": str(program.parent)}

    run_dir = _edited(red_run, tmp_path / "run", edit)
    repro = gpushard("repro", run_dir, "d-fine.test", node=desk.node)
    assert repro.status == 0 and not marker.exists(), repro
    assert f"--path={program.parent} '--param=flavour=;{program}'" in repro.stdout


def test_a_suite_inside_the_run_directory_is_not_loaded(red_run, gpushard, tmp_path):
    def edit(record):
        record["settings"]["lit"]["test_paths"] = [str(tmp_path / "run/stored")]

    run_dir = _edited(red_run, tmp_path / "run", edit)
    suite = Suite(run_dir / "stored", config=f"open({str(tmp_path / 'loaded')!r}, 'w')")
    suite.add("d-fine", "true")
    refused = gpushard("repro", run_dir)
    assert refused.status == 2 and "--test-path" in refused.stderr, refused
    refused = gpushard("repro", ".", "--test-path", suite, cwd=run_dir)
    assert refused.status == 2 and "--build-dir" in refused.stderr, refused
    assert not (tmp_path / "loaded").exists()
    moved = suite.path.rename(tmp_path / "trusted")
    assert gpushard("repro", run_dir, "d-fine.test", "--test-path", moved).status == 0


_GOOGLETEST = """\
#!{python} -IS
import json, os, sys
if "--gtest_list_tests" in sys.argv:
    sys.exit(print("Math.\\n  Adds"))
case = {{"name": "Adds", "result": "COMPLETED", "time": "0s"}}
case["failures"] = [{{"failure": "1 != 2"}}]
with open(os.environ["GTEST_OUTPUT"].partition(":")[2], "w") as file:
    json.dump({{"testsuites": [{{"name": "Math", "testsuite": [case]}}]}}, file)
sys.exit(1)
"""


def test_a_googletest_case_of_a_ninja_run_in_a_moved_tree(gpushard, tmp_path):
    suite = Suite(
        tmp_path / "ci/unit", config='config.test_format = lit.formats.GoogleTest(".", "Tests")'
    )
    suite.write("MathTests", _GOOGLETEST.format(python=sys.executable)).chmod(0o755)
    options = {"GPUSHARD_OPTS": f"--run-dir {tmp_path}/run"}
    run = gpushard("-sv", suite, program=BIN / "gpushard-lit", env=options, cwd=suite.path)
    assert run.status == 1, run
    (tmp_path / "ci").rename(tmp_path / "desk")
    repro = gpushard("repro", "run", "Math/Adds", "Math.Adds", "--build-dir", "desk")
    assert repro.status == 1 and "1 != 2" in repro.stdout, repro


def test_what_ran_when_the_run_was_killed_is_suspect(desk, gpushard):
    desk.node.add_arguments("c-friend", "--endless --tries 1")
    running = gpushard.start_run("--lit-args=--filter=friend", node=desk.node)
    desk.node.wait_for(lambda record: record.running)
    running.signal(signal.SIGKILL)
    running.wait()
    repro = gpushard("repro", running.run_dir, node=desk.node)
    assert repro.status == 0 and "PASS: suite :: c-friend" in repro.stdout, repro
