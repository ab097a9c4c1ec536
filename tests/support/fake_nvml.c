/* Enough of NVML for discovery. FAKE_NVML_GPUS is the number of GPUs, FAKE_NVML_LOST one that has
 * fallen off the bus, and FAKE_NVML_INIT what initialising returns. nvmlShutdown is missing on purpose. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, GPU_IS_LOST = 15 };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
static int numbers[64];

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int nvmlInit_v2(void) { return setting("FAKE_NVML_INIT", SUCCESS); }
int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, "570.1") < 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12080; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = setting("FAKE_NVML_GPUS", 2); return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **gpu) {
    numbers[index] = index;
    *gpu = &numbers[index];
    return (int)index == setting("FAKE_NVML_LOST", -1) ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetName(int *gpu, char *text, unsigned size) { return snprintf(text, size, "Fake A100") < 0; }
int nvmlDeviceGetUUID(int *gpu, char *text, unsigned size) { return snprintf(text, size, "GPU-fake-%d", *gpu) < 0; }

int nvmlDeviceGetMemoryInfo_v2(int *gpu, struct memory *memory) {
    *memory = (struct memory){.total = 40ULL << 30, .free = 40ULL << 30};
    return SUCCESS;
}
