// The driver, through which Triton, Inductor and torch's run-time compiled kernels reach the device.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>

#include "core.h"

namespace {

template <typename Target, typename Value>
CUresult give(Target* target, Value value) {
  if (target) *target = value;
  return CUDA_SUCCESS;
}

CUresult launch(dry::Extent grid, dry::Extent block, size_t shared_bytes) {
  if (!dry::can_launch(grid, block, shared_bytes)) return CUDA_ERROR_INVALID_VALUE;
  dry::note_launch("");
  return CUDA_SUCCESS;
}

// Memory of an expandable segment, apart from its addresses.
struct Pages {
  size_t bytes;
  int device;
};

}  // namespace

EXPORT CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
EXPORT CUresult cuDeviceGetCount(int* count) { return give(count, dry::visible_devices()); }
EXPORT CUresult cuDeviceGet(CUdevice* device, int index) { return give(device, index); }
EXPORT CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, dry::machine().device_bytes); }

EXPORT CUresult cuDeviceGetName(char* name, int room, CUdevice) {
  snprintf(name, room, "%s", dry::kDeviceName);
  return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return give(value, dry::device_attribute(attribute));
}

EXPORT CUresult cuCtxGetCurrent(CUcontext* context) {
  static const auto only = static_cast<CUcontext>(dry::new_handle());
  return give(context, only);
}

EXPORT CUresult cuCtxGetDevice(CUdevice* device) { return give(device, dry::current_device()); }
EXPORT CUresult cuCtxGetLimit(size_t* value, CUlimit) { return give(value, 0); }
EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return cuCtxGetCurrent(context); }

// Autograd runs only on a device whose context is active.
EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  give(flags, 0);
  return give(is_active, 1);
}

EXPORT CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) {
  return give(function, static_cast<CUfunction>(dry::new_handle()));
}

EXPORT CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return give(value, 1024);
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return give(value, 32);
    default: return give(value, 0);
  }
}

EXPORT CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int threads, size_t shared) {
  return give(blocks, dry::active_blocks(threads, shared));
}

// Triton refuses a CPU tensor by this.
EXPORT CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const bool is_known = dry::place_of(reinterpret_cast<void*>(address)) != dry::Place::kUnknown;
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER || !is_known) return CUDA_ERROR_INVALID_VALUE;
  return give(static_cast<CUdeviceptr*>(value), address);
}

EXPORT CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                              CUmemAllocationGranularity_flags) {
  return give(bytes, 2 << 20);
}

EXPORT CUresult cuMemAddressReserve(CUdeviceptr* start, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  *start = reinterpret_cast<CUdeviceptr>(dry::reserve(bytes));
  return *start ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

EXPORT CUresult cuMemAddressFree(CUdeviceptr start, size_t) {
  dry::release(reinterpret_cast<void*>(start));
  return CUDA_SUCCESS;
}

EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* where,
                            unsigned long long) {
  if (!dry::charge(where->location.id, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  return give(handle, reinterpret_cast<CUmemGenericAllocationHandle>(new Pages{bytes, where->location.id}));
}

EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const Pages* pages = reinterpret_cast<Pages*>(handle);
  dry::charge(pages->device, -pages->bytes);
  delete pages;
  return CUDA_SUCCESS;
}

EXPORT CUresult cuLaunchKernel(CUfunction, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                               unsigned block_y, unsigned block_z, unsigned shared, CUstream, void**, void**) {
  return launch({grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared);
}

EXPORT CUresult cuLaunchCooperativeKernel(CUfunction, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                          CUstream, void**) {
  return launch({grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared);
}

EXPORT CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  return launch({config->gridDimX, config->gridDimY, config->gridDimZ},
                {config->blockDimX, config->blockDimY, config->blockDimZ}, config->sharedMemBytes);
}

EXPORT CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                                 CUdriverProcAddressQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  return give(result, *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

// NVIDIA's own libraries ask for the driver's private tables, and would call into them.
EXPORT CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

EXPORT CUresult cuGetErrorString(CUresult error, const char** text) {
  return give(text, error == CUDA_ERROR_INVALID_VALUE ? "invalid argument" : "an error in the dry run");
}

EXPORT CUresult cuGetErrorName(CUresult error, const char** text) { return cuGetErrorString(error, text); }
