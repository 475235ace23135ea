"""Reads the lines that ROCm, CUDA and their kernel drivers print when something goes wrong.

A line of class RESET or DEVICE voids results, so those patterns ask for the whole message. A fault
that we miss costs less: it is an ordinary failure, and its GPU is checked anyway.
"""

import re
from functools import cache
from typing import NamedTuple

from gpushard.model.gpus import FaultClass

MARKERS = (
    "HW Exception",
    "Memory access fault by GPU",
    "Memory Fault Error",
    "Memory critical error",
    "HSA_STATUS_ERROR",
    "inactivated due to async error",
    "hipError",
    "hipGetDevice",
    "CUDA_ERROR_",
    "cudaErrorDevicesUnavailable",
    "-capable device",
    "invalid device ordinal",
    "unspecified launch failure",
    "the launch timed out",
    "uncorrectable ECC error",
    "out of memory",
    "Out of memory",
    "out_of_memory",
    "OutOf",
    "_OUT_OF_",
    "OOM when",
    "to allocate",
    "ALLOC_FAILED",
    "ALLOCATION_FAIL",
    "AllocFailed",
    "ErrorMemoryAllocation",
    "_status_memory_error",
    "Failed to CUDA",
    "an illegal memory access",
    "no kernel image is available",
    "device-side assert",
    "GPU is lost",
)
"""One of these is in every fault line that a program prints."""

KERNEL_MARKERS = ("amdgpu", "[drm]", "NVRM")
"""The same for the kernel's log."""

NO_DEVICE_WORDS = ("hipErrorNoDevice", "CUDA_ERROR_NO_DEVICE", "-capable device")

_HELD_WORDS = ("busy or unavailable", "DEVICE_UNAVAILABLE", "cudaErrorDevicesUnavailable")

RESET_WORDS = (
    "HW Exception",
    "Generic hang recovery",
    "hipErrorLaunchFailure",
    "CUDA_ERROR_LAUNCH_FAILED",
    "unspecified launch failure",
    "the launch timed out",
)
"""A worker's rough test for a reset. It only decides whether more of a test's cases may run."""


class ParsedFault(NamedTuple):
    category: FaultClass
    node: int | None
    """The N of `GPU node-N`: a topology node as the printing process numbers them, not an index."""


_RESET, _DEVICE, _TEST = FaultClass.RESET, FaultClass.DEVICE, FaultClass.TEST
_RESOURCE, _AMBIGUOUS = FaultClass.RESOURCE, FaultClass.AMBIGUOUS

_BY_NODE = r"by GPU node-(?P<node>\d{1,6}) \(Agent handle: [^)]{1,40}\)"
_MEMORY_FAULT = rf"Memory access fault {_BY_NODE} on address .{{1,60}}?Reason: "
_QUEUE_ERROR = r"(?:borting with error :|Queue error(?: -|:)) HSA_STATUS_ERROR"
_AS_AN_ERROR = r"(?:failed with|(?i:error):?) ['\"]?(?:hipError_t\.)?"

