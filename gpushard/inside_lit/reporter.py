"""The reporter role: lit selects, displays and summarises tests that others run.

It loads no config, so no GPU reset can reach it. Its tests are rebuilt from a pool's manifest, and
all that it prints goes to the supervisor as messages.
"""

from __future__ import annotations

import os
import random
import re
import sys
import traceback
from typing import Any, NoReturn

import lit.cl_arguments
import lit.discovery
import lit.main
import lit.reports
import lit.run
import lit.Test
import lit.util
from lit.formats.googletest import GoogleTest

from . import results, seams, times_file
from .display import Display
from .late_imports import quoteattr
from .seams import LitCall
from .wire import Message, Wire

_UNSTATED_WORKERS = -1
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
"""lit keeps these out of the output in its XML report, but not out of the names."""
_ENDINGS = {
    "max-failures": lit.run.MaxFailuresError,
    "max-time": lit.run.TimeoutError,
    "signal": KeyboardInterrupt,
}


def take_over(channel: Wire, setup: Message) -> None:
    reporter = _Reporter(channel, setup)
    random.seed(setup["seed"])  # A restarted reporter must make the same random selection.
    os.environ["LIT_PRESERVES_TMP"] = "1"
    times_file.install(warn=None)
    seams.wrap(lit.util, "killProcessAndChildrenIsSupported", lambda _: (True, ""))
    seams.wrap(lit.cl_arguments, "parse_args", reporter.parse_args)
    seams.wrap(lit.discovery, "find_tests_for_inputs", reporter.rebuild_tests)
    for name in seams.marks():
        seams.wrap(lit.main, name, lambda _: None)  # The pools do that.
    seams.wrap(lit.main, "mark_excluded", reporter.agree_on_selection)
    seams.wrap(lit.run.Run, "_execute", lambda call: reporter.show_results(call["self"]))
    seams.wrap(GoogleTest, "post_process_shard_results", reporter.expand_cases)
    lit.main.main = reporter.main
    lit.reports.quo = lambda name: quoteattr(_NOT_IN_XML.sub("\ufffd", name))


def _uncount(display: Any, test: Any) -> None:
    """Takes a test out of lit's counter and progress bar, which are about to count it again."""
    if hasattr(display, "completed"):  # The display of `-q` counts nothing.
        display.completed -= 1
    predictor = getattr(display, "progress_predictor", None)
    if predictor is not None:
        predictor.completed -= 1
        if test.previous_elapsed:
            predictor.predictable_tests_remaining += 1
            predictor.predictable_time_remaining += test.previous_elapsed
        else:
            predictor.unpredictable_tests_remaining += 1


class _Config:
    def __init__(self, name: str) -> None:
        self.name = name
        self.available_features: set[str] = set()


