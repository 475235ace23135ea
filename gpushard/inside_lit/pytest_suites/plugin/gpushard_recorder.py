"""A pytest plugin that writes what happens as JSON lines, at once, so that a crash loses nothing.

It runs under the interpreter of the user's pytest, and imports nothing else of gpushard.
"""

from __future__ import annotations

import os
from json import dumps, load
from typing import Any, Iterator

import pytest


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--gpushard-record", metavar="FILE", help="used by gpushard")
    parser.addoption("--gpushard-list", action="store_true", help="used by gpushard")
    parser.addoption("--gpushard-only", metavar="FILE", help="used by gpushard")
    _leave_python_path()


def _leave_python_path() -> None:
    """Tests see the variable as the user set it."""
    ours, separator, theirs = os.environ.get("PYTHONPATH", "").partition(os.pathsep)
    if ours == os.path.dirname(__file__):
        del os.environ["PYTHONPATH"]
        if separator:
            os.environ["PYTHONPATH"] = theirs


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: Any) -> Iterator[None]:
    """Workers of xdist would multiply the jobs on a GPU. As a wrapper, this runs before xdist."""
    if hasattr(config.option, "numprocesses"):
        vars(config.option).update(numprocesses=0, dist="no", distload=False, tx=[])
    yield


def pytest_configure(config: Any) -> None:
    role = _FileLister if config.option.gpushard_list else _CaseRecorder
    config.pluginmanager.register(role(config.option.gpushard_record))


class _Recorder:
    def __init__(self, path: str) -> None:
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115 (until pytest ends)

    def write(self, event: str, **fields: Any) -> None:
        self._file.write(dumps({"event": event, **fields}).encode() + b"\n")

    def pytest_sessionfinish(self, session: Any) -> None:
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        self.write("end")

    def pytest_unconfigure(self) -> None:
        self._file.close()


class _FileLister(_Recorder):
    """Lets pytest choose the files, by all of its rules, and keeps it from importing them."""

    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        self.write("project", root=str(config.rootpath), ini=config.inipath and str(config.inipath))

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        if not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
            return None
        self.write("file", path=str(collector.path))
        return pytest.CollectReport(collector.nodeid, "passed", None, [])


class _CaseRecorder(_Recorder):
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        if config.option.gpushard_only:
            with open(config.option.gpushard_only, "rb") as file:
                names = set(load(file))
            items[:] = [item for item in items if item.nodeid.partition("::")[2] in names]

    def pytest_collection_finish(self, session: Any) -> None:
        ids = [item.nodeid for item in session.items]
        self.write("collected", ids=ids, max_failures=session.config.option.maxfail)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.write("start", id=nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if hasattr(report, "context") and not report.failed:
            return  # A subtest counts only if it fails.
        self.write(
            "report",
            id=report.nodeid,
            when=report.when,
            outcome=report.outcome,
            xfail=hasattr(report, "wasxfail"),
            seconds=getattr(report, "duration", 0),
            text=_text_of(report),
        )

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.write("finish", id=nodeid)


def _text_of(report: Any) -> str:
    if report.failed:
        sections = (f"--- {title} ---\n{text}" for title, text in report.sections)
        return "\n".join([report.longreprtext, *sections])
    if report.skipped and isinstance(report.longrepr, tuple):
        return str(report.longrepr[2])
    return str(getattr(report, "wasxfail", ""))
