"""A node that cannot take part stops the run before any test, with a message that says why."""

import shutil
import subprocess
from pathlib import Path

import pytest

import gpushard as package
from gpushard.simulator.kfd import FakeGpu
from tests.support.cluster import launcher, shared_suite, shell


@pytest.fixture
def suite(make_suite):
    suite = shared_suite(make_suite)
    suite.add("only")
    return suite


def assert_refused(run, status, *words):
    assert run.status == status, run
    assert run.result_lines == [] and "Traceback" not in run.stderr, run
    last_line = (run.stdout if status == 75 else run.stderr).splitlines()[-1]
    assert all(str(word) in last_line for word in words), run


def test_a_launcher_that_fails_is_quoted(make_node, suite, gpushard):
    denied = shell("echo Welcome; printf 'Permission %s (password).' denied >&2; exit 0")
    healthy = make_node()
    run = gpushard.run(suite, launcher(healthy), launcher(make_node(), *denied))
    assert_refused(run, 75, "node 1", "Permission denied (password)", "cannot ask for a password")
    assert healthy.record().uses == []


def test_a_launcher_that_passes_no_stdin(make_node, suite, gpushard):
    run = gpushard.run(suite, launcher(make_node(), *shell('true | "$@"')))
    assert_refused(run, 75, "must pass stdin on")


@pytest.mark.slow
def test_a_node_that_never_answers_has_a_deadline(make_node, suite, gpushard):
    queued = shell("printf 'Your %s' code:; printf 'Still %s' queued >&2; sleep 600")
    run = gpushard.run(suite, launcher(make_node(), *queued), "--stall-timeout", 1)
    assert_refused(run, 75, "did not answer in 10 s", "Your code:", "Still queued")


def test_another_version(make_node, suite, gpushard, tmp_path):
    other = shutil.copytree(Path(package.__file__).parent, tmp_path / "other/gpushard")
    (other / "__init__.py").write_text('__version__ = "99.1"\n')
    run = gpushard.run(suite, launcher(make_node(), variables=[f"PYTHONPATH={other.parent}"]))
    assert_refused(run, 2, "node 0", "gpushard 99.1", f"gpushard {package.__version__}")


def test_a_path_that_the_node_lacks(make_node, suite, gpushard):
    moved = shell(f'mv {suite.path} {suite.path}.moved; exec "$@"')
    run = gpushard.run(suite, launcher(make_node(), *moved))
    assert_refused(run, 2, "node 0", f"lacks the test path {suite.path}")


def test_another_list_of_tests(make_node, suite, gpushard):
    suite.add("extra")
    suite.write("lit.local.cfg", "import os\nconfig.excludes = [os.environ.get('HIDDEN')]\n")
    partial = launcher(make_node(), variables=["HIDDEN=extra.test"])
    run = gpushard.run(suite, launcher(make_node()), partial)
    assert run.status == 2, run
    assert "extra.test" in run.stderr.splitlines()[-1], run


def test_another_architecture(make_node, suite, gpushard):
    run = gpushard.run(suite, launcher(make_node()), launcher(make_node([FakeGpu("gfx942")])))
    assert_refused(run, 2, "gfx1100", "gfx942")


def test_each_node_must_have_the_expected_gpus(make_node, suite, gpushard):
    run = gpushard.run(suite, launcher(make_node(2)), launcher(make_node(1)), "--expect-gpus", 2)
    assert_refused(run, 75, "node 1", "--expect-gpus")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--launcher", " "], "--launcher is empty"),
        (["--launcher", "no-such-ssh far"], "no program no-such-ssh"),
        (["--slurm"], "sbatch or salloc"),
        (["--slurm", "--launcher", "env"], "not both"),
    ],
)
def test_bad_options(suite, gpushard, options, words):
    assert_refused(gpushard.run(suite, *options), 2, words)


def test_an_agent_with_nobody_to_serve(gpushard):
    assert_refused(gpushard("agent", stdin=subprocess.DEVNULL), 2, "--launcher")
