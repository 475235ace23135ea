"""The record that passes from build to build, where nodes keep nothing, and its page."""

import pytest

from gpushard.store.run_record import read_runs
from tests.support.runner import BIN

STEP = "gpushard name: 'a'"


def recorded(build, run="a"):
    return read_runs(build.artifact(run, "history.sqlite"))


def on_a_new_node(job, name, steps=STEP, **options):
    job.add_node(name)
    return job.build_on_a_node(steps, label=name, **options)


@pytest.mark.slow
def test_red_builds_and_builds_without_tests_do_not_break_the_chain(job, tmp_path):
    job.suite.add("sound")
    broken = tmp_path / "broken"
    job.suite.add("moody", f"test ! -e {broken}")
    assert on_a_new_node(job, "n1").result == "SUCCESS"
    broken.touch()
    assert "moody.test is a new failure: it passed in" in on_a_new_node(job, "n2").console
    assert job.build("error 'no checkout'").result == "FAILURE"
    build = on_a_new_node(job, "n3")
    assert build.result == "FAILURE" and "moody.test has been failing since" in build.console, build
    assert len(recorded(build)) == 3
    published = build.directory / "htmlreports/gpushard history a"
    assert sorted(path.name for path in published.iterdir()) == [
        "gpushard-history.css",
        "history.html",
    ]
    assert "Broken (1)" in (published / "history.html").read_text()
    # The node's own state directory, with the cards that it keeps out, is still the one in use.
    assert len(read_runs(job.state_dir("n3") / "history.sqlite")) == 1


@pytest.mark.parametrize("mishap", ["damaged", "overlapped"])
@pytest.mark.slow
def test_an_older_record_makes_up_for_the_newest(job, mishap):
    job.suite.add("sound")
    first = on_a_new_node(job, "n1")
    second = on_a_new_node(job, "n2", absent_steps=["specific"])
    assert (len(recorded(first)), len(recorded(second))) == (1, 1)
    if mishap == "damaged":
        record = second.artifact("a", "history.sqlite")
        record.write_bytes(record.read_bytes()[:5000])
    third = on_a_new_node(job, "n3", absent_steps=["publishHTML"])
    assert third.result == "SUCCESS", third
    assert len(recorded(third)) == (2 if mishap == "damaged" else 3)
    assert third.artifact("a", "history.html").exists()


@pytest.mark.slow
def test_the_parts_of_a_build_are_one_run(job):
    job.suite.add_many(4)
    job.add_node("a")
    job.add_node("b")
    job.build(PARTS="2")
    build = job.build(PARTS="2")
    assert [run.sizes for run in recorded(build, "gfx1100-fixed")] == [{"suite": 4}] * 2, build


def test_a_node_whose_gpushard_has_no_history_still_passes(job, tmp_path):
    old = tmp_path / "old/gpushard"
    old.parent.mkdir()
    old.write_text('#!/bin/sh\ntest "$1" = history && exit 2\nPATH=${PATH#*:} exec gpushard "$@"\n')
    old.chmod(0o755)
    job.suite.add("sound")
    job.add_node("n", PATH=f"{old.parent}:{BIN}:/usr/bin:/bin")
    build = job.build_on_a_node(STEP, label="n")
    assert build.result == "SUCCESS" and "has no history in this build" in build.console, build
