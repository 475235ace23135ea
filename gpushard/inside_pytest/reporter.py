"""The reporter role: pytest shows, sums up and writes the reports of cases that others run.

Like xdist's controller, it loads the first conftests and imports no test module.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
import time
from types import SimpleNamespace
from typing import Any, Iterator

import pytest

from ..inside_lit.display import Display
from ..inside_lit.wire import Message, Wire
from . import other_plugins, report_paths, reports

_USAGE_ERROR = 4
_QUESTIONS = ("collectonly", "showfixtures", "show_fixtures_per_test", "setupplan")
"""pytest answers these by itself, and runs no test."""


def take_over(plugins: Any, channel: Wire, setup: Message) -> None:
    reporter = _PytestReporter(Display(channel), setup)
    atexit.register(reporter.say_goodbye)
    plugins.register(reporter, "gpushard-reporter")


class _PytestReporter:
    def __init__(self, display: Display, setup: Message) -> None:
        self._display, self._setup = display, setup
        self._pid, self._status = os.getpid(), _USAGE_ERROR
        self._notes: list[str] = []
        self._is_a_question = False
        self._names: list[str] = []
        self._inherited: dict[str, str] = {}
        display.take_over_streams()

    def say_goodbye(self) -> None:
        if os.getpid() == self._pid:
            self._display.exit(self._status)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, parser: Any) -> Iterator[None]:
        options, self._inherited = early_config.known_args_namespace, dict(os.environ)
        other_plugins.before_conftests(options, keeps_coverage=self._setup["continues"])
        yield
        other_plugins.take_xdist_options(parser)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        if (count := getattr(config.option, "numprocesses", None)) is not None:
            self._notes.append(f"pytest's -n {count} is overridden; use --jobs-per-gpu and --gpus")
        other_plugins.turn_off_xdist(config.option)
        other_plugins.declare_marks(config)
        other_plugins.Coverage(config)
        self._is_a_question = any(getattr(config.option, name, None) for name in _QUESTIONS)
        outcome: Any = yield
        if outcome.excinfo is None:
            self._status = int(outcome.get_result())
        elif not isinstance(outcome.excinfo[1], pytest.UsageError):
            self._status = int(pytest.ExitCode.INTERNAL_ERROR)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        if getattr(config.option, "usepdb", False) or getattr(config.option, "trace", False):
            raise pytest.UsageError(
                "--pdb and --trace need a terminal, which gpushard's workers have not; "
                "debug the case under plain pytest, as in `HIP_VISIBLE_DEVICES=0 pytest --pdb CASE`"
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> bool | None:
        if self._is_a_question:
            return None
        config = session.config
        if self._setup["started_at"] is None:
            if refusal := report_paths.refusal(config.option):
                self._display.drop_texts()
                self._display.exit(2, refusal)
                os._exit(0)  # Or pytest would write its other reports, empty, over the last run's.
            self._display.send_texts({"type": "Configured", **self._for_the_workers(config)})
        else:
            self._display.drop_texts()
            _backdate(config, time.time() - self._setup["started_at"])
        manifest = self._receive()["manifest"]
        self._names = ["/".join(test[1]) for test in manifest["tests"]]
        self._collection = json.loads(manifest["collection"])
        self._replay(config, self._collection["reports"])
        if self._collection["usage_error"]:
            raise pytest.UsageError(*self._collection["usage_error"])
        has_errors = session.testsfailed and not config.option.continue_on_collection_errors
        chosen = len(self._names)
        if self._names and not has_errors:
            self._display.send(self._selection(config))
            chosen = len(self._receive()["tests"])
        self._show_collection(session, chosen)
        return True

    def _for_the_workers(self, config: Any) -> Message:
        factory = getattr(config, "_tmp_path_factory", None)
        # xdist calls this hook for each worker. Its answer here serves them all.
        gateway = SimpleNamespace(id="gw0")
        node = SimpleNamespace(config=config, gateway=gateway, workerinput={"workerid": "gw0"})
        plugins = config.pluginmanager
        if hasattr(config.hook, "pytest_configure_node"):
            but_coverage = [plugins.get_plugin("_cov")] if plugins.has_plugin("_cov") else []
            plugins.subset_hook_caller("pytest_configure_node", but_coverage)(node=node)
        elif isinstance(getattr(config.option, "randomly_seed", None), int):
            node.workerinput["randomly_seed"] = config.option.randomly_seed
        run_id = getattr(config.option, "testrunuid", None) or os.urandom(16).hex()
        return {
            "input": {**node.workerinput, "testrunuid": run_id, "mainargv": sys.argv},
            "basetemp": str(factory.getbasetemp()) if factory else "",
            "variables": self._variables_set_here(),
            "notes": self._notes,
        }

    def _variables_set_here(self) -> dict[str, str | None]:
        """xdist's workers inherit them from its controller. pytest-cov's are for its children."""
        names = {name for name, _ in self._inherited.items() ^ os.environ.items()}
        return {name: os.environ.get(name) for name in names if not name.startswith("COV_CORE_")}

    def _selection(self, config: Any) -> Message:
        """`--stepwise` will skip all before its failure, so none may overtake another."""
        option = vars(config.option)
        steps = 2 if option.get("stepwise_skip") else int(bool(option.get("stepwise")))
        is_stated = bool(steps or option.get("failedfirst") or option.get("newfirst"))
        return {
            "type": "Selected",
            "tests": self._collection["order"],
            "workers": 1 if steps else None,
            "max_failures": steps or config.option.maxfail or None,
            "max_time": None,
            "ignore_failures": False,
            "order_is_stated": is_stated,
        }

    def _show_collection(self, session: Any, chosen: int) -> None:
        session.testscollected = chosen
        terminal = session.config.pluginmanager.get_plugin("terminalreporter")
        if terminal is None:
            return
        terminal._numcollected = len(self._names) + self._collection["deselected"]
        if terminal._numcollected > chosen:
            terminal.pytest_deselected(
                [SimpleNamespace(nodeid="")] * (terminal._numcollected - chosen)
            )
        terminal.report_collect(True)
        if self._collection["status"]:
            terminal.write_line(self._collection["status"])
        terminal.showfspath = False  # The files' cases come mixed.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool | None:
        if self._is_a_question or not session.testscollected:
            return None
        if session.testsfailed and not session.config.option.continue_on_collection_errors:
            return None  # pytest says so itself.
        while True:
            message = self._receive()
            if message["type"] == "Result":
                self._show(session.config, self._names[message["test"]], message["result"])
            elif message["type"] == "Teardown":
                self._show_teardown(session.config, self._names[message["test"]], message)
            elif message["type"] == "End":
                break
        if message["reason"] == "max-failures":
            raise session.Failed(session.shouldfail or "stopping after the first failure")
        if message["reason"] != "complete" and not message["is_whole"]:
            raise session.Interrupted("gpushard has stopped the run")
        return True

    def _show(self, config: Any, name: str, result: Message) -> None:
        if "reports" in result:
            self._replay(config, result["reports"], is_a_case=True)
        else:
            report = reports.failure(name, "call", result["output"], result.get("elapsed") or 0.0)
            ending = pytest.TestReport(name, report.location, {}, "passed", None, "teardown")
            _log_case(config, [report, ending])

    def _show_teardown(self, config: Any, name: str, message: Message) -> None:
        if message["reports"]:
            self._replay(config, message["reports"])
        else:
            config.hook.pytest_runtest_logreport(
                report=reports.failure(name, "teardown", message["output"])
            )

    def _replay(self, config: Any, packed: str, *, is_a_case: bool = False) -> None:
        found, seen, text = reports.unpack(config, packed)
        if text:
            config.get_terminal_writer().write(text)
        if is_a_case and found:
            _log_case(config, found)
        for report in () if is_a_case else found:
            if report.when == "collect":
                config.hook.pytest_collectreport(report=report)
            else:
                config.hook.pytest_runtest_logreport(report=report)
        for described in seen:
            reports.replay_warning(config, described)

    def _receive(self) -> Message:
        try:
            return self._display.receive()
        except (EOFError, OSError):
            os._exit(0)


def _log_case(config: Any, found: list[Any]) -> None:
    where = {"nodeid": found[0].nodeid, "location": found[0].location}
    config.hook.pytest_runtest_logstart(**where)
    for report in found:
        config.hook.pytest_runtest_logreport(report=report)
    config.hook.pytest_runtest_logfinish(**where)


def _backdate(config: Any, seconds: float) -> None:
    """So that a reporter which replaces another gives the time of the whole run."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if hasattr(terminal, "_sessionstarttime"):
        terminal._sessionstarttime -= seconds
    start = getattr(terminal, "_session_start", None)
    for clock in ("time", "perf_count"):
        if hasattr(start, clock):
            object.__setattr__(start, clock, getattr(start, clock) - seconds)
