// Kernel launches, which are checked and counted but not run. nvcc's generated code calls the `__cuda` functions.
#include <cuda_runtime_api.h>

#include <unordered_map>
#include <utility>

#include "core.h"

namespace {

struct Kernel {
  const char* name = "";  // Mangled.
  size_t most_shared_bytes = 48 << 10;  // Until the program asks for more.
};

// By host stub. Never destroyed, as kernels may be launched while the process exits.
auto& kernels = *new std::unordered_map<const void*, Kernel>;

Kernel kernel_at(const void* stub) {
  dry::Locked locked;
  return kernels[stub];
}

constexpr cudaError_t kBadGrid = CUDART_VERSION >= 13000 ? cudaErrorInvalidValue : cudaErrorInvalidConfiguration;
thread_local cudaError_t last_error = cudaSuccess;
thread_local dim3 next_grid, next_block;
thread_local size_t next_shared_bytes;

// A GPU refuses an empty or oversized grid, and torch raises that as the operator's error.
cudaError_t launch(const void* stub, dim3 grid, dim3 block, size_t shared_bytes) {
  const Kernel kernel = kernel_at(stub);
  if (shared_bytes > kernel.most_shared_bytes) return last_error = cudaErrorInvalidValue;
  if (!dry::can_launch({grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes)) {
    return last_error = kBadGrid;
  }
  dry::note_launch(kernel.name);
  return cudaSuccess;
}

}  // namespace

extern thread_local const char* why_withheld;  // In cudart_memory.cpp.

EXPORT void* __cudaRegisterFatBinary(void*) { return dry::new_handle(); }

EXPORT void __cudaRegisterFunction(void*, const void* kernel, char*, const char* name) {
  dry::Locked locked;
  kernels[kernel].name = name;
}

EXPORT cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t) {
  next_shared_bytes = shared;
  next_grid = grid;
  next_block = block;
  return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
  *grid = next_grid;
  *block = next_block;
  *shared = next_shared_bytes;
  *stream = nullptr;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t shared, cudaStream_t) {
  return launch(kernel, grid, block, shared);
}

EXPORT cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t shared, cudaStream_t) {
  return launch(kernel, grid, block, shared);
}

EXPORT cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t shared,
                                               cudaStream_t) {
  return launch(kernel, grid, block, shared);
}

EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  return launch(kernel, config->gridDim, config->blockDim, config->dynamicSmemBytes);
}

EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) {
  dry::note_launch("");
  return cudaSuccess;
}

EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  // Field by field: the caller may have been compiled with a shorter structure.
  attributes->sharedSizeBytes = attributes->constSizeBytes = attributes->localSizeBytes = 0;
  attributes->maxThreadsPerBlock = dry::device_attribute(cudaDevAttrMaxThreadsPerBlock);
  attributes->maxDynamicSharedSizeBytes = kernel_at(kernel).most_shared_bytes;
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = dry::machine().capability;
  return cudaSuccess;
}

EXPORT cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (value > dry::device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)) return last_error = cudaErrorInvalidValue;
  dry::Locked locked;
  kernels[kernel].most_shared_bytes = value;
  return cudaSuccess;
}

EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads, size_t shared) {
  *blocks = dry::active_blocks(threads, shared);
  return cudaSuccess;
}

EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel, int threads,
                                                                          size_t shared, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared);
}

EXPORT cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
EXPORT cudaError_t cudaPeekAtLastError() { return last_error; }

EXPORT const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorStubLibrary: return why_withheld;
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorMemoryAllocation: return "out of memory";
    default: return "an error in the dry run";
  }
}
