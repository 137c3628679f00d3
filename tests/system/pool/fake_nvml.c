/* As much of NVIDIA's management library as the search for GPUs calls: two devices, the second the larger. */
#include <stdint.h>
#include <stdio.h>

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { return *version = 12040, 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *device) { return *device = index + 1, 0; }
int nvmlDeviceGetUUID(intptr_t device, char *text, unsigned size) {
    return snprintf(text, size, "GPU-%08x-aaaa", (unsigned)device), 0;
}
int nvmlDeviceGetName(intptr_t device, char *text, unsigned size) { return snprintf(text, size, "Card"), 0; }
int nvmlDeviceGetCudaComputeCapability(intptr_t device, int *major, int *minor) { return *major = 8, *minor = 6, 0; }
int nvmlDeviceGetMemoryInfo(intptr_t device, uint64_t *memory) { return memory[0] = (uint64_t)device << 33, 0; }
