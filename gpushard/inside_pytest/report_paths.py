"""The files that pytest and its common plugins write only once the last case has run."""

from __future__ import annotations

import os
from typing import Any, Iterator

from ..inside_lit.writable import why_unwritable

_DIRECTORIES_OF_COVERAGE = ("html", "annotate")


def refusal(option: Any) -> str | None:
    for name, path in _reports(vars(option)):
        if why := why_unwritable(os.path.abspath(path), makes_directories=True):
            return f"pytest cannot write {path}: {why}; give {name} another path"
    return None


def _reports(option: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, key in (("--junitxml", "xmlpath"), ("--html", "htmlpath")):
        if option.get(key):
            yield name, os.path.expanduser(os.path.expandvars(option[key]))
    if option.get("json_report") and option.get("json_report_file"):
        yield "--json-report-file", option["json_report_file"]
    if option.get("cov_source") and not option.get("no_cov"):
        for kind, path in option["cov_report"].items():
            if path and not kind.startswith("term"):
                is_directory = kind in _DIRECTORIES_OF_COVERAGE
                yield "--cov-report", os.path.join(path, "index.html") if is_directory else path