# Each library's words for a lack of GPU memory. Most have other words for the host's.
_OUT_OF_MEMORY = (
    # Compilers and the kernel say this of host memory, so it must stand alone or name a GPU API.
    r"^[\s#|]{0,20}out of memory\s{0,4}$",
    r"(?<![\w/.-])(?:hip|HIP|[Cc]uda|CUDA|cu[A-Z]|[GX]PU)[^/]{0,120}?out of memory",
    r"\bcudaErrorMemoryAllocation\b",
    # The maths libraries, cuDNN and MIOpen.
    r"\b(?:CU|HIP|ROC)[A-Z]{3,10}_(?:STATUS_)?(?:INTERNAL_ERROR_DEVICE_)?ALLOC(?:ATION)?_FAILED\b",
    r"\broc[a-z]{3,10}_status_memory_error\b|\bmiopenStatusAllocFailed\b",
    r"Memory not available to allocate buffer",
    # OpenCL, SYCL and what lies under it, and Vulkan.
    r"\b(?:CL|PI(?:_ERROR)?|(?:ZE|UR)_RESULT_ERROR|VK_ERROR)"
    r"_(?:OUT_OF_(?:DEVICE_MEMORY|RESOURCES)|MEM_OBJECT_ALLOCATION_FAILURE)\b",
    r"ErrorOutOfDeviceMemory\b",
    # XLA, whose status alone also covers a kernel that is too big; then TensorFlow.
    r"(?:RESOURCE_EXHAUSTED|Resource exhausted): "
    r"(?:Out of memory(?! allocating)|Failed to allocate request for .{1,60} on device)",
    r"OOM when allocating .{1,300}?(?:GPU|gpu)[:_]\d",
    r"OutOfMemoryError: Out of memory allocating",  # CuPy
    r"std::bad_alloc: out_of_memory",  # RMM
    r"Failed to CUDA (?:calloc|malloc)",  # NCCL and RCCL
    r"Kokkos ERROR: (?:Cuda|HIP|SYCL)(?!Host)\w{0,20} memory space failed to allocate",
    r'Kokkos failed to allocate .{1,200}? MemorySpace named "(?:Cuda|HIP|SYCL)(?!Host)',
    r"Failed to allocate memory for requested buffer of size",  # ONNX Runtime
    r"Error Code \d: OutOfMemory",  # TensorRT
    # LLVM's offload runtime, and many a test's own check.
    r"(?i:(?:fail(?:ed|ure)|unable) to allocate (?:device|GPU) memory)",
)

# The first rule that matches wins.
_PROGRAM_RULES = (
    (_DEVICE, rf"HW Exception {_BY_NODE} reason ?: ?ECC"),
    (_RESET, rf"HW Exception {_BY_NODE} reason ?: ?GPU Hang"),
    (_RESET, r"rocdevice\.cpp {0,40}: ?\d{1,6} ?:.{1,100} HW Exception Error"),
    (_DEVICE, rf"{_MEMORY_FAULT}.{{0,200}}?[SD]RAM ECC failure"),
    (_RESET, rf"{_MEMORY_FAULT}.{{0,200}}?Generic hang recovery"),
    (_AMBIGUOUS, rf"{_MEMORY_FAULT}Unknown"),
    (_TEST, rf"Memory access fault {_BY_NODE}"),
    # LLVM's offload runtime. Its number is not known to be a topology node.
    (_TEST, r"Memory access fault by GPU \d{1,6} \(agent "),
    (_TEST, r"Memory Fault Error"),
    (_AMBIGUOUS, r"Memory critical error by agent node-\d"),
    (_RESOURCE, r"HSA_STATUS_ERROR_OUT_OF_RESOURCES"),
    (_TEST, rf"{_QUEUE_ERROR}_(?:MEMORY_|ILLEGAL_INSTRUCTION|EXCEPTION|INVALID_(?:ISA|ALLOC))"),
    (_AMBIGUOUS, _QUEUE_ERROR),
    (_AMBIGUOUS, r"Queue at \S{1,20} inactivated due to async error"),
    # Errors of HIP and CUDA, by name.
    (_DEVICE, rf"{_AS_AN_ERROR}(?:hipErrorECCNotCorrectable|CUDA_ERROR_ECC_UNCORRECTABLE)\b"),
    (_RESOURCE, r"\b(?:hipError(?:OutOfMemory|MemoryAllocation)|CUDA_ERROR_OUT_OF_MEMORY)\b"),
    (
        _TEST,
        r"\bhipError(?:IllegalAddress|NoBinaryForGpu|SharedObjectInitFailed|NotFound|Assert"
        r"|Invalid(?:Value|Image|DeviceFunction|Configuration)|LaunchOutOfResources)\b",
    ),
    (
        _TEST,
        r"\bCUDA_ERROR_(?:ILLEGAL_(?:ADDRESS|INSTRUCTION)|MISALIGNED_ADDRESS|NO_BINARY_FOR_GPU"
        r"|NOT_FOUND|ASSERT|INVALID_(?:VALUE|IMAGE|PTX)|LAUNCH_OUT_OF_RESOURCES)\b",
    ),
    (
        _AMBIGUOUS,
        r"\b(?:hipError(?:NoDevice|LaunchFailure)|CUDA_ERROR_(?:NO_DEVICE|LAUNCH_FAILED))\b",
    ),
    (_AMBIGUOUS, rf"{_AS_AN_ERROR}(?:hipError[A-Z]|CUDA_ERROR_)"),
    (_AMBIGUOUS, r"hipGetDevice(?:Count\(\) should never fail|Properties\(\) failed)"),
    # The same errors, in words.
    (_DEVICE, r"uncorrectable ECC error encountered"),
    (_DEVICE, r"GPU is lost\. +Reboot the system"),
    (_AMBIGUOUS, r"no (?:ROCm|CUDA)-capable device is detected|invalid device ordinal"),
    (_AMBIGUOUS, r"CUDA-capable device(?:\(s\) is/|s )are busy or unavailable"),
    (_AMBIGUOUS, r"\b(?:cudaErrorDevicesUnavailable|CUDA_ERROR_DEVICE_UNAVAILABLE)\b"),
    (_AMBIGUOUS, r"unspecified launch failure|the launch timed out and was terminated"),
    (_TEST, r"an illegal memory access was encountered|device-side assert triggered"),
    (_TEST, r"no kernel image is available for execution on the device"),
    *((_RESOURCE, words) for words in _OUT_OF_MEMORY),
)

