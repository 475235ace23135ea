"""A machine with NVIDIA GPUs: device files, and stand-ins for NVML and the CUDA driver.

    node = NvidiaNode(tmp_path / "node", [NvidiaGpu(), NvidiaGpu(arch="sm_80")])
    gpushard("gpus", node=node)
    node.set_state(1, "lost")

Both libraries read the cards from one text file at each start, and each process that gets a context
from the CUDA driver appends its card's UUID to `node.contexts`.
"""

import shutil
from dataclasses import dataclass, replace

from tests.support.native import compile_library

_SOURCE = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
typedef struct { char uuid[64], state[16], name[64]; int major, minor; } Card;
static Card cards[64], *visible[64], *current;
static int total, shown;
#define IS(card, what) (!strcmp((card)->state, what))
static int load(void) {
  FILE *file = fopen(ROOT "/cards.txt", "r");
  if (!file) return 0;
  for (Card *c = cards; fscanf(file, "%s %s %d %d %[^\n]", c->uuid, c->state, &c->major,
                               &c->minor, c->name) == 5; c++) total++;
  fclose(file);
  return 1;
}

int nvmlInitWithFlags(int flags) {
  if (!load()) return 18; /* Driver and library do not match. */
  for (int i = 0; i < total; i++) if (IS(&cards[i], "stuck")) pause();
  return 0;
}
int nvmlSystemGetDriverVersion(char *out, unsigned size) { strcpy(out, "570.1"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = total; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned n, Card **out) {
  return IS(*out = &cards[n], "lost") ? 15 : 0;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Card **out) {
  for (int i = 0; i < total; i++)
    if (!strcmp(cards[i].uuid, uuid)) return nvmlDeviceGetHandleByIndex_v2(i, out);
  return 6;
}
int nvmlDeviceGetUUID(Card *c, char *out, unsigned size) { strcpy(out, c->uuid); return 0; }
int nvmlDeviceGetName(Card *c, char *out, unsigned size) { strcpy(out, c->name); return 0; }
int nvmlDeviceGetComputeMode(Card *c, int *out) { *out = IS(c, "exclusive") ? 3 : 0; return 0; }
int nvmlDeviceGetMinorNumber(Card *c, unsigned *out) { *out = c - cards; return 0; }
int nvmlDeviceGetCudaComputeCapability(Card *c, int *major, int *minor) {
  *major = c->major, *minor = c->minor;
  return 0;
}
int nvmlDeviceGetPciInfo_v3(Card *c, unsigned *out) { out[5] = 0x40 + (c - cards); return 0; }
int nvmlDeviceGetMemoryInfo(Card *c, unsigned long long *out) {
  out[0] = 80ull << 30, out[1] = 78ull << 30, out[2] = 2ull << 30;
  return 0;
}
int nvmlDeviceGetUtilizationRates(Card *c, unsigned *out) { *out = 10 * (c - cards); return 0; }
int nvmlDeviceGetTemperature(Card *c, int sensor, unsigned *out) {
  *out = 40 + (c - cards);
  return IS(c, "no-sensor") ? 3 : 0;
}

int cuInit(int flags) { /* Of a mask, it understands whole UUIDs only. */
  const char *mask = getenv("CUDA_VISIBLE_DEVICES");
  load();
  for (int i = 0; i < total; i++)
    if (!IS(&cards[i], "lost") && (!mask || strstr(mask, cards[i].uuid)))
      visible[shown++] = &cards[i];
  return shown ? 0 : 100;
}
int cuDeviceGetCount(int *out) { *out = shown; return 0; }
int cuDeviceGet(int *out, int n) { *out = n; return n < shown ? 0 : 101; }
int cuDevicePrimaryCtxRetain(Card **out, int n) {
  if (IS(visible[n], "exclusive")) { /* The lock lasts as long as the process. */
    char path[4096];
    snprintf(path, sizeof path, ROOT "/dev/nvidia%d", (int)(visible[n] - cards));
    if (flock(open(path, O_RDONLY), LOCK_EX | LOCK_NB)) return 46;
  }
  FILE *log = fopen(ROOT "/contexts.txt", "a");
  fprintf(log, "%s\n", (*out = visible[n])->uuid);
  return fclose(log);
}
int cuCtxSetCurrent(Card *c) { current = c; return 0; }
int cuMemAlloc_v2(void **out, size_t size) { return current ? !(*out = malloc(size)) : 201; }
int cuMemsetD32_v2(unsigned *memory, unsigned word, size_t words) {
  for (size_t i = 0; i < words; i++) memory[i] = IS(current, "garbles") ? ~word : word;
  return 0;
}
int cuCtxSynchronize(void) { return IS(current, "ecc") ? 214 : 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemFree_v2(void *memory) { free(memory); return 0; }
int cuDeviceGetPCIBusId(char *out, int size, int n) {
  snprintf(out, size, "0000:%02x:00.0", 0x40 + (int)(visible[n] - cards));
  return 0;
}
int cuGetErrorName(int code, const char **out) {
  *out = code == 214 ? "CUDA_ERROR_ECC_UNCORRECTABLE" : code == 100 ? "CUDA_ERROR_NO_DEVICE" : 0;
  return !*out;
}
"""


@dataclass(frozen=True)
class NvidiaGpu:
    arch: str = "sm_90"
    name: str = "Stand-in H100"
    state: str = "healthy"
    """Or `lost`, `stuck` (NVML never starts), `garbles`, `ecc`, `exclusive` or `no-sensor`."""


class NvidiaNode:
    """Skips the test where there is no C compiler. `root` is for GPUSHARD_SYSROOT."""

    def __init__(self, root, gpus=2):
        self.root = root
        self.cuda_library = root / "usr/lib/libcuda.so.1"
        self.contexts = root / "contexts.txt"
        self.cards_file = root / "cards.txt"
        nvml = compile_library(_SOURCE, root / "usr/lib/libnvidia-ml.so.1", f'-DROOT="{root}"')
        shutil.copy(nvml, self.cuda_library)
        (root / "dev").mkdir(exist_ok=True)
        (root / "dev/nvidiactl").touch()
        self.set_gpus([NvidiaGpu()] * gpus if isinstance(gpus, int) else gpus)

    def set_gpus(self, gpus):
        self._gpus = list(gpus)
        self.uuids = [f"GPU-{n + 10:x}{n:07x}-5eed-4000-8000-{n:012x}" for n in range(len(gpus))]
        lines = []
        for minor, (uuid, gpu) in enumerate(zip(self.uuids, gpus, strict=True)):
            (self.root / f"dev/nvidia{minor}").touch()
            lines.append(f"{uuid} {gpu.state} {gpu.arch[3:-1]} {gpu.arch[-1]} {gpu.name}\n")
        draft = self.cards_file.with_suffix(".draft")
        draft.write_text("".join(lines))
        draft.replace(self.cards_file)

    def set_state(self, position, state):
        self._gpus[position] = replace(self._gpus[position], state=state)
        self.set_gpus(self._gpus)
