"""What a worker has collected, as plain data: `model.suite.Manifest` on the other side."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from typing import Any, Iterator

import pytest

from ..inside_lit.wire import Message
from . import reports

_RESULT_CODES = [
    ("SKIPPED", "Not Run", False),
    ("UNSUPPORTED", "Skipped", False),
    ("PASS", "Passed", False),
    ("FLAKYPASS", "Passed With Retry", False),
    ("XFAIL", "Expectedly Failed", False),
    ("UNRESOLVED", "Unresolved", True),
    ("TIMEOUT", "Timed Out", True),
    ("FAIL", "Failed", True),
    ("XPASS", "Unexpectedly Passed", True),
]


class Collection:
    """A plugin. A case's number is its place in `items`, which every worker sorts alike."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.warnings: list[Message] = []
        self.xdist_mode = "no"
        self._troubles: list[Any] = []
        self._deselected = 0
        self._usage_error: list[str] = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: Any) -> Iterator[None]:
        outcome: Any = yield
        if outcome.excinfo and isinstance(outcome.excinfo[1], pytest.UsageError):
            self._usage_error = list(map(str, outcome.excinfo[1].args))
            outcome.force_result(True)
        self.items = sorted(session.items, key=lambda item: item.nodeid)
        for item in self.items:
            if type(count := _gpus(item)) is not int or not 0 < count < 10_000:
                words = f"{item.nodeid} is marked gpus({count!r}); give a count, as in gpus(2)"
                self._usage_error, self.items, session.items = [words], [], []
                break

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._troubles.append(report)

    def pytest_deselected(self, items: list[Any]) -> None:
        self._deselected += len(items)

    def digests(self) -> tuple[str, str]:
        """Of the cases, and of their conditions for a skip, which an outage could have shaped."""
        names = [each.nodeid for each in (*self.items, *self._troubles)]
        marks = (mark for item in self.items for mark in item.iter_markers("skipif"))
        conditions = [next(iter(mark.args), None) is True for mark in marks]
        skips = sum(item.get_closest_marker("skip") is not None for item in self.items)
        return _checksum(names), _checksum([conditions, skips])

    def manifest(self, session: Any) -> Message:
        root, groups = str(session.config.rootpath), list(map(self._group, self.items))
        return {
            "is_pytest": True,
            "lit_version": [int(n) for n in re.findall(r"\d+", pytest.__version__)[:3]],
            "suites": [
                {
                    "name": "",
                    "source_root": root,
                    "exec_root": root,
                    "features": [],
                    "substitutions": [],
                }
            ],
            "tests": [
                [0, _path(item.nodeid), _file(item, root), core_timeout(item), group]
                for item, group in zip(self.items, groups)
            ],
            "parameters": {},
            "group_limits": dict.fromkeys(filter(None, groups), 1),
            "result_codes": _RESULT_CODES,
            "warnings": 0,
            "config_digests": {each.nodeid: each.outcome for each in self._troubles},
            "collection": self._for_the_reporter(session),
            "widths": {n: count for n, count in enumerate(map(_gpus, self.items)) if count > 1},
        }

    def _for_the_reporter(self, session: Any) -> str:
        config, numbers = session.config, {item: n for n, item in enumerate(self.items)}
        last_failed = config.pluginmanager.get_plugin("lfplugin")
        return json.dumps(
            {
                "order": [numbers[item] for item in session.items],
                "deselected": self._deselected,
                "usage_error": self._usage_error,
                "status": last_failed and last_failed.pytest_report_collectionfinish(),
                "reports": reports.pack(config, self._troubles, self.warnings),
            }
        )

    def _group(self, item: Any) -> str | None:
        """The cases of one group run one after another, on one worker."""
        marks = item.iter_markers("xdist_group")
        names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
        scopes = {"loadfile": item.nodeid.partition("::")[0], "loadscope": item.parent.nodeid}
        return "_".join(sorted(names)) or scopes.get(self.xdist_mode)


def core_timeout(item: Any) -> float | None:
    """pytest-timeout's limit, unless the case needs that plugin's own timer.

    gpushard checks the card before it ends a case, which may only be waiting behind another.
    """
    plugin = sys.modules.get("pytest_timeout")
    if plugin is None or not hasattr(item.config.hook, "pytest_timeout_set_timer"):
        return None
    try:
        settings = plugin._get_item_settings(item)
    except (TypeError, ValueError):  # The plugin says so when the case runs.
        return None
    if settings.timeout is None:
        return None
    is_special = settings.func_only or getattr(item.config.option, "reruns", None)
    is_special = is_special or any(map(item.get_closest_marker, ("xfail", "flaky")))
    return 0.0 if is_special else max(0.0, float(settings.timeout))


def _gpus(item: Any) -> Any:
    mark = item.get_closest_marker("gpus")
    return next(iter((*mark.args, *mark.kwargs.values())), None) if mark else 1


def _path(node_id: str) -> list[str]:
    file, separator, name = node_id.partition("::")
    *directories, last = file.split("/")
    return [*directories, last + separator + name]


def _file(item: Any, root: str) -> str | None:
    """Only where its node id does not lead to it, as under `--pyargs`."""
    file = str(item.path)
    return None if file == os.path.join(root, item.nodeid.partition("::")[0]) else file


def _checksum(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
