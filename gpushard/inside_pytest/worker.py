"""The worker role: pytest collects, and then runs one case after another as it is told."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
import signal
import sys
import tempfile
import time
from typing import Any, Iterator

import _pytest.capture
import pytest

from ..inside_lit.manifest import file_digest
from ..inside_lit.wire import Message, Wire
from . import other_plugins, reports
from .case import RunningCase
from .collection import Collection, core_timeout
from .pin import PinGuard


def take_over(plugins: Any, channel: Wire, setup: Message) -> None:
    # pytest captures into files without a name, which a crash would take with it.
    def named_file(**options: Any) -> Any:
        return tempfile.NamedTemporaryFile(dir=setup["directory"], prefix="captured-", **options)

    _pytest.capture.TemporaryFile = named_file  # type: ignore[attr-defined,assignment]
    pid = os.getpid()

    @atexit.register
    def say_goodbye() -> None:
        if os.getpid() == pid:  # Not a test's fork.
            channel.send({"type": "WorkerFinished"})

    collection = Collection()
    plugins.register(collection, "gpushard-collection")
    plugins.register(_PytestWorker(channel, setup, collection), "gpushard-worker")


class _Sibling:
    """Stands for an unknown next case, so that pytest keeps these collectors' fixtures."""

    def __init__(self, item: Any, chain: list[Any]) -> None:
        self._item, self._chain = item, chain

    def listchain(self) -> list[Any]:
        return self._chain

    def __getattr__(self, name: str) -> Any:
        return getattr(self._item, name)


