"""lit's results as plain data (`model.suite.Result` on the other side), and back again."""

from __future__ import annotations

import json
import os
from typing import Any

import lit.Test
from lit.formats.googletest import GoogleTest

from .wire import Message

_KEPT_CHARACTERS = 256 << 10
"""Of each end of a test's output."""
_ABOUT_CASES = {"cases_not_run", "suspect_case"}
_OWN_FIELDS = {"code", "output", "elapsed", "start", "pid", "metrics", "microResults", "cases"}
_OWN_FIELDS |= _ABOUT_CASES
_NOTHING: dict[str, Any] = {}
"""Shared by the reporter's results, which nothing adds to."""
_USUAL = {"attempts": 1, "max_allowed_attempts": 1, "test_updater_outputs": [None]}


def describe_test(test: Any) -> Message:
    cases = _cases_of(test)
    message = _describe(test.result)
    if test.result.code is lit.Test.UNSUPPORTED:
        message["missing_features"] = test.getMissingRequiredFeatures()
    if cases is not None:
        message["cases"] = [{"path": c.path_in_suite, "result": _describe(c.result)} for c in cases]
        message["failed"] = any(case.isFailure() for case in cases)
        message.update({k: v for k, v in vars(test.result).items() if k in _ABOUT_CASES})
    return message


def _cases_of(test: Any) -> list[Any] | None:
    """The tests that stand for this one in the reports: a format may set `result.cases`."""
    if test.gtest_json_file is None or not os.path.exists(test.gtest_json_file):
        return getattr(test.result, "cases", None)
    try:
        cases: list[Any] = GoogleTest.post_process_shard_results(
            selected_tests=[test], discovered_tests=[test]
        )[0]
    except (RuntimeError, ValueError, KeyError) as error:
        test.result.output += f"\nThe shard's JSON report cannot be read: {error}\n"
        if not test.isFailure():
            test.result.code = lit.Test.UNRESOLVED
        return None
    return cases


def _describe(result: Any) -> Message:
    message = {
        "code": result.code.name,
        "failed": bool(result.code.isFailure),
        "output": _bounded(result.output),
        "elapsed": result.elapsed,
        "start": result.start,
        "pid": result.pid,
    }
    if result.metrics:
        message["metrics"] = {
            name: [metric.format(), _strict_json(metric.todata())]
            for name, metric in result.metrics.items()
        }
    if result.microResults:
        message["micro_results"] = {k: _describe(v) for k, v in result.microResults.items()}
    other = {k: v for k, v in vars(result).items() if k not in _OWN_FIELDS and _USUAL.get(k) != v}
    if other:
        message["other_fields"] = _strict_json(other)
    return message


def _strict_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)


def _bounded(output: Any) -> str:
    text = output.decode("utf-8", "replace") if isinstance(output, bytes) else str(output or "")
    dropped = len(text) - 2 * _KEPT_CHARACTERS
    if dropped > 0:
        gap = f"\n[gpushard left out {dropped} characters here]\n"
        text = text[:_KEPT_CHARACTERS] + gap + text[-_KEPT_CHARACTERS:]
    # lit's own XML report lets these two through, though XML forbids them.
    return text.replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")


class _Metric:
    def __init__(self, text: str, data: Any) -> None:
        self.format = lambda: text
        self.todata = lambda: data


def result_code(name: str, label: str, is_failure: bool) -> Any:
    # Constructing a known code again would list it twice in lit's summary.
    known = lit.Test.ResultCode._instances.get(name)
    return known or lit.Test.ResultCode(name, label, is_failure)


def rebuild(message: Message) -> Any:
    code = result_code(message["code"], message["code"], message["failed"])
    result = lit.Test.Result(code, message.get("output", ""), message.get("elapsed"))
    result.start, result.pid = message.get("start"), message.get("pid")
    metrics = {k: _Metric(*v) for k, v in message.get("metrics", {}).items()}
    parts = {k: rebuild(v) for k, v in message.get("micro_results", {}).items()}
    result.metrics, result.microResults = metrics or _NOTHING, parts or _NOTHING
    for name, value in message.get("other_fields", {}).items():
        setattr(result, name, value)  # `vars` would cost each result a dictionary.
    return result
