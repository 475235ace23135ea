"""pytest's reports and warnings as JSON text, for the way from a worker to the reporter."""

from __future__ import annotations

import builtins
import json
import warnings
from typing import Any, Iterator, Sequence

import pytest

from ..inside_lit.wire import Message

_encode = json.JSONEncoder(separators=(",", ":"), default=str, skipkeys=True).encode


def pack(config: Any, reports: Sequence[Any], seen: Sequence[Message] = (), text: str = "") -> str:
    """`seen` are warnings, and `text` is output that was not captured."""
    entries = []
    previous: Message = {}
    for report in reports:
        fields = config.hook.pytest_report_to_serializable(config=config, report=report)
        # A case's reports are mostly alike, so each lists only what it changes.
        changes = {k: v for k, v in fields.items() if k not in previous or _differ(previous[k], v)}
        entries.append([changes, [key for key in previous if key not in fields]])
        previous = fields
    return _encode([entries, seen, text])


def _differ(first: object, second: object) -> bool:
    try:
        return first is not second and bool(first != second)
    except Exception:  # A test may record any object as a property, such as an array.
        return True


def unpack(config: Any, packed: str) -> tuple[list[Any], list[Message], str]:
    entries, seen, text = json.loads(packed)
    return list(_rebuild(config, entries)), seen, text


def _rebuild(config: Any, entries: list[Any]) -> Iterator[Any]:
    fields: Message = {}
    for changes, dropped in entries:
        for key in ("location", "longrepr"):
            if isinstance(changes.get(key), list):
                changes[key] = tuple(changes[key])
        for key in ("sections", "user_properties"):
            if key in changes:
                changes[key] = [tuple(pair) for pair in changes[key]]
        fields = {k: v for k, v in {**fields, **changes}.items() if k not in dropped}
        data = dict(fields)
        if isinstance(data.get("longrepr"), dict):  # pytest changes it as it reads it.
            data["longrepr"] = json.loads(_encode(data["longrepr"]))
        report = config.hook.pytest_report_from_serializable(config=config, data=data)
        if "_subtest.context" in fields:  # pytest has taken the repr of each value once more.
            object.__setattr__(report.context, "kwargs", fields["_subtest.context"]["kwargs"])
        yield report


def failure(node_id: str, when: Any, text: str, seconds: float = 0.0) -> Any:
    """For what went wrong where pytest could not report it."""
    file, _, name = node_id.partition("::")
    location = file, None, name.replace("::", ".") or file
    return pytest.TestReport(node_id, location, {}, "failed", text, when, duration=seconds)


def describe_warning(warning: Any, when: str, node_id: str, location: Any) -> Message:
    source = [warning.filename, warning.lineno]
    facts = [str(warning.message), warning.category.__name__, source]
    return {"warning": facts, "when": when, "nodeid": node_id, "location": location}


def replay_warning(config: Any, described: Message) -> None:
    """Its class is made anew, since the reporter imports no test module."""
    text, name, source = described["warning"]
    category = getattr(builtins, name, None) or type(name, (Warning,), {})
    fields = {key: described[key] for key in ("when", "nodeid", "location")}
    fields["warning_message"] = warnings.WarningMessage(category(text), category, *source)
    config.hook.pytest_warning_recorded.call_historic(kwargs=fields)
