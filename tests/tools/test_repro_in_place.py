"""Plain `gpushard repro RUN_DIR` where the run was started, and the ways to name a test."""

import shutil

import pytest

from gpushard.model.errors import InputError
from gpushard.model.suite import Manifest
from gpushard.model.suite import Suite as Found
from gpushard.model.suite import Test as Entry
from gpushard.store.archive import read_run
from gpushard.tools.repro.naming import resolve
from tests.support.runner import BIN
from tests.support.suites import Suite

_NO_RECORD = {"GPUSHARD_STATE_DIR": "/nonexistent"}


@pytest.fixture
def desk(tmp_path):
    """Its `build` holds a suite of the same name that passes, which `repro` must not take."""
    Suite(tmp_path / "desk/build/mlir/test").add("a", "true")
    for place in ("desk/out/mlir/test", "desk/mlir/test", "outside"):
        Suite(tmp_path / place).add("a", "false")
    return tmp_path / "desk"


def _assert_reproduced(repro):
    assert repro.status == 1 and "reproduced: 1 test failed" in repro.stdout, repro


@pytest.mark.parametrize("words", ["--build-dir .", "--build-dir out", "mlir/test"])
def test_what_lies_in_the_current_directory_needs_no_record(words, desk, gpushard):
    run = gpushard.run(*words.split(), cwd=desk)
    _assert_reproduced(gpushard("repro", run.run_dir, cwd=desk, env=_NO_RECORD))


def test_what_lies_outside_is_loaded_only_for_an_own_run(desk, gpushard):
    run = gpushard.run("../outside", "--run-dir", ".", cwd=desk)
    gpushard.run("../outside", "--resume", ".", cwd=desk)
    _assert_reproduced(gpushard("repro", ".", cwd=desk))
    copy = desk / "copy"
    copy.mkdir()
    journal = (run.run_dir / "journal.jsonl").read_text()
    shutil.copytree(desk / "../outside", desk / "../planted")
    (copy / "journal.jsonl").write_text(journal.replace("../outside", "../planted"))
    refused = gpushard("repro", copy, cwd=desk)
    assert refused.status == 2 and "--test-path" in refused.stderr, refused


def test_a_merged_run_of_gpushard_lit_keeps_its_parameters_and_reports(desk, gpushard, tmp_path):
    suite = Suite(tmp_path / "outside", config="assert lit_config.params['tool'] == '/bin/x y'")
    suite.add("b", "true")
    for part in (1, 2):
        options = {"env": {"GPUSHARD_OPTS": f"--partition {part}/2 --run-dir {part}"}, "cwd": desk}
        gpushard(
            "-svDtool=/bin/x y", "-o", "o.json", suite, program=BIN / "gpushard-lit", **options
        )
    report = (desk / "o.json").read_text()
    gpushard("merge", 1, 2, "--run-dir", "whole", cwd=desk)
    _assert_reproduced(gpushard("repro", "whole", cwd=desk))
    assert (desk / "o.json").read_text() == report


def test_a_test_is_named_by_its_name_or_its_path(desk, gpushard, monkeypatch):
    log = read_run(gpushard.run("mlir/test", cwd=desk).run_dir)
    files = ["x/a.mlir", "y/a.mlir", "y/-[b]* \t'é.mlir "]
    suite = Found("s", f"{desk}/mlir/test", f"{desk}/out/mlir/test", [], [])
    here = Manifest(
        (), [suite], [Entry(0, tuple(file.split("/"))) for file in files], {}, {}, [], 0
    )
    (desk / "link").symlink_to("out")
    monkeypatch.chdir(desk)
    for file in files:
        places = ("s :: ", "", "mlir/test/", f"{desk}/out/mlir/test/", "./link/mlir/../mlir/test/")
        for word in (*(place + file for place in places), file.replace("\t", r"\t")):
            assert resolve([word], log, here) == [f"s :: {file}"]
    assert len(resolve(["out/mlir/test/y/"], log, here)) == 2
    with pytest.raises(InputError, match="could be"):
        resolve(["a.mlir"], log, here)
    log.reader.close()
