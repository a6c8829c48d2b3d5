// The runtime's allocations and copies. The direction of a copy is known from its addresses.
#include <cuda_runtime_api.h>

#include "core.h"

using dry::Place;

thread_local const char* why_withheld = "";

namespace {

cudaError_t allocate(void** start, size_t bytes, Place place) {
  *start = dry::allocate(bytes, place);
  return *start ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t release(void* start) {
  dry::release(start);
  return cudaSuccess;
}

}  // namespace

EXPORT cudaError_t cudaMalloc(void** start, size_t bytes) { return allocate(start, bytes, Place::kDevice); }
EXPORT cudaError_t cudaMallocAsync(void** start, size_t bytes, cudaStream_t) { return cudaMalloc(start, bytes); }
EXPORT cudaError_t cudaMallocManaged(void** start, size_t bytes, unsigned) { return cudaMallocHost(start, bytes); }
EXPORT cudaError_t cudaMallocHost(void** start, size_t bytes) { return allocate(start, bytes, Place::kPinned); }
EXPORT cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned) { return cudaMallocHost(start, bytes); }

EXPORT cudaError_t cudaFree(void* start) { return release(start); }
EXPORT cudaError_t cudaFreeAsync(void* start, cudaStream_t) { return release(start); }
EXPORT cudaError_t cudaFreeHost(void* start) { return release(start); }
EXPORT cudaError_t cudaHostUnregister(void* start) { return release(start); }

EXPORT cudaError_t cudaHostRegister(void* start, size_t bytes, unsigned) {
  dry::pin(start, bytes);
  return cudaSuccess;
}

EXPORT cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned) {
  *on_device = on_host;
  return cudaSuccess;
}

// No kernel reads a `__device__` variable, so all can share one place.
EXPORT cudaError_t cudaGetSymbolAddress(void** address, const void*) {
  static void* const scratch = dry::reserve(1 << 20);
  *address = scratch;
  return cudaSuccess;
}

EXPORT cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = dry::free_bytes();
  *total = dry::machine().device_bytes;
  return cudaSuccess;
}

EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const Place place = dry::place_of(address);
  attributes->type = place == Place::kDevice   ? cudaMemoryTypeDevice
                     : place == Place::kPinned ? cudaMemoryTypeHost
                                               : cudaMemoryTypeUnregistered;
  attributes->device = dry::device_of(address);
  attributes->devicePointer = place == Place::kUnknown ? nullptr : const_cast<void*>(address);
  attributes->hostPointer = place == Place::kDevice ? nullptr : const_cast<void*>(address);
  return cudaSuccess;
}

EXPORT cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  const char* refusal = dry::copy(to, from, bytes);
  if (refusal) why_withheld = refusal;
  return refusal ? cudaErrorStubLibrary : cudaSuccess;
}

EXPORT cudaError_t cudaMemcpyPeer(void* to, int, const void* from, int, size_t bytes) {
  return cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
}

EXPORT cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, cudaStream_t) {
  return cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
}

EXPORT cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy(to, from, bytes, kind);
}

EXPORT cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                                size_t rows, cudaMemcpyKind) {
  dry::copy_rows(to, to_pitch, from, from_pitch, width, rows);
  return cudaSuccess;
}

EXPORT cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                                     size_t rows, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy2D(to, to_pitch, from, from_pitch, width, rows, kind);
}

EXPORT cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  dry::fill(to, byte, bytes);
  return cudaSuccess;
}

EXPORT cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  return cudaMemset(to, byte, bytes);
}
