"""Our Jenkinsfile and the step together, as a user who copies them gets them."""

import pytest

from gpushard.simulator.scenario import Defect
from tests.jenkins.rocmlir_classifier import OUR_STRING, restarts_job

ROW = "gfx1100-fixed"
TESTS = ["t000.test", "t001.test", "t002.test"]


def test_each_row_is_green_with_its_own_reports(job):
    job.suite.add_many(3)
    arches = ["gfx1100", "gfx90a", "gfx942"]
    for arch in arches:
        job.add_node(f"has-{arch}", arch)
    build = job.build(ONLY_ARCH="all")
    assert (build.result, build.description) == ("SUCCESS", None), build
    assert build.runs == [f"{arch}-fixed" for arch in arches]
    assert build.published == sorted(TESTS * 3)
    for arch in arches:
        assert build.summary(f"{arch}-fixed")["gpus"][0]["arch"] == arch
        assert build.artifact(f"{arch}-fixed", "report.html").exists()
        assert not job.workspace(f"has-{arch}").exists()


def test_a_failed_test_is_red_and_is_not_retried(job):
    job.suite.add("wrong", "%gpu --fail")
    job.add_node("first")
    job.add_node("spare")
    build = job.build()
    assert (build.result, build.nodes) == ("FAILURE", ["first"]), build
    assert "exit code 1)" in build.error
    assert build.published == ["wrong.test"] and "<failure" in build.junit[0]
    assert build.summary(ROW)["verdict"] == "failed"


def test_a_recovered_hang_marks_the_build_without_failing_it(job):
    job.suite.add_many(3)
    job.add_node("first").hang_once(0, at_use=2)
    build = job.build()
    assert (build.result, build.error, build.nodes) == ("UNSTABLE", None, ["first"]), build
    assert build.description.startswith(f"{ROW}: recovered from 1 GPU incident")
    assert build.published == TESTS and "<flakyFailure" in build.junit[0]
    assert "GPU Hang" in build.artifact(ROW, "incidents.txt").read_text()
    assert not restarts_job(build.console, [OUR_STRING]), build


@pytest.mark.slow
def test_a_nightly_goes_on_from_where_its_node_died(job):
    job.suite.add("a", "%runner a-%data")
    job.suite.add("b", "%runner b-%data")
    one_at_a_time = "config.parallelism_group = 'g'; lit_config.parallelism_groups['g'] = 1"
    job.suite.write("lit.local.cfg", one_at_a_time)
    dying = job.add_node("dying (rack 1)")
    dying.break_gpu(0, Defect.HANGS, from_use=4)
    spare = job.add_node("spare")
    build = job.build(NIGHTLY=True)
    assert (build.result, build.nodes) == ("UNSTABLE", ["dying (rack 1)", "spare"]), build
    (runs_of_the_unfinished_test,) = spare.record().runs_per_label().values()
    assert runs_of_the_unfinished_test >= 5  # Its trial: it may be what broke the other node.
    assert build.runs == [ROW, "gfx1100-random"]
    assert [build.summary(run)["counts"] for run in build.runs] == [{"PASS": 2}] * 2
    assert build.published == ["a.test", "a.test", "b.test", "b.test"]
    assert build.description.startswith("gfx1100-random: recovered")


@pytest.mark.slow
def test_nodes_without_a_gpu_are_never_green_and_three_are_tried(job):
    job.suite.add("no_gpu_needed", "true")
    for name in "abcd":
        job.add_node(name, gpus=0)
    build = job.build()
    assert (build.result, build.nodes) == ("FAILURE", ["a", "b", "c"]), build
    assert build.error.startswith(OUR_STRING)
    assert build.summary(ROW)["verdict"] == "infrastructure" and not build.junit


def test_an_abort_keeps_the_reports_and_is_not_retried(job):
    job.suite.add("endless", "%gpu --endless")
    node = job.add_node("first")
    job.add_node("spare")
    job.start()
    node.wait_for(lambda record: record.running)
    job.interrupt("aborted")
    build = job.wait()
    assert (build.result, build.nodes) == ("ABORTED", ["first"]), build
    summary = build.summary(ROW)
    assert (summary["exit_code"], summary["incidents"]) == (143, []), build
    assert build.published == ["endless.test"]


@pytest.mark.parametrize("cause", ["agent-lost", "wrapper-lost"])
def test_a_node_that_jenkins_loses_is_replaced(job, cause):
    job.suite.add("a")
    lost = job.add_node("lost")
    lost.add_arguments("a", "--endless")
    job.add_node("spare")
    job.start()
    lost.wait_for(lambda record: record.running)
    job.interrupt(cause)
    build = job.wait()
    assert (build.result, build.nodes) == ("SUCCESS", ["lost", "spare"]), build
    assert build.published == ["a.test"]
