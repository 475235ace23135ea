import pytest

from gpushard.simulator.scenario import ResetStyle
from tests.support.drill import QUICK_RESETS
from tests.support.pytest_project import Project


@pytest.fixture
def make_project(tmp_path, gpushard, make_node):
    """`make_project(gpus=0, resets={}, **options)`."""

    def make(gpus=0, resets=(), **options):
        style = ResetStyle(**{**QUICK_RESETS, **dict(resets)})
        node = make_node(gpus, resets=style) if gpus else None
        return Project(tmp_path / "project", gpushard, node, **options)

    return make
