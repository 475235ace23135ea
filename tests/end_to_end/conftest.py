import itertools

import pytest

from gpushard.simulator.scenario import ResetStyle
from tests.support.drill import Drill
from tests.support.suites import Suite


@pytest.fixture
def make_drill(make_node, gpushard, tmp_path):
    """`make_drill(gpus, probe=False, jobs=2, resets={...}, seed=0, **suite_options)` is a `Drill`.

    Each has a node and a checkout of its own.
    """
    numbers = itertools.count()

    def make(gpus=1, *, probe=False, jobs=2, resets=None, seed=0, loads_runtime=True, **options):
        node = make_node(gpus, resets=ResetStyle(**resets or {}), seed=seed)
        path = tmp_path / f"checkout-{next(numbers)}" / "suite"
        suite = Suite(path, node, loads_runtime=loads_runtime, **options)
        return Drill(gpushard, node, suite, probe=probe, jobs=jobs)

    return make


@pytest.fixture(params=[False, True], ids=["controls", "probe"])
def probe(request):
    """Without a probe command, only control tests can tell whether a simulated GPU works."""
    return request.param
