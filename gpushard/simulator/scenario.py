"""What can go wrong on a simulated node: in a test's kernel, in a GPU, and in a reset."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NoReturn


class Bug(Enum):
    """What a test's own kernel does. Each is a flag of the fake program, such as `--hang`."""

    HANG = "hang"
    """Hangs its GPU, which is reset."""
    WEDGE = "wedge"
    """Blocks everything on its GPU, with no message, until it is killed."""
    ENDLESS = "endless"
    """Never ends, and upsets nothing."""
    MEMORY_FAULT = "memory-fault"
    TRAP = "trap"
    OUT_OF_MEMORY = "out-of-memory"
    FAIL = "fail"
    """Computes a wrong result."""


class Defect(Enum):
    """What is wrong with a GPU."""

    HANGS = "hangs"
    """Every use hangs it, and it is reset."""
    VANISHES = "vanishes"
    """Its render node goes. As in the runtime, the GPUs after it move down an index."""
    NO_DEVICE = "no-device"
    """It keeps its render node and its index, but every use gets hipErrorNoDevice."""
    SILENT = "silent"
    """Every use blocks, and so does loading the runtime."""
    WRONG_RESULTS = "wrong-results"
    OUT_OF_MEMORY = "out-of-memory"
    """It has room for only so many users."""


@dataclass(frozen=True)
class Breakage:
    defect: Defect
    from_use: int
    users: int
    spares_probes: bool


@dataclass(frozen=True)
class ResetStyle:
    window_s: float = 0.3
    """How long no device opens. With `math.inf`, until `SimulatedNode.end_reset`."""
    whole_node: bool = True
    """False aborts only the processes on the card that hung."""
    kills_forks: bool = False
    """Forked children of a process that loaded the runtime, such as lit's workers, abort too."""
    mute: bool = False
    """Victims abort with no text."""
    rocm7: bool = False
    """A fault is an error code, with no line or abort, unless HIP_SKIP_ABORT_ON_GPU_ERROR=0."""
    counted: bool = True
    """The kernel's reset counter moves. False is a reset of one queue, or an old kernel."""


@dataclass
class Kernel:
    """The fake program's command line. It waits as told, and then its bug shows."""

    label: str = ""
    device: int = 0
    """Which of the GPUs that it sees, from 0."""
    hold: float = 0.0
    """Seconds on the GPU. They begin after a start-up of 40 ms with `dev/kfd` open."""
    barrier: int = 0
    """Holds the GPU until so many have been on it at once. The barrier then stays open."""
    node_barrier: int = 0
    """The same, for the whole node."""
    until: str | None = None
    """Holds the GPU until this file exists."""
    bug: Bug | None = None
    tries: int | None = None
    """The bug shows only in so many of the label's first uses that get a GPU."""
    every: int = 1
    """The bug shows in tries 1, N+1, 2N+1 and so on."""
    chance: float = 1.0
    """That the bug shows. The node's seed, the label and the try fix the outcome."""
    in_company: bool = False
    """The bug shows only if another test has been on its GPU with it. Give both a `--hold`."""
    memory: int = 1
    """In MiB."""
    fills: bool = False
    """While it is on the GPU, all that arrives there runs out of memory, probes too."""
    oom_words: str = "'hipMalloc(&ptr, sizeBytes)' failed with 'hipErrorOutOfMemory'"
    reset_when_killed: bool = False
    """With `--wedge` or `--endless`."""
    stdin: bool = False
    """Reads all its input before it takes the GPU, and prints that as its result."""
    unchecked: bool = False
    """Exits 0 after a HIP error or a wrong result, as MLIR's runner can."""
    probe: bool = False
    """For `--probe-command`. It is recorded apart, and counts as no use or user."""


class UsageError(Exception):
    """The fake program was given arguments that it does not know."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.format_usage()}error: {message}\n")


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def _parser() -> _Parser:
    parser = _Parser(prog="mlir-runner", add_help=False, allow_abbrev=False)
    parser.add_argument("label", nargs="?", default="")
    parser.add_argument("--hold", type=float, metavar="SECONDS")
    parser.add_argument("--until", metavar="FILE")
    parser.add_argument("--chance", type=float, metavar="P")
    parser.add_argument("--every", type=_positive, metavar="N")
    parser.add_argument("--oom-words", metavar="TEXT")
    for count in ("--barrier", "--node-barrier", "--tries", "--memory", "--device"):
        parser.add_argument(count, type=int, metavar="N")
    for bug in Bug:
        parser.add_argument(f"--{bug.value}", dest="bug", action="store_const", const=bug)
    for switch in ("in-company", "fills", "reset-when-killed", "stdin", "unchecked", "probe"):
        parser.add_argument(f"--{switch}", action="store_true")
    # The real program's options, so that a RUN line can look like a real one.
    for ignored in ("--shared-libs", "--entry-point-result"):
        parser.add_argument(ignored, default=argparse.SUPPRESS, metavar="IGNORED")
    return parser


_PARSER = _parser()


def parse_kernel(arguments: Sequence[str]) -> Kernel:
    return _PARSER.parse_args(arguments, namespace=Kernel())
