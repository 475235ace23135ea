"""`--keep-runs`: deletes old runs from the default folder, and nothing else."""

import fcntl
import os
import re
import shutil
from pathlib import Path

from gpushard.model.errors import InputError
from gpushard.store.journal import FILE_NAME, JournalReader
from gpushard.store.run_dir import DEFAULT_NAME, SUMMARY_NAME
from gpushard.store.state_dir import Warn


def prune_runs(folder: Path, keep: int, warn: Warn) -> None:
    """A run that a person has named or renamed is neither counted nor deleted."""
    try:
        names = filter(None, map(re.compile(DEFAULT_NAME).fullmatch, os.listdir(folder)))
    except OSError:
        return  # With --run-dir there may be none.
    newest_first = sorted(names, key=lambda name: (name[1], int(name[2] or 1)), reverse=True)
    runs = [folder / name[0] for name in newest_first if _is_a_run(folder / name[0])]
    for run in runs[keep:]:
        try:
            _delete_unless_running(run)
        except FileNotFoundError:
            pass  # Another run is pruning too.
        except OSError as error:
            warn(f"--keep-runs cannot delete {run}: {error.strerror}; check its permissions")


def _is_a_run(directory: Path) -> bool:
    if os.path.islink(directory) or not os.path.isfile(directory / FILE_NAME):
        return False
    try:
        reader = JournalReader(directory / FILE_NAME)
        try:
            return next(reader.entries(), None) is not None
        finally:
            reader.close()
    except (InputError, OSError):
        return False


def _delete_unless_running(run: Path) -> None:
    with (run / FILE_NAME).open("r+b") as journal:
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        except OSError:  # Without locks, only a verdict shows that it has ended.
            if not (run / SUMMARY_NAME).exists():
                return
        # The journal goes last, so that a deletion that was cut short is taken up again.
        for entry in sorted(run.iterdir(), key=lambda entry: entry.name == FILE_NAME):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
    run.rmdir()
