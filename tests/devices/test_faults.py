import pytest

from gpushard.devices.faults import MARKERS, parse_fault, parse_program_fault
from gpushard.model.gpus import FaultClass
from tests.support.reference import REFERENCE_DATA

needs_shared = pytest.mark.skipif(not REFERENCE_DATA.is_dir(), reason="../shared is absent")

HANG = "HW Exception by GPU node-7 (Agent handle: 0x55d0c0ffee00) reason :GPU Hang"
MEMORY = "Memory access fault by GPU node-3 (Agent handle: 0x1f00) on address 0x7f00. Reason: "


def known_messages():
    tables = [path.read_text() for path in REFERENCE_DATA.glob("fault-messages*.tsv")]
    return [row.split("\t") for table in tables for row in table.splitlines()[1:]]


@needs_shared
def test_every_known_message_gets_its_class():
    rows = known_messages()
    found = {
        line: fault.category.value if (fault := parse_fault(line)) else "info"
        for _, line, _ in rows
    }
    assert len(rows) > 80
    assert found == {line: category for category, line, _ in rows}


@needs_shared
def test_every_message_of_a_program_has_a_marker_and_none_of_the_kernel_counts():
    for category, line, source in known_messages():
        if "kernel log" in source:
            assert parse_program_fault(line) is None
        elif category != "info":
            assert any(marker in line for marker in MARKERS), line


@needs_shared
def test_a_real_console_log_has_just_its_one_fault():
    lines = (REFERENCE_DATA / "jenkins-hang.log").read_text().splitlines()
    assert [fault for fault in map(parse_fault, lines) if fault] == [(FaultClass.RESET, 2)]


@pytest.mark.parametrize(
    ("line", "category", "node"),
    [
        (HANG, "device-reset", 7),
        (f"# | {HANG}\r\n", "device-reset", 7),
        (f" 40%|####      | 4/10 [00:03<00:05]{HANG}", "device-reset", 7),
        (f"           1: {HANG} ", "device-reset", 7),  # FileCheck's dump of its input
        (HANG.replace("GPU Hang", "ECC"), "device", 7),
        (MEMORY + "Page not present or supervisor privilege.", "test", 3),
        (MEMORY + "Page not present or supervisor privilege.DRAM ECC failure.", "device", 3),
        ("AMDGPU fatal error 1: Memory access fault by GPU 4 (agent 0x1f00) at", "test", None),
        ("RuntimeError: hipError_t.hipErrorNoDevice", "ambiguous", None),
        ("'hipFree(ptr)' failed with 'hipErrorContextIsDestroyed'", "ambiguous", None),
        ("hipErrorOutOfMemory", "resource", None),
        ("torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2 GiB", "resource", None),
        ("CUDA error: uncorrectable ECC error encountered", "device", None),
    ],
)
def test_faults(line, category, node):
    assert parse_fault(line) == (FaultClass(category), node)


