"""Writes every report of a run directory from the fold of its journal."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from gpushard.model.errors import InputError
from gpushard.reports.files.attempt_logs import DIRECTORY, log_files
from gpushard.reports.files.incident_account import incidents_text
from gpushard.reports.files.junit import write_junit
from gpushard.reports.files.lit_json import write_lit_json
from gpushard.reports.files.summary import summarize
from gpushard.reports.html.page import STYLE_SHEET, page
from gpushard.reports.timing.time_spent import time_spent
from gpushard.store.run_dir import SUMMARY_NAME
from gpushard.store.run_log import RunLog


def write_reports(log: RunLog, run_dir: Path) -> None:
    """The journal must be flushed. Raises OSError where a file cannot be written."""
    if not log.starts:
        raise InputError(f"{log.reader.path} is empty: its run never started; start a new run")
    with replacing(run_dir / "results.json") as file:
        outcomes = write_lit_json(log, file)
    with replacing(run_dir / "junit.xml") as file:
        write_junit(log, outcomes, file)
    spent = time_spent(log)
    summary = summarize(log, outcomes, spent)
    with replacing(run_dir / "quarantined-tests.txt") as file:
        # A line break would turn one name into two, and so skip tests that nobody blamed.
        file.writelines(" ".join(name.splitlines()) + "\n" for name in summary["quarantined_tests"])
    with replacing(run_dir / "incidents.txt") as file:
        file.writelines(incidents_text(log))
    (run_dir / DIRECTORY).mkdir(exist_ok=True)
    for path, texts in log_files(log):
        with replacing(run_dir / path) as file:
            file.writelines(texts)
    with replacing(run_dir / STYLE_SHEET.name) as file:
        file.write(STYLE_SHEET.read_text(encoding="utf-8"))
    with replacing(run_dir / "report.html") as file:
        file.write(page(log, outcomes, spent))
    # Last, so that a script that finds it finds the rest.
    with replacing(run_dir / SUMMARY_NAME) as file:
        file.write(json.dumps(summary, indent=2) + "\n")


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """A reader sees the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