_AMDGPU = r"\bamdgpu[: \]].{0,60}?"
_KERNEL_RULES = (
    (
        _DEVICE,
        rf"{_AMDGPU}(?:GPU reset\(\d+\) failed|GPU reset end with ret = -|ASIC reset failed"
        r"|device lost from bus|GPU recovery disabled|Send SIGBUS to process"
        r"|uncorrectable hardware error)",
    ),
    (
        _RESET,
        rf"{_AMDGPU}(?:GPU reset begin!|qcm fence wait loop timeout|Queues reset on process"
        r"|The cp might be in an unrecoverable state|MES might be in unrecoverable state"
        r"|MES(?:\(\d\))? failed to respon(?:d to|se) msg|ring \S{1,30} timeout, signaled seq)",
    ),
    (_RESET, r"VRAM is lost due to GPU reset!"),
    (_TEST, rf"{_AMDGPU}(?:retry|hub\d?\]) page fault"),
    (_RESOURCE, rf"{_AMDGPU}Runlist is getting oversubscribed"),
    (_DEVICE, r"NVRM: .{0,120}?fallen off the bus"),
)

# lit echoes a test's commands, and FileCheck and compilers quote its source. A message that follows
# one of these is the test's own text, not something that happened.
_QUOTATION = (
    r"\b(?:RUN|CHECK[\w-]{0,40}):|(?://|;) ?[A-Z][\w-]{0,40}:|\bexpected-[a-z]{4,7}\b"
    r"|executed command:|\b(?:[ef]?grep|echo|printf|sed|awk|FileCheck)[\"']? (?!error:)"
    r"|(?:^|\s)\d{1,7} \| |(?:\bcase|#define) $"
)


def parse_fault(line: str) -> ParsedFault | None:
    """Understands a line of a program or of the kernel's log. The message may start mid-line."""
    return parse_program_fault(line) or _parse(line, KERNEL_MARKERS, _KERNEL_RULES)


def parse_program_fault(line: str) -> ParsedFault | None:
    """Leaves out the kernel's log: a test that prints `dmesg` shows faults that are long past."""
    return _parse(line, MARKERS, _PROGRAM_RULES)


def says_no_device(line: str) -> bool:
    return any(words in line for words in NO_DEVICE_WORDS)


def says_held(line: str) -> bool:
    """What CUDA answers where another process has a card that is in exclusive mode."""
    return any(words in line for words in _HELD_WORDS)


_Rules = tuple[tuple[FaultClass, str], ...]


def _parse(line: str, markers: tuple[str, ...], rules: _Rules) -> ParsedFault | None:
    if not any(marker in line for marker in markers):
        return None
    for category, pattern in _compiled(rules):
        if match := pattern.search(line):
            if re.search(_QUOTATION, line[: match.start()]):
                return None
            node = match.groupdict().get("node")
            return ParsedFault(category, None if node is None else int(node))
    return None


@cache
def _compiled(rules: _Rules) -> list[tuple[FaultClass, re.Pattern[str]]]:
    # Compiled on first use: most runs never see a fault.
    return [(category, re.compile(pattern)) for category, pattern in rules]
