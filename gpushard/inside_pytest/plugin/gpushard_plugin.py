"""Loaded by `pytest -p`. Its stdin is the channel to gpushard, which says what role to play.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import Any

_PACKAGE = "gpushard_inside_pytest"
"""Not `gpushard`, of which this interpreter may have another version."""
_DIRECTORY = os.path.dirname(os.path.abspath(__file__))


def pytest_addoption(pluginmanager: Any) -> None:
    """The earliest hook: no conftest has been loaded, and nothing is captured yet."""
    _leave_python_path()
    root = os.path.join(os.path.dirname(os.path.dirname(_DIRECTORY)), "__init__.py")
    spec: Any = importlib.util.spec_from_file_location(_PACKAGE, root)
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    channel = importlib.import_module(f"{_PACKAGE}.inside_lit.wire").Wire(os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    setup = channel.receive()
    role = importlib.import_module(f"{_PACKAGE}.inside_pytest.{setup['role']}")
    role.take_over(pluginmanager, channel, setup)


def _leave_python_path() -> None:
    """Tests see the path as the user set it."""
    sys.path[:] = [entry for entry in sys.path if entry != _DIRECTORY]
    entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    theirs = os.pathsep.join(entry for entry in entries if entry != _DIRECTORY)
    if theirs:
        os.environ["PYTHONPATH"] = theirs
