// What the device says of itself.
#include <cuda_occupancy.h>
#include <driver_types.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core.h"

namespace {

// As `Machine.variables` in machine.py writes it.
dry::Machine read_machine() {
  dry::Machine machine{0, 1, size_t{80} << 30, 0, 0};
  int major = 9, minor = 0;
  if (const char* text = getenv("FAKEKERNELS_DRY_CUDA")) {
    sscanf(text, "%d.%d %d %zu %d %d", &major, &minor, &machine.devices, &machine.device_bytes, &machine.world_size,
           &machine.rank);
  }
  machine.capability = 10 * major + minor;
  machine.devices = std::clamp(machine.devices, 1, dry::kMostDevices);
  return machine;
}

// Read at load, since the program may change its environment.
const dry::Machine kMachine = read_machine();
const int kCapability = kMachine.capability;

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock() { pthread_mutex_lock(&mutex); }
void unlock() { pthread_mutex_unlock(&mutex); }

// A child must not inherit the lock from a thread that it lacks.
__attribute__((constructor)) void survive_forks() { pthread_atfork(lock, unlock, unlock); }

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

int reserved_shared_memory() { return kCapability >= 80 ? 1 << 10 : 0; }

cudaOccDeviceProp occupancy_properties() {
  cudaOccDeviceProp device;
  device.computeMajor = kCapability / 10;
  device.computeMinor = kCapability % 10;
  device.maxThreadsPerBlock = 1024;
  device.maxThreadsPerMultiprocessor = threads_per_multiprocessor();
  device.regsPerBlock = device.regsPerMultiprocessor = 65536;
  device.warpSize = 32;
  device.sharedMemPerBlock = 48 << 10;
  device.sharedMemPerMultiprocessor = most_shared_memory() + reserved_shared_memory();
  device.numSms = kCapability >= 90 ? 132 : 108;
  device.sharedMemPerBlockOptin = most_shared_memory();
  device.reservedSharedMemPerBlock = reserved_shared_memory();
  return device;
}

int most_blocks_per_multiprocessor() {
  const cudaOccDeviceProp device = occupancy_properties();
  int limit = 16;  // The least of any, for a device that is newer than the header.
  cudaOccMaxBlocksPerMultiprocessor(&limit, &device);
  return limit;
}

}  // namespace

EXPORT const dry::Machine* dry_cuda_machine() { return &kMachine; }

const dry::Machine& dry::machine() { return kMachine; }

// A program may narrow the list before its first call. Which numbers it names does not matter, as all are alike.
int dry::visible_devices() {
  static const int count = [] {
    const char* list = getenv("CUDA_VISIBLE_DEVICES");
    return list ? std::min<int>(1 + std::count(list, list + strlen(list), ','), kMachine.devices) : kMachine.devices;
  }();
  return count;
}

int& dry::current_device() {
  thread_local int device = 0;
  return device;
}

dry::Locked::Locked() { lock(); }
dry::Locked::~Locked() { unlock(); }

int dry::device_attribute(int attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return kCapability / 10;
    case cudaDevAttrComputeCapabilityMinor: return kCapability % 10;
    case cudaDevAttrMultiProcessorCount: return occupancy_properties().numSms;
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
    case cudaDevAttrMaxBlocksPerMultiprocessor: return most_blocks_per_multiprocessor();
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor:
    case cudaDevAttrTotalConstantMemory: return 65536;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return most_shared_memory();
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return most_shared_memory() + reserved_shared_memory();
    case cudaDevAttrReservedSharedMemoryPerBlock: return reserved_shared_memory();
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

int dry::active_blocks(int threads, size_t shared_bytes) {
  const cudaOccDeviceProp device = occupancy_properties();
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = device.maxThreadsPerBlock;
  kernel.numRegs = 32;  // Only the compiled kernel knows.
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  kernel.maxDynamicSharedSizeBytes = most_shared_memory();
  const cudaOccDeviceState state;
  cudaOccResult result;
  const bool fails = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, shared_bytes);
  return fails ? 1 : result.activeBlocksPerMultiprocessor;
}

void* dry::new_handle() {
  static std::atomic<uintptr_t> next{0x10000};  // Small numbers name the default streams.
  return reinterpret_cast<void*>(next += 16);
}

bool dry::can_launch(Extent grid, Extent block, size_t shared_bytes) {
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  const bool grid_fits = grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535;
  const bool block_fits = threads > 0 && threads <= 1024 && block.z <= 64 && shared_bytes <= most_shared_memory();
  return grid.x && grid.y && grid.z && grid_fits && block_fits;
}
