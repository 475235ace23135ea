"""The `gpushard` step in small scripted pipelines."""

import json

import pytest

from tests.jenkins.job import on_a_node

HOSTILE = ["it's", 'say "a b"', "$HOME ${x} $(touch x) `touch y`", "a\nb\n", "\\", "; * é", ""]


def groovy(value):
    return json.dumps(value).replace("$", "\\$")


def test_arguments_stay_text_and_the_status_survives_the_pipe(job):
    job.suite.add("wrong", "%gpu --fail")
    job.add_node("n")
    # An option's last value counts, so only the empty name reaches the run.
    args = [part for word in HOSTILE for part in ("--skip-file", word)]
    log = "-row's $log\n.txt"
    build = job.build_on_a_node(f"gpushard name: 'a', args: {groovy(args)}, log: {groovy(log)}")
    assert build.result == "FAILURE" and "exit code 1)" in build.error, build
    assert build.summary("a")["provenance"]["command"][-len(args) :] == args
    assert "Failed Tests (1):" in (job.workspace("n") / log).read_text()


def test_an_abort_waits_for_the_reports_behind_the_pipe(job):
    job.suite.add("endless", "%gpu --endless")
    node = job.add_node("n")
    job.start(on_a_node("gpushard name: 'a', log: 'row.log'"))
    node.wait_for(lambda record: record.running)
    job.interrupt("aborted", soft_kill_s=0)
    build = job.wait()
    assert build.result == "ABORTED" and build.summary("a")["exit_code"] == 143, build
    assert "[gpushard] interrupted" in (job.workspace("n") / "row.log").read_text()


def test_an_abort_is_not_hidden_by_an_agent_that_has_gone(job):
    job.suite.add("endless", "%gpu --endless")
    node = job.add_node("n")
    job.start(on_a_node("gpushard name: 'a'"))
    node.wait_for(lambda record: record.running)
    job.interrupt("aborted", "agent-lost")
    build = job.wait()
    assert build.result == "ABORTED" and "cannot keep the reports" in build.console, build


def test_incidents_can_leave_the_build_green(job):
    job.suite.add("unlucky", "%gpu --hang --tries 1")
    job.add_node("n")
    steps = "currentBuild.description = 'PR 7'; gpushard name: 'a', unstable: false"
    build = job.build_on_a_node(steps)
    assert build.result == "SUCCESS", build
    assert build.description.startswith("PR 7\na: recovered from 1 GPU incident")


def test_a_name_cannot_be_used_for_a_second_suite(job):
    job.suite.add("a")
    job.add_node("n")
    build = job.build_on_a_node("gpushard name: 'a'; gpushard name: 'a'")
    assert build.result == "FAILURE" and "the name 'a' is taken" in build.error, build


@pytest.mark.slow
def test_an_earlier_build_in_the_workspace_is_not_resumed(job):
    job.suite.add("a")
    node = job.add_node("n")
    job.build_on_a_node("gpushard name: 'a'")
    build = job.build("node('n') { gpushard name: 'a' }", absent_steps=["specific", "junit"])
    assert build.result == "SUCCESS", build
    assert node.record().runs_per_label() == {"a": 2}
    assert "without the Copy Artifact plugin" in build.console
    assert "without the JUnit plugin" in build.console
    assert build.artifact("a", "junit.xml").exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("gpushard args: []", "name is 'null'"),
        ("gpushard name: '../a'", "name is '../a'"),
        ("gpushard name: 'a', arg: []", "unknown parameter 'arg'"),
        ("gpushard name: 'a', args: '--gpus 0'", "give a list of words"),
        ("gpushard name: 'a', args: ['--arch', env.UNSET]", "give a list of words"),
        ("gpushard name: 'a', args: ['--run-dir=x']", "take --run-dir=x out of args"),
        ("gpushard name: 'a', partition: 1/2", "give K/N as text"),
        ("gpushard name: 'a', args: ['--help']", "a ran no test"),
        ("gpushard name: 'a', args: ['--no-such-option']", "exit code 2)"),
        ("gpushard.merge name: 'a'", "no part of 'a' has run"),
    ],
)
def test_a_mistake_fails_with_its_cause(job, call, message):
    job.add_node("n")
    build = job.build(f"node('n') {{ {call} }}")
    assert build.result == "FAILURE" and message in build.error, build


def test_a_node_without_gpushard_says_so(job):
    job.add_node("n", PATH="/usr/bin:/bin")
    assert "not on the PATH of n" in job.build("node('n') { gpushard name: 'a' }").error


@pytest.mark.slow
def test_a_pytest_suite_is_published_under_pytests_names(job):
    job.suite.write("test_a.py", "def test_a(): pass\n")
    job.add_node("n", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    build = job.build_on_a_node("gpushard name: 'a', command: 'pytest', args: ['tests']")
    assert (build.result, build.published) == ("SUCCESS", ["test_a"]), build
