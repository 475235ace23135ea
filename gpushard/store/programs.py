"""The machine's memory of which programs use the GPU, and what `--history` adds to it."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from gpushard.model.errors import InputError
from gpushard.model.programs import Lesson, Programs, apply_lesson, combined
from gpushard.store.history_file import given_record, programs_in_results
from gpushard.store.run_record import read_runs
from gpushard.store.state_dir import StateFile, Warn


class _Stored(msgspec.Struct):
    suites: Programs = {}


_FILE = StateFile("programs.json", _Stored, version=1, limit_mb=16)


def load_programs(suites: Collection[str], history: Path | None, warn: Warn) -> Programs:
    sources = [_FILE.load(warn).suites]
    if history is not None:
        sources.append(programs_in_results(history))
        with contextlib.suppress(InputError):  # Those who read its runs give the warning.
            if record := given_record(history):
                sources += (run.programs for run in read_runs(record, tests={}))
    return {suite: known for suite, known in combined(sources).items() if suite in suites}


def record_programs(programs: Programs, lessons: Sequence[Lesson], warn: Warn) -> None:
    """`lessons` may put a harmless program in doubt. A tool that another run stored stays."""

    def change(stored: _Stored) -> _Stored:
        kept = dict(stored.suites)
        for lesson in lessons:
            apply_lesson(kept, lesson)
        tools = {s: {n: True for n in known if known[n]} for s, known in stored.suites.items()}
        return _Stored(combined([kept, programs, tools]))

    _FILE.update(change, warn)
