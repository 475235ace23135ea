"""`gpushard history`: gathers runs, from the state directory or from archives."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from gpushard.model.errors import InputError
from gpushard.model.past import PastRun
from gpushard.store import archive, run_record
from gpushard.store.card_runs import runs_known_only_to_cards
from gpushard.store.digest import digest
from gpushard.store.history_file import given_record
from gpushard.store.journal import FILE_NAME
from gpushard.store.run_log import RunLog
from gpushard.store.state_dir import STATE_WAY_OUT, Warn


def recorded_runs(warn: Warn) -> list[PastRun]:
    try:
        runs = run_record.read_runs(run_record.in_state_directory())
    except run_record.DamagedRecord as error:
        raise InputError(f"{error}; name run directories, or let the next run begin anew") from None
    except (run_record.RecordError, OSError) as error:
        raise InputError(f"{error}; try again, name run directories, or {STATE_WAY_OUT}") from None
    return [*runs, *runs_known_only_to_cards(runs, warn)]


def given_runs(places: Sequence[Path], leave_out: Warn) -> Iterator[PastRun]:
    distinct: dict[str, Path] = {}
    for place in chain.from_iterable(map(archive.search, places)):
        distinct.setdefault(os.path.realpath(place), place)
    for place in distinct.values():
        try:
            if not os.path.exists(place / FILE_NAME) and (record := given_record(place)):
                yield from run_record.read_runs(record)
                continue
            with archive.runs_in(place) as runs:
                for run, load in runs.items():
                    yield from _digested(run, load, leave_out)
        except InputError as error:
            leave_out(str(error))


def _digested(run: Path, load: Callable[[], RunLog], leave_out: Warn) -> Iterator[PastRun]:
    try:
        log = load()
    except InputError as error:
        leave_out(str(error))
        return
    if log.plan or log.incidents:
        yield digest(log, run)
    else:
        leave_out(f"the run in {run} has no tests: it ended early, or its journal is cut short")
    log.reader.close()