@pytest.mark.parametrize(
    "line",
    [
        '// RUN: not %run 2>&1 | grep "GPU Hang"',
        "HW Exception by GPU",
        "no HW Exception Error was seen",
        f"// CHECK-NOT: {HANG}",
        f"# | ; GFX11-NEXT: {HANG}",
        f"echo '{HANG}' >&2",
        f'$ "grep" "-v" "{HANG}"',
        f"# executed command: ./report '{HANG}'",
        "/b/bin/FileCheck a.mlir --implicit-check-not='uncorrectable ECC error encountered'",
        '   12 |   puts("uncorrectable ECC error encountered");',
        "    case hipErrorECCNotCorrectable:",
        "hipError_t hipGetDeviceCount(int *count);",
        "LLVM ERROR: out of memory",
        "    case CUBLAS_STATUS_ALLOC_FAILED:",
        "Out of memory: Killed process 4242 (clang)",
        "java.lang.OutOfMemoryError: Java heap space",
        "  what():  std::bad_alloc",
        "MemoryError: Unable to allocate 8.00 GiB for an array with shape (1024, 1048576)",
        "clBuildProgram: CL_OUT_OF_HOST_MEMORY",
        "vkCreateInstance: VK_ERROR_OUT_OF_HOST_MEMORY",
        "CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
        "Kokkos ERROR: Host memory space failed to allocate 4 GiB",
        "Kokkos ERROR: CudaHostPinned memory space failed to allocate 4 GiB",
        "OOM when allocating tensor with shape[9] on /task:0/device:CPU:0 by allocator cpu",
        "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 4096 bytes.",
        "RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested 98304",
        "triton.runtime.errors.OutOfResources: out of resource: shared memory",
        "    with pytest.raises(torch.OutOfMemoryError):",
        "/src/test/GPU/big.mlir:1:1: error: out of memory",
        "error: ownership analysis ran out of memory",
        'target triple = "amdgcn-amd-amdhsa" ; amdgpu_kernel',
        "",
    ],
)
def test_ordinary_output_is_no_fault(line):
    assert parse_fault(line) is None


OUT_OF_MEMORY = """\
RuntimeError: Resource exhausted: Out of memory
XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 4.00GiB on device ordinal 0
OOM when allocating tensor with shape[8,8] and type float on /task:0/device:GPU:0 by allocator
torch.OutOfMemoryError: XPU out of memory. Tried to allocate 2.00 GiB
cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 4,096 bytes
CudaAPIError: [2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY
RuntimeError: Triton Error [HIP]:  Code: 2, Messsage: out of memory
HIPBLAS_STATUS_ALLOC_FAILED
HIPSOLVER_STATUS_ALLOC_FAILED
HIPSPARSE_STATUS_ALLOC_FAILED
HIPFFT_ALLOC_FAILED
HIPRAND_STATUS_ALLOCATION_FAILED
ROCRAND_STATUS_ALLOCATION_FAILED
rocBLAS error: rocblas_status_memory_error
rocsparse_status_memory_error
MIOpen Error: handlehip.cpp:70: Memory not available to allocate buffer: 4096
RuntimeError: miopenStatusAllocFailed
CUBLAS_STATUS_ALLOC_FAILED
cuDNN error: CUDNN_STATUS_ALLOC_FAILED
CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
cuFFT error: CUFFT_ALLOC_FAILED
CUSOLVER_STATUS_ALLOC_FAILED
CUSPARSE_STATUS_ALLOC_FAILED
NCCL WARN Cuda failure 2 'out of memory'
NCCL WARN Failed to CUDA calloc 4096 bytes
MemoryError: std::bad_alloc: out_of_memory: RMM failure
  what():  std::bad_alloc: cudaErrorMemoryAllocation
Kokkos ERROR: HIP memory space failed to allocate 4 GiB (label="a").
Kokkos failed to allocate memory for label "a".  Allocation using MemorySpace named "Cuda" failed
clEnqueueNDRangeKernel: CL_MEM_OBJECT_ALLOCATION_FAILURE
Native API returns: -5 (PI_ERROR_OUT_OF_RESOURCES)
level_zero backend failed with error: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)
zeMemAllocDevice: ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
vkAllocateMemory: VK_ERROR_OUT_OF_DEVICE_MEMORY
vk::Device::allocateMemory: ErrorOutOfDeviceMemory
"PluginInterface" error: Failure to allocate device memory
BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 4096
[TRT] [E] Error Code 2: OutOfMemory (Requested size was 4096 bytes.)
RESOURCE_EXHAUSTED; HIP driver error 'hipErrorOutOfMemory' (2)
"""


def test_each_librarys_words_for_a_full_gpu_are_known_unless_a_test_quotes_them():
    for line in OUT_OF_MEMORY.splitlines():
        assert parse_program_fault(line) == (FaultClass.RESOURCE, None), line
        assert parse_program_fault(f"// CHECK: {line}") is None, line
