// What the device says of itself.
#include <driver_types.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "core.h"

namespace {

int read_capability() {
  int major = 9, minor = 0;
  if (const char* text = getenv("FAKEKERNELS_DRY_CUDA")) sscanf(text, "%d.%d", &major, &minor);
  return 10 * major + minor;
}

// Read at load, since the program may change its environment.
const int kCapability = read_capability();

// Attention and Triton choose their kernels by this.
int most_shared_memory() {
  switch (kCapability) {
    case 75: return 64 << 10;
    case 80: case 87: return 163 << 10;
    case 86: case 89: case 120: case 121: return 99 << 10;
    default: return 227 << 10;
  }
}

int threads_per_multiprocessor() {
  switch (kCapability) {
    case 75: return 1024;
    case 80: case 90: case 100: case 103: return 2048;
    default: return 1536;
  }
}

}  // namespace

EXPORT int dry_cuda_capability() { return kCapability; }

int dry::capability() { return kCapability; }

int dry::device_attribute(int attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return kCapability / 10;
    case cudaDevAttrComputeCapabilityMinor: return kCapability % 10;
    case cudaDevAttrMultiProcessorCount: return kCapability >= 90 ? 132 : 108;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX:
    case cudaDevAttrMaxPitch: return INT32_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return threads_per_multiprocessor();
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor:
    case cudaDevAttrTotalConstantMemory: return 65536;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return most_shared_memory();
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return most_shared_memory() + (1 << 10);
    case cudaDevAttrL2CacheSize: return 40 << 20;
    case cudaDevAttrTextureAlignment: return 512;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return 1500000;
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrConcurrentKernels:
    case cudaDevAttrCooperativeLaunch: return 1;
    default: return 0;
  }
}

void* dry::new_handle() {
  static std::atomic<uintptr_t> next{0x10000};  // Small numbers name the default streams.
  return reinterpret_cast<void*>(next += 16);
}

bool dry::can_launch(Extent grid, Extent block) {
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  const bool grid_fits = grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535;
  return grid.x && grid.y && grid.z && grid_fits && threads > 0 && threads <= 1024 && block.z <= 64;
}
