"""A pytest suite on simulated GPUs."""

import pytest

from gpushard.simulator.scenario import ResetStyle

KERNELS = """
    import subprocess, sys
    sys.path.insert(0, {runtime!r})
    import simulated_hip

    def launch(*arguments):
        return subprocess.run([{program!r}, {label!r}, *arguments]).returncode

    def test_first():
        simulated_hip.init()  # From here on, a reset aborts pytest itself.
        assert launch() == 0

    def test_second():
        assert launch(*{arguments!r}.split()) == 0
"""


def add_kernels(project, node, label, arguments=""):
    text = KERNELS.format(
        runtime=str(node.runtime_dir),
        program=str(node.program),
        label=label,
        arguments=arguments,
    )
    project.write(f"test_{label}.py", text)


def run_on(gpushard, node, project, *options):
    options = ("--probe-command", node.probe_command, "--jobs-per-gpu=1", *options)
    return gpushard.run(project, *options, node=node, env=project.env)


@pytest.mark.slow
def test_files_are_pinned_and_a_hang_is_survived(project, make_node, gpushard):
    node = make_node(2)
    add_kernels(project, node, "a", "--node-barrier 2")
    add_kernels(project, node, "b", "--node-barrier 2")
    add_kernels(project, node, "culprit", "--hang --tries 2")

    run = run_on(gpushard, node, project)

    assert run.status == 0, run
    assert run.summary["counts"] == {"PASS": 6}
    [incident] = run.summary["incidents"]
    assert incident["suspects"] == ["py :: test_culprit.py"]
    record = node.record()
    assert incident["gpu"] == record.resets[0].gpu
    assert {use.visible for use in record.uses} == {(0,), (1,)}


@pytest.mark.slow
@pytest.mark.parametrize("mute", [False, True])
def test_a_reset_is_not_taken_for_a_crash(project, make_node, gpushard, mute):
    node = make_node(resets=ResetStyle(mute=mute, counted=False, window_s=5))
    project.write(
        "test_culprit.py",
        f"""
        import os, subprocess

        def test_hangs():
            subprocess.run([{str(node.program)!r}, "culprit", "--hang"])
            os.abort()

        def test_innocent():
            subprocess.run([{str(node.program)!r}, "innocent"], check=True)
        """,
    )

    run = gpushard.run(project, "--probe-command", node.probe_command, node=node, env=project.env)

    assert run.status == 1, run
    assert run.summary["quarantined_tests"] == ["py :: test_culprit.py"]
    assert (len(node.record().resets), run.summary["not_run"]) == (3, 1)


@pytest.mark.slow
def test_a_skip_that_a_reset_caused_is_run_again(project, make_node, gpushard):
    node = make_node()
    project.write(
        "test_wary.py",
        f"""
        import subprocess, pytest

        def test_needs_a_gpu():
            command = [{str(node.program)!r}, "wary", "--barrier=2", "--hang", "--tries=1"]
            if subprocess.run(command, capture_output=True).returncode:
                pytest.skip("no GPU")
        """,
    )
    # The skipping file shows no symptom; only this one tells of the reset.
    project.write(
        "test_witness.py",
        f"""
        import subprocess

        def test_runs_until_a_reset():
            subprocess.run([{str(node.program)!r}, "witness", "--endless", "--tries=1"], check=True)
        """,
    )

    run = run_on(gpushard, node, project, "--jobs-per-gpu=2")

    assert run.status == 0, run
    assert run.verdicts["py :: test_wary.py/test_needs_a_gpu"] == "PASS"


def test_a_failure_comes_home_through_a_launcher(project, make_node, gpushard):
    node = make_node()
    add_kernels(project, node, "wrong", "--fail")

    run = run_on(gpushard, node, project, "--launcher", "env", "--gpu-tool", "mlir-runner")

    assert run.status == 1, run
    assert run.verdicts == {
        "py :: test_wrong.py/test_first": "PASS",
        "py :: test_wrong.py/test_second": "FAIL",
    }
    assert "assert 1 == 0" in run.stdout
