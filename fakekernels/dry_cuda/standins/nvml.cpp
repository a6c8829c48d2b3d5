// What torch's allocator asks of NVML. Without `nvmlInit`, torch.cuda counts devices by the runtime.
#include <cuda.h>

#include "core.h"

namespace {

constexpr int kSuccess = 0, kNotSupported = 3;

}  // namespace

EXPORT int nvmlInit_v2() { return kSuccess; }
EXPORT int nvmlDeviceGetGpuFabricInfoV() { return kSuccess; }  // The caller's structure says that there is none.
EXPORT int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
EXPORT int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }
EXPORT int nvmlSystemGetCudaDriverVersion_v2(int* version) { return *version = CUDA_VERSION, kSuccess; }
EXPORT int nvmlDeviceGetComputeRunningProcesses(void*, unsigned* count) { return *count = 0, kSuccess; }
EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char*, void** device) { return *device = dry::new_handle(), kSuccess; }
