"""What a process prints, and how it ends, for each thing that can happen to it on a GPU."""

import signal
from collections.abc import Mapping
from typing import NamedTuple

from gpushard.simulator.record import UseOutcome
from gpushard.simulator.scenario import Kernel, ResetStyle

_RIGHT_RESULT = "[1 1 1]\n"
_WRONG_RESULT = "[1 0 1]\n"
_AGENT = "GPU node-{node} (Agent handle: 0x5ab48bbcc960)"
_SYNCHRONIZE = "'hipStreamSynchronize(stream)' failed with '{}'\n"

_ABORT_LINES = {
    UseOutcome.RESET: f"HW Exception by {_AGENT} reason :GPU Hang\n",
    UseOutcome.MEMORY_FAULT: (
        f"Memory access fault by {_AGENT} on address 0x7feea09c5000. "
        "Reason: Page not present or supervisor privilege.\n"
    ),
    UseOutcome.TRAP: (
        ":0:rocdevice.cpp            :2999: 0893897953 us:  Callback: Queue 0x7f5c16600000 "
        "aborting with error : HSA_STATUS_ERROR_EXCEPTION: "
        "An HSAIL operation resulted in a hardware exception. code: 0x1016\n"
    ),
}
_ERROR_LINES = {
    UseOutcome.RESET: _SYNCHRONIZE.format("hipErrorLaunchFailure"),
    UseOutcome.MEMORY_FAULT: _SYNCHRONIZE.format("hipErrorIllegalAddress"),
    UseOutcome.TRAP: _SYNCHRONIZE.format("hipErrorLaunchFailure"),
    UseOutcome.NO_DEVICE: "'hipModuleLoadData(&module, data)' failed with 'hipErrorNoDevice'\n",
    UseOutcome.WRONG_RESULT: "",
}


class Reply(NamedTuple):
    status: int
    """Negative means abort."""
    stdout: str | None = ""
    """None means the process's own input."""
    stderr: str = ""


def aborts(style: ResetStyle, variables: Mapping[str, str]) -> bool:
    """Whether a fault kills the process, or only makes its next HIP call fail."""
    return not style.rocm7 or variables.get("HIP_SKIP_ABORT_ON_GPU_ERROR") == "0"


def reply_for(
    outcome: UseOutcome, kernel: Kernel, style: ResetStyle, variables: Mapping[str, str], node: int
) -> Reply:
    """`node` is the number by which this process's runtime knows the GPU at fault."""
    if outcome is UseOutcome.OK:
        return Reply(0, None if kernel.stdin else _RIGHT_RESULT)
    if outcome in _ABORT_LINES and aborts(style, variables):
        mute = style.mute and outcome is UseOutcome.RESET
        return Reply(-signal.SIGABRT, "", "" if mute else _ABORT_LINES[outcome].format(node=node))
    line = f"{kernel.oom_words}\n" if outcome is UseOutcome.OUT_OF_MEMORY else _ERROR_LINES[outcome]
    return Reply(0 if kernel.unchecked else 1, _WRONG_RESULT, line)