class _PytestWorker:
    def __init__(self, channel: Wire, setup: Message, collection: Collection) -> None:
        self._channel, self._setup, self._collection = channel, setup, collection
        self._warned: set[str] = set()
        self._pin = PinGuard(setup["is_pinned"], self._warn)
        self._case: RunningCase | None = None
        self._owner: int | None = None
        """The last case that counted, to which pytest would charge a shared fixture's teardown."""
        self._digests: dict[Any, str] = {}
        self._fixture_depth = 0

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, parser: Any) -> Iterator[None]:
        other_plugins.before_conftests(early_config.known_args_namespace, keeps_coverage=True)
        yield
        other_plugins.take_xdist_options(parser)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        self._config = config
        self._collection.xdist_mode = getattr(config.option, "dist", "no")
        other_plugins.turn_off_xdist(config.option)
        other_plugins.declare_marks(config)
        if not config.pluginmanager.hasplugin("xdist"):
            config.pluginmanager.register(other_plugins.XdistFixtures())
        config.workerinput, config.workeroutput = self._setup["input"], {}
        config.option.maxfail = 0  # It holds for the whole run.
        config.option.basetemp = self._setup["basetemp"]
        if config.option.basetemp:
            os.makedirs(os.path.dirname(config.option.basetemp), mode=0o700, exist_ok=True)
        self._coverage = other_plugins.Coverage(config)
        self._coverage.measure_only()
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        _mute_terminal(session.config.pluginmanager)
        self._take_uncaptured()
        self._coverage.save()
        signal.signal(self._setup["timeout_signal"], self._time_out)
        self._stderr = os.dup(2)
        faulthandler.register(self._setup["timeout_signal"], self._stderr, chain=True)
        cases, skips = self._collection.digests()
        self._channel.send(
            {"type": "WorkerLoaded", "pid": os.getpid(), "digest": cases, "skips": skips}
        )
        while True:
            try:
                command = self._channel.receive()
            except (EOFError, OSError):
                os._exit(0)
            if command["type"] == "RunCase":
                self._channel.send(self._run(session, command))
            elif command["type"] == "Describe":
                manifest = self._collection.manifest(session)
                self._channel.send({"type": "Described", "manifest": manifest})
            else:
                self._leave_fixtures(session, None)
                return True

    def _run(self, session: Any, command: Message) -> Message:
        items = self._collection.items
        item = items[command["test"]]
        self._pin.restore()
        self._leave_fixtures(session, item)
        case = self._case = RunningCase()
        properties = list(item.user_properties)
        if command["next_test"] in (None, command["test"]):
            chain = item.listchain()[:-1]
            if command["next_test"] is None:
                chain = [c for c in chain if not c.getparent(pytest.File) or _is_package(c)]
            following = _Sibling(item, chain)
        else:
            following = items[command["next_test"]]
        pid = os.getpid()
        names = dict(item.dtest.globs) if hasattr(item, "dtest") else None
        try:
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        except BaseException:  # Such as pytest.exit(). The session cannot go on.
            sys.excepthook(*sys.exc_info())
            sys.stderr.flush()
            os._exit(2)
        if os.getpid() != pid:  # A test's fork has come back into pytest.
            os._exit(0)
        self._case = None
        item._report_sections.clear()  # It may run again.
        item.user_properties = properties
        if names is not None:  # A doctest empties them.
            item.dtest.globs.update(names)
        self._owner = self._owner if command["is_control"] else command["test"]
        self._coverage.save()
        if item.path not in self._digests:
            self._digests[item.path] = file_digest(str(item.path))
        result = case.result(session.config, self._setup["markers"], self._take_uncaptured())
        return {**result, "file_digest": self._digests[item.path]}

    def _leave_fixtures(self, session: Any, item: Any) -> None:
        """Tears down what earlier cases have left and this one does not need."""
        state, needed = session._setupstate, item.listchain() if item else []
        leaving = [collector for collector in state.stack if collector not in needed]
        if not leaving:
            return
        owner = None if self._owner is None else self._collection.items[self._owner]
        is_owed = owner is not None and any(node in leaving for node in owner.listchain())
        self._channel.send({"type": "TearingDown", "test": self._owner if is_owed else None})
        capture = session.config.pluginmanager.get_plugin("capturemanager")
        with (
            capture.item_capture("teardown", owner)
            if capture and owner
            else contextlib.nullcontext()
        ):
            call = pytest.CallInfo.from_call(lambda: state.teardown_exact(item), "teardown")
        failed = (
            [pytest.TestReport.from_item_and_call(owner, call)] if call.excinfo and owner else []
        )
        packed = reports.pack(session.config, failed) if failed else ""
        self._channel.send({"type": "TornDown", "reports": packed})

    def _take_uncaptured(self) -> str:
        """Our stdout and stderr are one file, opened for appending."""
        for stream in (sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()  # type: ignore[union-attr]
        if not os.stat(self._setup["output"]).st_size:
            return ""
        with open(self._setup["output"], "r+", errors="replace") as file:
            text = file.read()
            file.truncate(0)
        return text

    def _time_out(self, *_: object) -> None:
        __tracebackhide__ = True
        if self._case is not None:
            pytest.fail("Timeout: the case has run for longer than it may")

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._channel.send({"type": "WorkerWarned", "text": text})

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: Any) -> bool | None:
        return bool(core_timeout(item)) or None

    def pytest_runtest_setup(self) -> None:
        """The marks that skip a case are looked at before this, and its fixtures after."""
        if self._case is not None:
            self._case.has_begun = True

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        self._pin.is_open = True
        yield
        self._pin.is_open = False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        began, is_shared = time.monotonic(), fixturedef.scope != "function"
        self._fixture_depth += is_shared
        yield
        self._fixture_depth -= is_shared
        if self._case is not None and is_shared and not self._fixture_depth:
            if fixturedef.scope == "session":
                self._case.session_seconds += time.monotonic() - began
            else:
                self._case.module_seconds += time.monotonic() - began

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> None:
        if self._case is not None and call.excinfo is not None:
            self._case.errors.append(call.excinfo.value)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._case is not None:
            if report.when == "call":  # pytest fails a test for its subtests only as it shows it.
                self._config.hook.pytest_report_teststatus(report=report, config=self._config)
            self._case.reports.append(report)

    def pytest_warning_recorded(
        self, warning_message: Any, when: str, nodeid: str, location: Any
    ) -> None:
        if when != "config":  # The reporter has those itself.
            seen = self._collection.warnings if self._case is None else self._case.warnings
            seen.append(reports.describe_warning(warning_message, when, nodeid, location))


def _is_package(collector: Any) -> bool:
    """Before pytest 8, a package is a kind of file."""
    return isinstance(collector, pytest.Package)


def _mute_terminal(plugins: Any) -> None:
    """Other plugins expect it to be there. It would keep every report, to no purpose."""
    terminal = plugins.get_plugin("terminalreporter")
    if terminal is not None:
        plugins.unregister(terminal)
        for name in (
            "runtest_logstart",
            "runtest_logreport",
            "runtest_logfinish",
            "warning_recorded",
        ):
            setattr(terminal, f"pytest_{name}", None)
        terminal.pytest_plugin_registered = terminal.pytest_sessionfinish = None
        plugins.register(terminal, "terminalreporter")
