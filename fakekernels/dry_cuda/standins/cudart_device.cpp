// The runtime's device, streams and events.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstring>

#include "core.h"

using dry::device_attribute;

namespace {

template <typename Target, typename Value>
cudaError_t give(Target* target, Value value) {
  if (target) *target = value;
  return cudaSuccess;
}

std::atomic<cudaStreamCaptureStatus> capture{cudaStreamCaptureStatusNone};
std::atomic<unsigned long long> capture_id{0};

}  // namespace

EXPORT cudaError_t cudaGetDeviceCount(int* count) { return give(count, dry::visible_devices()); }
EXPORT cudaError_t cudaGetDevice(int* device) { return give(device, dry::current_device()); }

EXPORT cudaError_t cudaSetDevice(int device) {
  return device >= 0 && device < dry::visible_devices() ? give(&dry::current_device(), device) : cudaErrorInvalidDevice;
}

EXPORT cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
EXPORT cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
EXPORT cudaError_t cudaDeviceCanAccessPeer(int* can, int from, int to) { return give(can, from != to); }

EXPORT cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return give(value, device_attribute(attribute));
}

EXPORT cudaError_t cudaDeviceGetPCIBusId(char* id, int room, int index) {
  snprintf(id, room, "0000:%02X:00.0", index);
  return cudaSuccess;
}

EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int index) {
  memset(device, 0, sizeof *device);
  strcpy(device->name, dry::kDeviceName);
  device->pciBusID = device->uuid.bytes[15] = index;
  device->totalGlobalMem = dry::machine().device_bytes;
  device->major = device_attribute(cudaDevAttrComputeCapabilityMajor);
  device->minor = device_attribute(cudaDevAttrComputeCapabilityMinor);
  device->multiProcessorCount = device_attribute(cudaDevAttrMultiProcessorCount);
  device->warpSize = device_attribute(cudaDevAttrWarpSize);
  for (int axis = 0; axis < 3; ++axis) {
    device->maxThreadsDim[axis] = device_attribute(cudaDevAttrMaxBlockDimX + axis);
    device->maxGridSize[axis] = device_attribute(cudaDevAttrMaxGridDimX + axis);
  }
  device->maxThreadsPerBlock = device_attribute(cudaDevAttrMaxThreadsPerBlock);
  device->maxThreadsPerMultiProcessor = device_attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  device->maxBlocksPerMultiProcessor = device_attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  device->regsPerBlock = device_attribute(cudaDevAttrMaxRegistersPerBlock);
  device->regsPerMultiprocessor = device_attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
  device->sharedMemPerBlock = device_attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  device->sharedMemPerBlockOptin = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  device->sharedMemPerMultiprocessor = device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  device->reservedSharedMemPerBlock = device_attribute(cudaDevAttrReservedSharedMemoryPerBlock);
  device->totalConstMem = device_attribute(cudaDevAttrTotalConstantMemory);
  device->l2CacheSize = device_attribute(cudaDevAttrL2CacheSize);
  device->memoryBusWidth = device_attribute(cudaDevAttrGlobalMemoryBusWidth);
  device->memPitch = device_attribute(cudaDevAttrMaxPitch);
  device->textureAlignment = device_attribute(cudaDevAttrTextureAlignment);
  device->unifiedAddressing = device_attribute(cudaDevAttrUnifiedAddressing);
  device->concurrentKernels = device_attribute(cudaDevAttrConcurrentKernels);
  device->cooperativeLaunch = device_attribute(cudaDevAttrCooperativeLaunch);
  return cudaSuccess;
}

EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  give(least, 0);
  return give(greatest, -5);
}

EXPORT cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) { return give(priority, 0); }

// Benchmarks repeat a kernel until some time has passed, so each must seem slow.
EXPORT cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  return give(milliseconds, 10);
}

// Every stream is always idle, so a callback is due at once.
EXPORT cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* data) {
  function(data);
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data, unsigned) {
  function(stream, cudaSuccess, data);
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  ++capture_id;
  return give(&capture, cudaStreamCaptureStatusActive);
}

EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  capture = cudaStreamCaptureStatusNone;
  return give(graph, static_cast<cudaGraph_t>(dry::new_handle()));
}

EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return give(status, capture.load());
}

EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status, unsigned long long* id,
                                            cudaGraph_t* graph, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                            const cudaGraphEdgeData**,
#endif
                                            size_t* dependencies) {
  give(id, capture_id.load());
  give(graph, static_cast<cudaGraph_t>(dry::new_handle()));
  give(dependencies, 0);
  return give(status, capture.load());
}

EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* count) { return give(count, 1); }

EXPORT cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                                    cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  return give(result, *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound);
}

#if CUDART_VERSION < 13000
EXPORT cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                           cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, result);
}
#endif
