"""What it takes for pytest-xdist, pytest-cov and pytest-rerunfailures to work without xdist."""

from __future__ import annotations

import sys
from typing import Any

import pytest


def before_conftests(options: Any, *, keeps_coverage: bool) -> None:
    """`options` are the early ones, by which pytest-cov starts."""
    turn_off_xdist(options)
    if keeps_coverage and hasattr(options, "cov_append"):
        options.cov_append = True
    reruns: Any = sys.modules.get("pytest_rerunfailures")
    if reruns is not None:  # Or each worker would look for a socket of xdist's controller.
        reruns.HAS_PYTEST_HANDLECRASHITEM = False


def option_names(parser: Any) -> list[str]:
    groups = (*parser._groups, parser._anonymous)
    return [name for group in groups for option in group.options for name in option.names()]


def take_xdist_options(parser: Any) -> None:
    """For a pytest that has no xdist, once the first conftests have added their own."""
    if {"-n", "--numprocesses", "--dist"}.isdisjoint(option_names(parser)):
        group = parser.getgroup("gpushard")
        group._addoption("-n", "--numprocesses", help="Overridden by gpushard.")
        group.addoption("--dist", default="no", help="gpushard honours loadfile and loadscope.")


def turn_off_xdist(options: Any) -> None:
    if hasattr(options, "numprocesses"):
        options.numprocesses, options.dist, options.distload, options.tx = 0, "no", False, []


class XdistFixtures:
    """For a pytest that has no xdist."""

    @pytest.fixture(scope="session")
    def worker_id(self, request: Any) -> str:
        return str(request.config.workerinput["workerid"])

    @pytest.fixture(scope="session")
    def testrun_uid(self, request: Any) -> str:
        return str(request.config.workerinput["testrunuid"])


def declare_marks(config: Any) -> None:
    config.addinivalue_line("markers", "gpus(count): under gpushard, see this many GPUs.")
    if not config.pluginmanager.hasplugin("xdist"):
        config.addinivalue_line("markers", "xdist_group(name): run these cases on one worker.")


class Coverage:
    """Every process measures into a file of its own, and the reporter joins them."""

    def __init__(self, config: Any) -> None:
        self._plugin = config.pluginmanager.get_plugin("_cov")
        self._controller = getattr(self._plugin, "cov_controller", None)
        if self._controller is not None:  # Only all processes together have to see the source.
            measurement = self._controller.cov
            measurement._warn_no_data = measurement._warn_unimported_source = False

    def measure_only(self) -> None:
        if self._controller is not None:
            self._plugin.start = lambda *_: None
            self._controller.finish = self._controller.cov.save

    def save(self) -> None:
        """After each case, since the next may take the process with it."""
        if self._controller is not None:  # A whole `save` would also search the source tree.
            self._controller.cov._collector.flush_data()
