"""Generates a pytest suite whose cases run on a simulated node."""

import random
from pathlib import Path

from gpushard.simulator.node import SimulatedNode

# As with PyTorch, the worker itself holds the GPU runtime, so a reset aborts it.
_CONFTEST = """\
import subprocess
import sys

import pytest

sys.path.insert(0, {runtime_dir!a})
import simulated_hip


@pytest.fixture(scope="session")
def runtime():
    simulated_hip.init()


@pytest.fixture
def gpu(request, runtime):
    def run(*arguments):
        subprocess.run([{program!a}, request.node.name, *map(str, arguments)], check=True)

    return run
"""
_MODULE = """\
import pytest

SECONDS = {seconds}


@pytest.mark.parametrize("size", range(len(SECONDS)))
def test_{operation}(gpu, size):
    gpu("--hold", SECONDS[size])
"""
_OPERATIONS = ("attention", "conv", "gemm")


def write_conftest(directory: Path, node: SimulatedNode) -> None:
    """Its fixture `gpu` runs the fake program, with the case's name as its label."""
    text = _CONFTEST.format(runtime_dir=str(node.runtime_dir), program=str(node.program))
    (directory / "conftest.py").write_text(text)


def write_pytest_suite(root: Path, node: SimulatedNode, *, tests: int, mean_s: float) -> None:
    (directory := root / "tests").mkdir()
    (root / "pytest.ini").write_text("[pytest]\ntestpaths = tests\n")
    write_conftest(directory, node)
    durations, each = random.Random(0), tests // len(_OPERATIONS)
    for operation in _OPERATIONS:
        seconds = [round(mean_s * durations.uniform(0.5, 1.5), 2) for _ in range(each)]
        text = _MODULE.format(operation=operation, seconds=seconds)
        (directory / f"test_{operation}.py").write_text(text)