class _Reporter:
    def __init__(self, channel: Wire, setup: Message) -> None:
        self._display = Display(channel)
        self._setup = setup
        self._lit_main = lit.main.main
        self._options: Any = None
        self._tests: list[Any] = []
        self._shards: set[Any] = set()
        self._cases: dict[Any, list[Any]] = {}

    def main(self, *arguments: Any, **options: Any) -> NoReturn:
        self._display.take_over_streams()
        status, error = 0, ""
        try:
            self._lit_main(*arguments, **options)
        except SystemExit as exit_request:
            status = exit_request.code if isinstance(exit_request.code, int) else 2
        except EOFError:
            os._exit(0)
        except OSError as failure:
            status, error = 2, f"lit cannot write {failure.filename}: {failure.strerror}"
        except Exception as failure:
            cause = traceback.format_exception_only(type(failure), failure)[-1].strip()
            status, error = 2, f"lit failed while it wrote its reports ({cause})"
        try:
            self._display.exit(status, error)
        finally:
            os._exit(0)

    def parse_args(self, call: LitCall) -> Any:
        seams.wrap(lit.util, "usable_core_count", lambda _: _UNSTATED_WORKERS)
        options = self._options = call.proceed()
        if self._setup["has_live_view"]:
            options.useProgressBar = False
        return options

    def rebuild_tests(self, call: LitCall) -> list[Any]:
        self._display.drop_texts()  # A pool has shown whatever lit says about its command line.
        manifest = self._display.receive()["manifest"]
        for code in manifest["result_codes"]:
            results.result_code(*code)
        call["lit_config"].numWarnings = manifest["warnings"]
        # Before lit 23, this would repeat a note that a pool has shown.
        self._options.maxIndividualTestTime = None
        suites = [
            lit.Test.TestSuite(s["name"], s["source_root"], s["exec_root"], _Config(s["name"]))
            for s in manifest["suites"]
        ]
        for suite in suites:
            suite.test_times = None
        entries = manifest["tests"]
        entries.reverse()
        while entries:  # Each test takes the memory that the last entry gave back.
            suite, path, file, _timeout, _group, previous, is_shard = entries.pop()
            path = tuple(map(sys.intern, path[:-1])) + tuple(path[-1:])
            test = lit.Test.Test(suites[suite], path, suites[suite].config, file)
            test.previous_elapsed, test.previous_failure = abs(previous), previous < 0
            test.xfails = test.requires = test.unsupported = ()  # Lists are a third of its size.
            self._tests.append(test)
            if is_shard:
                self._shards.add(test)
        return list(self._tests)

    def agree_on_selection(self, call: LitCall) -> None:
        options, selected = self._options, call["selected_tests"]
        self._refuse_unwritable_reports()
        ids = {test: number for number, test in enumerate(self._tests)}
        self._display.send(
            {
                "type": "Selected",
                "tests": [ids[test] for test in selected],
                "workers": None if options.workers == _UNSTATED_WORKERS else int(options.workers),
                "max_failures": options.max_failures,
                "max_time": options.timeout,
                "ignore_failures": options.ignoreFail,
                # lit's default is the enum member; argparse gives a string for --order.
                "order_is_stated": options.order is not lit.cl_arguments.TestOrder.SMART,
            }
        )
        answer = self._display.receive()
        selected[:] = [self._tests[number] for number in answer["tests"]]
        options.workers = answer["workers"]
        call.proceed()

    def _refuse_unwritable_reports(self) -> None:
        """Only now, since a config may have made the directory as it loaded."""
        self._options.reports = list(self._options.reports)  # An iterator in older lits.
        for report in self._options.reports:
            from .writable import why_unwritable

            path = tried = report.output_file
            if getattr(report, "use_unique_output_file_name", False):
                tried = f"{path}.{os.getpid()}"
            if why := why_unwritable(tried):
                way_out = "give lit a writable file in a directory that exists"
                self._display.exit(2, f"lit cannot write {path}: {why}; {way_out}")
                os._exit(0)

    def show_results(self, run: Any) -> None:
        while True:
            message = self._display.receive()
            if message["type"] == "End":
                if message["reason"] in _ENDINGS:
                    raise _ENDINGS[message["reason"]]
                return
            test = self._tests[message["test"]]
            if test.result is not None:  # It had passed, and is convicted.
                self._cases.pop(test, None)
                _uncount(run.progress_callback.__self__, test)
            self._restore(test, message["result"])
            if "cases" in message["result"]:
                self._cases[test] = [self._case(test, case) for case in message["result"]["cases"]]
            run.progress_callback(test)
            if not self._options.reports:
                test.result.output = ""

    def expand_cases(self, call: LitCall) -> tuple[Any, Any]:
        selected, discovered = call["selected_tests"], call["discovered_tests"]
        expanded = self._shards.union(self._cases)
        cases = [c for test in selected if test in expanded for c in self._cases.get(test, [test])]
        return (
            [test for test in selected if test not in expanded] + cases,
            [test for test in discovered if test not in expanded] + cases,
        )

    def _case(self, test: Any, case: Message) -> Any:
        part = lit.Test.Test(test.suite, tuple(case["path"]), test.config, test.file_path)
        self._restore(part, case["result"])
        return part

    def _restore(self, test: Any, result: Message) -> None:
        test.result = results.rebuild(result)  # XFAIL is already applied.
        missing = result.get("missing_features")
        if missing:
            test.getMissingRequiredFeatures = lambda: missing
