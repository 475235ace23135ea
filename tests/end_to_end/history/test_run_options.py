"""`--failed-from` and `--keep-runs`."""

import os
import shutil
import signal

import pytest

from tests.support.runner import BIN


@pytest.fixture
def suite(make_suite, make_node):
    suite = make_suite(make_node(2))
    suite.add_many(4)
    for label in ("a", "aa", "b"):
        suite.add(label, "false")
    return suite


@pytest.fixture
def red(gpushard, suite):
    return gpushard.run(suite, "--no-fail-fast").run_dir


def test_last_nights_failures_run_in_todays_tree_on_every_gpu(gpushard, suite, red, tmp_path):
    shutil.make_archive(tmp_path / "night", "zip", red)
    suite.add("0-added-today", "false")
    for label in ("a", "aa"):
        suite.add(label, "%gpu --node-barrier 2")
    (suite.path / "b.test").unlink()
    run = gpushard.run(suite, "--failed-from", "night.zip", "--jobs-per-gpu", 1)
    assert run.status == 0 and sorted(run.verdicts) == ["suite :: a.test", "suite :: aa.test"], run
    assert "1 of the 3 tests that failed in night.zip is not found" in run.stdout


@pytest.mark.slow
def test_it_goes_with_other_options(gpushard, suite, red):
    options = "--failed-from", red, "--no-fail-fast", "--lit-args=--filter-out=b"
    parts = [gpushard.run(suite, *options, "--partition", f"{k}/2") for k in (1, 2)]
    assert [list(part.verdicts) for part in parts] == [["suite :: a.test"], ["suite :: aa.test"]]
    variables = {"GPUSHARD_OPTS": f"--failed-from {red}"}
    assert len(gpushard(suite, program=BIN / "gpushard-lit", env=variables).result_lines) == 3


@pytest.mark.slow
def test_a_resumed_run_keeps_its_choice_although_latest_has_moved(gpushard, suite, tmp_path):
    assert gpushard("run", suite, "--no-fail-fast").status == 1
    for label in ("a", "aa", "b"):
        suite.add(label, f"%gpu --until {tmp_path / 'gate'}")
    options = "--failed-from", "gpushard-runs/latest"
    running = gpushard.start("run", suite, *options)
    suite.node.wait_for(lambda record: record.running)
    running.signal(signal.SIGTERM)
    assert running.wait().status == 143
    (tmp_path / "gate").touch()
    for again in (options, ()):
        run = gpushard.run(suite, "--resume", "gpushard-runs/latest", *again)
        assert (run.status, run.summary["counts"]) == (0, {"PASS": 3}), run


def test_after_a_green_run_there_is_nothing_to_do(gpushard, suite):
    green = gpushard.run(suite, "--lit-args=--filter=t00")
    run = gpushard.run(suite, "--failed-from", green.run_dir)
    assert run.status == 0 and "no test failed in" in run.stdout and not run.run_dir.exists(), run


@pytest.mark.slow
def test_failures_that_are_all_gone_are_not_green(gpushard, suite, red):
    for given, words in (
        ([red, "--lit-args=--filter=t00"], "3 of the 3 tests"),
        (["absent"], "there is no absent"),
        ([""], "is empty"),
    ):
        run = gpushard.run(suite, "--failed-from", *given)
        assert run.status == 2 and words in run.stderr and not run.run_dir.exists(), run


@pytest.mark.slow
def test_only_old_runs_that_have_ended_are_deleted(gpushard, make_suite, make_node, tmp_path):
    node = make_node(1)
    quick, slow = make_suite(), make_suite(node, name="slow")
    quick.add("a", "true")
    slow.add("waits", f"%gpu --until {tmp_path / 'gate'}")
    folder = tmp_path / "gpushard-runs"
    running = gpushard.start("run", slow)
    node.wait_for(lambda record: record.running)
    (in_progress,) = folder.glob("2*")
    assert gpushard("run", quick).status == 0
    done = (folder / "latest").resolve()

    old = [f"2001-01-01T00-00-00Z{number}" for number in ("", "-2", "-10")]
    for name in (*old, "my-name-for-it"):
        shutil.copytree(done, folder / name)
    outside = shutil.copytree(done, tmp_path / "outside")
    (folder / old[0] / "link").symlink_to(outside)
    others = ["2000-01-01T00-00-00Z", "2000-01-02T00-00-00Z", "2000-01-03T00-00-00Z"]
    (folder / others[0]).symlink_to(outside)
    for name in others[1:]:
        (folder / name).mkdir()
    (folder / others[2] / "journal.jsonl").write_text("a diary\n")
    kept = {*others, "my-name-for-it", "latest", in_progress.name}

    before = set(os.listdir(folder))
    assert gpushard("run", quick, "--keep-runs", 1, "--dry-run").status == 0
    assert gpushard("run", quick, "--keep-runs", 1, "--lit-args=--no-such").status == 2
    assert set(os.listdir(folder)) == before
    assert gpushard.run(quick, "--keep-runs", 3).status == 0
    assert set(os.listdir(folder)) == {*kept, done.name, old[2]}
    assert gpushard("run", quick, "--keep-runs", 1).status == 0
    assert set(os.listdir(folder)) == {*kept, (folder / "latest").resolve().name}
    assert (outside / "summary.json").exists()
    (tmp_path / "gate").touch()
    assert running.wait().status == 0
