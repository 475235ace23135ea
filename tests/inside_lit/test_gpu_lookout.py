"""Which attempts are seen with the GPU open."""

import os
import subprocess

import pytest

from gpushard.inside_lit import tree
from tests.support.cluster import launcher, shared_suite
from tests.support.evidence import first_attempts

GPU = "%gpu --hold 0.3"


def seen(run):
    users = set()
    for name, events in first_attempts(run, "GpuOpened", "AttemptEnded").items():
        assert [event["type"] for event in events] in (
            ["GpuOpened", "AttemptEnded"],
            ["AttemptEnded"],
        )
        users.update([name] * (len(events) - 1))
    return users


@pytest.mark.parametrize("external", [False, True], ids=["internal", "bash"])
def test_users_are_seen_once_however_they_start(make_node, make_suite, gpushard, external):
    suite = make_suite(make_node(), external=external, loads_runtime=True)
    suite.add("twice", GPU, GPU)
    suite.add("wrapped", f"sh -c 'sh -c \"{GPU}; true\"; true'")
    suite.add("no-pipes", f"{GPU} > %t 2>&1")
    suite.add("late", "sh -c 'sleep 0.5; echo' | %gpu --stdin --hold 0.3")
    suite.add("cpu", "sleep 0.1")
    run = gpushard.run(suite, "--jobs-per-gpu", 5)
    assert seen(run) == {"twice", "wrapped", "no-pipes", "late"}


def test_a_descriptor_of_the_config_or_of_an_earlier_test_is_not_the_tests(
    make_node, make_suite, gpushard
):
    node = make_node()
    config = f"""
        import os, subprocess

        device = os.open("{node.root}/dev/kfd", os.O_RDWR)

        class Careless(lit.formats.ShTest):
            def execute(self, test, lit_config, subprocess=subprocess, device=device, lit=lit):
                subprocess.run(["sleep", "0.1"], pass_fds=[device])
                return lit.formats.ShTest.execute(self, test, lit_config)

        config.test_format = Careless()
    """
    suite = make_suite(node, config=config)
    suite.add("a-leaves-a-daemon", "sh -c '%gpu --endless > /dev/null 2>&1 &'", GPU)
    suite.add("b-cpu", "true")
    suite.add("c-gpu", GPU)
    run = gpushard.run(suite, "--jobs-per-gpu", 1, "--lit-args=--order=lexical")
    assert run.status == 0, run
    assert seen(run) == {"a-leaves-a-daemon", "c-gpu"}


def test_on_a_remote_node_and_behind_a_gpu_tools_shim(make_node, make_suite, gpushard):
    node, suite = make_node(), shared_suite(make_suite)
    suite.add_many(2)
    node.add_arguments("*", "--hold 0.3")
    options = ["--gpu-tool=mlir-runner", "--jobs-per-gpu=1"]
    assert seen(gpushard.run(suite, launcher(node), *options)) == {"t000", "t001"}


def test_descendants_are_found_on_a_kernel_that_does_not_list_children(monkeypatch):
    command = ["sh", "-c", "exec 3<&0; cat <&3 & echo $!; wait"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sh:
        child = int(sh.stdout.readline())
        assert tree.descendants(sh.pid) == [child]
        monkeypatch.setattr(os.path, "exists", lambda _: False)
        assert tree.descendants(sh.pid) == [child]
