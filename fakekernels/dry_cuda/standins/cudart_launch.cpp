// Kernel launches, which are checked and counted but not run. nvcc's generated code calls the `__cuda` functions.
#include <cuda_runtime_api.h>
#include <pthread.h>

#include <unordered_map>
#include <utility>

#include "core.h"

namespace {

// Mangled names by host stub. Never destroyed, as kernels may be launched while the process exits.
auto& names = *new std::unordered_map<const void*, const char*>;
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock() { pthread_mutex_lock(&mutex); }
void unlock() { pthread_mutex_unlock(&mutex); }

__attribute__((constructor)) void survive_forks() { pthread_atfork(lock, unlock, unlock); }

const char* name_of(const void* kernel) {
  lock();
  const auto found = names.find(kernel);
  const char* name = found == names.end() ? "" : found->second;
  unlock();
  return name;
}

thread_local cudaError_t last_error = cudaSuccess;
thread_local dim3 next_grid, next_block;

// A GPU refuses an empty or oversized grid, and torch raises that as the operator's error.
cudaError_t launch(const void* kernel, dim3 grid, dim3 block) {
  if (!dry::can_launch({grid.x, grid.y, grid.z}, {block.x, block.y, block.z})) {
    return last_error = cudaErrorInvalidConfiguration;
  }
  dry::note_launch(name_of(kernel));
  return cudaSuccess;
}

}  // namespace

EXPORT void* __cudaRegisterFatBinary(void*) { return dry::new_handle(); }

EXPORT void __cudaRegisterFunction(void*, const void* kernel, char*, const char* name) {
  lock();
  names[kernel] = name;
  unlock();
}

EXPORT cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t, cudaStream_t) {
  next_grid = grid;
  next_block = block;
  return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
  *grid = next_grid;
  *block = next_block;
  *shared = 0;
  *stream = nullptr;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t, cudaStream_t) {
  return launch(kernel, grid, block);
}

EXPORT cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t, cudaStream_t) {
  return launch(kernel, grid, block);
}

EXPORT cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t,
                                               cudaStream_t) {
  return launch(kernel, grid, block);
}

EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  return launch(kernel, config->gridDim, config->blockDim);
}

EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) {
  dry::note_launch("");
  return cudaSuccess;
}

EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  // Field by field: the caller may have been compiled with a shorter structure.
  attributes->sharedSizeBytes = attributes->constSizeBytes = attributes->localSizeBytes = 0;
  attributes->maxThreadsPerBlock = dry::device_attribute(cudaDevAttrMaxThreadsPerBlock);
  attributes->maxDynamicSharedSizeBytes = dry::device_attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = dry::capability();
  return cudaSuccess;
}

EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  *blocks = 2;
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
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorMemoryAllocation: return "out of memory";
    default: return "an error in the dry run";
  }
}
