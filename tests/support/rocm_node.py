"""Discovery on a fake tree, and a stand-in for the HIP library."""

import shutil

import pytest

from gpushard.devices.discovery import find_devices
from gpushard.devices.rocm.topology import NODES
from gpushard.model.gpus import GpuRequest
from tests.support.native import compile_library
from tests.support.reference import REFERENCE_DATA

_CAPTURES = REFERENCE_DATA / "topologies"

# It shows the GPUs that HIP_VISIBLE_DEVICES lists, each on the PCI bus of its number.
# STAND_IN_SICK=N:HOW breaks GPU N: HOW is `garbles`, `aborts`, `full`, `nameless`, or the
# error code of a kernel.
_HIP = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static int visible[64], count, current;
static const char *sickness(void) {
  const char *sick = getenv("STAND_IN_SICK");
  return sick && atoi(sick) == current ? strchr(sick, ':') + 1 : "";
}
int hipGetDeviceCount(int *out) {
  char *list = strdup(getenv("HIP_VISIBLE_DEVICES"));
  count = 0;
  for (char *t = strtok(list, ","); t && atoi(t) >= 0; t = strtok(0, ","))
    visible[count++] = atoi(t);
  return (*out = count) ? 0 : 100;
}
int hipSetDevice(int n) { return n < count ? (current = visible[n], 0) : 101; }
int hipMemGetInfo(size_t *free, size_t *total) {
  *total = 24ul << 30, *free = strcmp(sickness(), "full") ? *total : 4096;
  return 0;
}
int hipMalloc(void **memory, size_t size) {
  return strcmp(sickness(), "full") && (*memory = malloc(size)) ? 0 : 2;
}
int hipMemsetD32(int *memory, int word, size_t words) {
  for (size_t i = 0; i < words; i++) memory[i] = word;
  if (!strcmp(sickness(), "garbles")) memory[words - 1] ^= 4;
  return 0;
}
int hipDeviceSynchronize(void) {
  if (!strcmp(sickness(), "aborts")) abort();
  return atoi(sickness());
}
int hipMemcpy(void *to, void *from, size_t size, int kind) {
  return kind == 2 ? (memcpy(to, from, size), 0) : 1;
}
int hipFree(void *memory) { free(memory); return 0; }
int hipDeviceGetPCIBusId(char *out, int size, int n) {
  if (!strcmp(sickness(), "nameless")) return 1;
  snprintf(out, size, "0000:%02x:00.0", visible[n]);
  return 0;
}
const char *hipGetErrorName(int code) {
  if (code == 2) return "hipErrorOutOfMemory";
  return code == 100 ? "hipErrorNoDevice" : "hipErrorLaunchFailure";
}
"""


def compile_hip(directory):
    return compile_library(_HIP, directory / "libamdhip64.so.6")


def discover(root, environ=(), kept_out=(), **request):
    environ = {"GPUSHARD_SYSROOT": str(root), **dict(environ)}
    return find_devices(GpuRequest(**request), environ, dict(kept_out))


def indices(devices):
    return [gpu.index for gpu in devices.selected]


def install_capture(root, name):
    """The topology of a real machine, with every device file that it mentions."""
    if not _CAPTURES.is_dir():
        pytest.skip("../shared is absent")
    shutil.copytree(_CAPTURES / name / "nodes", root / NODES, copy_function=shutil.copyfile)
    (root / "dev/dri").mkdir(parents=True)
    (root / "dev/kfd").touch()
    for path in (root / NODES).glob("*/properties"):
        properties = dict(line.split() for line in path.read_text().splitlines())
        if properties["drm_render_minor"] != "0":
            (root / f"dev/dri/renderD{properties['drm_render_minor']}").touch()
