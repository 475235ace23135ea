"""What the user asked for."""

import shlex

from msgspec import Struct

from gpushard.model.gpus import GpuRequest

DEFAULT_JOBS_PER_GPU = 8
PYTEST_JOBS_PER_GPU = 2


class LitCommand(Struct, frozen=True):
    """How to start the user's lit, or the pytest that takes its place."""

    interpreter: tuple[str, ...]
    script: str
    arguments: tuple[str, ...]
    test_paths: tuple[str, ...] = ()
    """Empty for `gpushard-lit`, where only lit can tell paths from other arguments."""
    is_pytest: bool = False
    """`interpreter` and `script` are then simply the words that start it."""
    tried_first: str = ""
    """Where a build tree's lit was sought in vain, in words."""

    @property
    def name(self) -> str:
        return "pytest" if self.is_pytest else "lit"

    @property
    def program(self) -> str:
        return shlex.join([*self.interpreter, self.script]) if self.is_pytest else self.script

    @property
    def argv(self) -> list[str]:
        return [self.script, *self.arguments, *self.test_paths]


class Jobs(Struct, frozen=True):
    per_gpu: int | None = None
    total: int | None = None
    max_total: int | None = None
    follow_lit: bool = False
    """lit's own `-j` is the total, as it is under `gpushard-lit`."""


class Policy(Struct, frozen=True):
    """How patient and how strict the core is."""

    stall_timeout: float = 60.0
    recovery_timeout: float = 120.0
    fail_fast: bool | None = None
    """None leaves it to lit's `--max-failures`."""
    fail_on_incident: bool = False
    max_incidents: int = 5
    recovers: bool = True
    """False for tools that only watch: every attempt is final, and plans may follow each other."""


class Settings(Struct, frozen=True):
    lit: LitCommand
    cwd: str
    build_dir: str | None = None
    gpus: GpuRequest = GpuRequest()
    jobs: Jobs = Jobs()
    policy: Policy = Policy()
    probe_command: str | None = None
    gpu_tools: tuple[str, ...] = ()
    run_dir: str | None = None
    resume: bool = False
    """Continue the run in `run_dir`."""
    skip_file: str | None = None
    history_file: str | None = None
    partition: tuple[int, int] | None = None
    launchers: tuple[tuple[str, ...], ...] = ()
    """A command for each node. With none, this machine is the only node."""
    slurm: bool = False
    """The launchers are steps of the Slurm job that we are in."""
    failed_from: str | None = None
    keep_runs: int | None = None
    multi_gpu: tuple[tuple[int, str], ...] = ()
    """How many GPUs the tests need whose names match each pattern."""


class NodeSetup(Struct, frozen=True):
    """All that a node needs to be told."""

    node: int
    lit: LitCommand
    cwd: str
    gpus: GpuRequest
    probe_command: str | None
    gpu_tools: tuple[str, ...]
    shard_cores: int
    """The core count that GoogleTest discovery sees, on which the shards' names depend."""
    multi_gpu: tuple[tuple[int, str], ...] = ()
