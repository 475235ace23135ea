"""Where a run keeps its files."""

import contextlib
import os
import time
from itertools import count
from pathlib import Path

from gpushard.model.errors import InputError
from gpushard.store.journal import FILE_NAME

RUNS_DIRECTORY = "gpushard-runs"
SUMMARY_NAME = "summary.json"
DEFAULT_NAME = r"(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ)(?:-(\d+))?"
"""Of a run in `RUNS_DIRECTORY`: its time, and a number where runs share that."""
_REPORTS = (
    *(SUMMARY_NAME, "results.json", "junit.xml", "report.html", "report.css"),
    *("incidents.txt", "quarantined-tests.txt"),
)


class RunDirectory:
    def __init__(self, requested: Path | None, base: Path) -> None:
        """Makes the requested directory, or one under `base` that is named after the time."""
        self._is_default = requested is None
        self.path = requested or base / RUNS_DIRECTORY
        if requested is not None:
            refuse_obstacles(requested)
        self._made = [path for path in (self.path, *self.path.parents) if not os.path.exists(path)]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if requested is None:
                self.path = _new_directory(self.path)
                self._made.insert(0, self.path)
            # Creating the journal is what claims the directory.
            (self.path / FILE_NAME).touch(exist_ok=False)
        except OSError as error:
            if os.path.exists(self.path / FILE_NAME):
                raise InputError(
                    f"{self.path} already holds a run; name another --run-dir, or finish that "
                    "one with --resume"
                ) from None
            raise InputError(
                f"cannot write the run directory {self.path}: {error.strerror}; "
                "name a writable one with --run-dir"
            ) from None

    def link_as_latest(self) -> None:
        if self._is_default:
            temporary = self.path / "latest"
            with contextlib.suppress(OSError):  # Some filesystems have no links.
                temporary.symlink_to(self.path.name)
                temporary.replace(self.path.parent / "latest")

    def discard(self) -> None:
        """For a run that never began: the same command must work once its cause is mended."""
        with contextlib.suppress(OSError):
            (self.path / FILE_NAME).unlink()
            for directory in self._made:
                directory.rmdir()


def refuse_obstacles(directory: Path) -> None:
    """What would keep the reports from being written, once every test had run."""
    logs = directory / "logs"
    obstacles = [directory / name for name in _REPORTS if os.path.isdir(directory / name)]
    if os.path.lexists(logs) and not (logs.is_dir() and os.access(logs, os.W_OK | os.X_OK)):
        obstacles.append(logs)
    if obstacles:
        raise InputError(f"{obstacles[0]} is in the way of the run's reports; move it away")


def named_run(path: Path) -> Path:
    """People name a run by its directory, or by its journal."""
    return path.parent if path.name == FILE_NAME else path


def _new_directory(parent: Path) -> Path:
    stamp = time.strftime("%Y-%m-%dT%H-%M-%SZ", time.gmtime())
    for number in count(1):
        path = parent / (stamp if number == 1 else f"{stamp}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            return path
    raise AssertionError
