"""What a run records of where it came from."""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from gpushard import __version__
from gpushard.model.records import RunStarted
from gpushard.model.settings import Settings
from gpushard.model.variables import RECORDED_VARIABLES
from gpushard.node.machine import host_name


def describe_start(settings: Settings, shard_cores: int) -> RunStarted:
    return RunStarted(
        unix_time=time.time(),
        settings=settings,
        command=[os.path.basename(sys.argv[0]), *sys.argv[1:]],
        host=host_name(),
        versions={"gpushard": __version__, "python": sys.version.split()[0]},
        variables={name: os.environ[name] for name in RECORDED_VARIABLES if name in os.environ},
        shard_cores=shard_cores,
    )


def find_commit(directories: Iterable[str]) -> str | None:
    """The commit of the first of these that is in a git checkout."""
    levels = (level for start in map(Path, directories) for level in (start, *start.parents))
    checkout = next((level for level in levels if os.path.exists(level / ".git")), None)
    if checkout is None:
        return None
    import subprocess

    try:
        command = ["git", "-C", str(checkout), "rev-parse", "--verify", "--quiet", "HEAD"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return answer.stdout.strip() or None
