"""What `run` writes and where, and which lit it takes."""

import json
import shutil
import sys

import pytest

from gpushard.cli.find_lit import find_lit
from tests.support.lits import lit_executable, lit_source
from tests.support.runner import BIN
from tests.support.suites import Suite

FILES = {"journal.jsonl", "results.json", "junit.xml", "summary.json", "report.html"}
_LLVM_LIT = """\
#!{python}
import sys

config_map = {{{source!r}: {site!r}}}
sys.path.insert(0, {package!r})
if __name__ == "__main__":
    from lit.main import main

    main({{"config_map": config_map}})
"""
_SITE_CONFIG = """\
import sys

assert sys.executable == {python!r}
config.test_source_root, config.test_exec_root = {source!r}, {build!r}
lit_config.load_config(config, {source!r} + "/lit.cfg.py")
"""


def rocmlir_tree(checkout, node):
    """As CMake leaves it: tests in the source tree, generated ones in a suite of their own."""
    python = str(lit_executable("23.1.8").with_name("python"))
    source, build = checkout / "mlir/test", checkout / "build/mlir/test"
    written = Suite(source, node, name="RocMLIR", loads_runtime=True)
    generated = Suite(build / "e2e", node, name="ROCK E2E", loads_runtime=True)
    (build / "lit.site.cfg.py").write_text(
        _SITE_CONFIG.format(python=python, source=str(source), build=str(build))
    )
    # lit looks for nested suites under the names that the source tree has.
    (source / "e2e").mkdir()
    script = checkout / "build/external/llvm-project/llvm/bin/llvm-lit"
    script.parent.mkdir(parents=True)
    script.write_text(
        _LLVM_LIT.format(
            python=python,
            source=str(source / "lit.cfg.py"),
            site=str(build / "lit.site.cfg.py"),
            package=str(lit_source("18.1.8")),
        )
    )
    return written, generated


def test_the_main_job_in_a_build_tree(make_node, gpushard, tmp_path):
    node = make_node(2)
    build = tmp_path / "My Job/build"
    written, generated = rocmlir_tree(build.parent, node)
    labels = written.add_many(8, "%gpu --node-barrier 16", prefix="w")
    labels += generated.add_many(16, "%gpu --node-barrier 16")
    job = ("--build-dir", ".", "--jobs-per-gpu", 8, "--max-total-jobs", 64)
    run = gpushard(*job, program=BIN / "run_e2e_multigpu.py", node=node, cwd=build)
    assert run.status == 0, run
    assert f"lit 18.1.8: {build}/external/llvm-project/llvm/bin/llvm-lit\n" in run.stdout
    record = node.record()
    assert record.runs_per_label() == dict.fromkeys(labels, 1)
    assert [record.peak_users(gpu) for gpu in (0, 1)] == [8, 8]
    latest = build / "gpushard-runs/latest"
    assert {path.name for path in latest.iterdir()} >= FILES
    assert f"run directory: {latest.resolve()}\n" in run.stdout
    first = latest.resolve()

    again = gpushard("run", written.path / "w000.test", node=node, cwd=build.parent)
    assert again.status == 0, again  # Only config_map leads from there to the site config.
    assert (build / "mlir/test/.lit_test_times.txt").exists()
    assert not (written.path / ".lit_test_times.txt").exists()
    assert json.loads((latest / "summary.json").read_text())["counts"] == {"PASS": 1}
    assert json.loads((first / "summary.json").read_text())["counts"] == {"PASS": 24}


def test_a_run_directory_is_never_reused(make_suite, gpushard):
    suite = make_suite()
    suite.add("a", "true")
    first = gpushard.run(suite)
    journal = (first.run_dir / "journal.jsonl").read_bytes()
    second = gpushard.run(suite, "--run-dir", first.run_dir)
    assert second.status == 2, second
    assert "already holds a run" in second.stderr
    assert (first.run_dir / "journal.jsonl").read_bytes() == journal


def test_run_directories_inside_a_suite_hold_no_tests(make_suite, gpushard):
    suite = make_suite(config="config.suffixes += ['.json', '.jsonl', '.txt']")
    suite.add("a", "true")
    for options in (["--run-dir=one"], [], ["--run-dir=two"]):
        run = gpushard("run", ".", *options, cwd=suite.path)
        assert (run.status, run.result_lines) == (0, [("PASS", "suite :: a.test")]), run


def test_dry_run_writes_nothing(make_node, make_suite, gpushard, tmp_path):
    def files():
        return {p: p.stat().st_mtime_ns for p in tmp_path.rglob("*") if "command-" not in p.name}

    node = make_node(2)
    suite = make_suite(node, config="raise RuntimeError('loaded')")
    suite.add("a")
    before = files()
    run = gpushard.run(suite, "--dry-run", "--total-jobs", 5, "--lit-args=-D 'a=b c'")
    assert run.status == 0, run
    assert "GPU 0: 3 job(s) HIP_VISIBLE_DEVICES=0" in run.stdout
    assert "GPU 1: 2 job(s) HIP_VISIBLE_DEVICES=1" in run.stdout
    assert run.stdout.endswith(f"/lit -D 'a=b c' {suite.path}\n")
    after = files()
    del before[gpushard.temp_dir.parent], after[gpushard.temp_dir.parent]
    assert after == before


def test_lit_is_looked_for_in_order(tmp_path, monkeypatch):
    places = ["b/external/llvm-project/llvm/bin/llvm-lit", "b/bin/llvm-lit", "p/llvm-lit", "p/lit"]
    for place in places:
        (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(BIN / "lit", tmp_path / place)
    monkeypatch.setenv("PATH", str(tmp_path / "p"))
    for place in places:
        assert find_lit(None, [tmp_path / "b"]).script == str(tmp_path / place)
        (tmp_path / place).unlink()
    assert find_lit(None, [tmp_path / "b"]).script == str(BIN / "lit")


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("#!{python}\r\n", ["{python}"]),
        ("\ufeff#! /usr/bin/env -S python3 -u\n", ["{python}", "-u"]),
        ("#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n", ["{python}"]),
        ("#!/another/container/python3\n", [sys.executable]),
        ("import lit\n", [sys.executable]),
    ],
)
def test_lit_runs_under_the_python_that_it_names(head, expected, tmp_path, monkeypatch):
    python = tmp_path / "a b/python3"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(python.parent))
    (tmp_path / "lit").write_text(head.format(python=python))
    interpreter = find_lit(str(tmp_path / "lit"), []).interpreter
    assert list(interpreter) == [word.format(python=python) for word in expected]


def test_max_incidents_reaches_the_policy(make_suite, gpushard):
    suite = make_suite()
    suite.add("a", "true")
    env = {"GPUSHARD_OPTS": "--max-incidents 0 --run-dir out"}
    assert gpushard(suite, program=BIN / "gpushard-lit", env=env).status == 0
    assert '"max_incidents":0' in (suite.path.parent / "out/journal.jsonl").read_text()
    refused = gpushard.run(suite, "--max-incidents=-1")
    assert refused.status == 2 and "--max-incidents" in refused.stderr, refused
