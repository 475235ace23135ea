"""results.json: the text that lit's `-o` gives, written a test at a time."""

import json
from json.encoder import encode_basestring_ascii as quoted
from typing import TextIO

from gpushard.model.suite import Result
from gpushard.reports.outcomes import Outcome, finished, name_of, testing_seconds
from gpushard.store.history_file import PROGRAMS_FIELD
from gpushard.store.run_log import RunLog

_NOT_EXECUTED = ("SKIPPED", "EXCLUDED")


def write_lit_json(log: RunLog, file: TextIO) -> list[Outcome]:
    """Returns the rows, since this is the one report that has to read every result."""
    version = log.plan.manifest.lit_version if log.plan else ()
    file.write(f'{{\n  "__version__": {_nested(version, 2)},\n')
    file.write(f'  "elapsed": {testing_seconds(log):.4f},\n')
    if log.programs:
        file.write(f'  "{PROGRAMS_FIELD}": {_nested(log.programs, 2)},\n')
    file.write('  "tests": [')
    outcomes, separator = [], "\n"
    for outcome, result in finished(log):
        outcomes.append(outcome)
        if result.code in _NOT_EXECUTED:
            continue
        name = name_of(log, outcome)
        for key, micro_result in (result.micro_results or {}).items():
            file.write(separator + _entry(f"{name}:{key}", micro_result))
            separator = ",\n"
        file.write(separator + _entry(name, result))
        separator = ",\n"
    file.write("\n  ]\n}\n")
    return outcomes


def _entry(name: str, result: Result) -> str:
    # json's own indenting runs in Python, and would take several times as long as all the reports.
    metrics = ""
    if result.metrics:
        data = {key: value for key, (_, value) in result.metrics.items()}
        metrics = f'      "metrics": {_nested(data, 6)},\n'
    return (
        f'    {{\n      "code": {quoted(result.code)},\n'
        f'      "elapsed": {"null" if result.elapsed is None else result.elapsed},\n'
        f'{metrics}      "name": {quoted(name)},\n'
        f'      "output": {quoted(result.output)}\n    }}'
    )


def _nested(value: object, depth: int) -> str:
    return json.dumps(value, indent=2, sort_keys=True).replace("\n", "\n" + " " * depth)
