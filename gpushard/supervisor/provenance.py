"""What a run records of where it came from."""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from gpushard import __version__
from gpushard.model.records import RunStarted
from gpushard.model.settings import Settings
from gpushard.node.machine import host_name

# Only these are recorded: a CI job's environment holds secrets.
RECORDED_VARIABLES = (
    "LIT_OPTS",
    "LIT_FILTER",
    "LIT_FILTER_OUT",
    "LIT_NUM_SHARDS",
    "LIT_RUN_SHARD",
    "LIT_XFAIL",
    "LIT_XFAIL_NOT",
    "LIT_UNSUPPORTED",
    "LIT_UNSUPPORTED_NOT",
    "LIT_USE_INTERNAL_SHELL",
    "LIT_PRESERVES_TMP",
    "FILECHECK_OPTS",
    "PYTEST_ADDOPTS",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "ROCM_PATH",
    "HSA_OVERRIDE_GFX_VERSION",
    "HSA_XNACK",
    "HSA_ENABLE_SDMA",
    "HIP_LAUNCH_BLOCKING",
    "HIP_SKIP_ABORT_ON_GPU_ERROR",
    "AMD_LOG_LEVEL",
    "AMD_SERIALIZE_KERNEL",
    "GPU_MAX_HW_QUEUES",
    "CUDA_LAUNCH_BLOCKING",
)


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
