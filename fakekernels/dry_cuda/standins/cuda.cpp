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

CUresult launch(dry::Extent grid, dry::Extent block) {
  if (!dry::can_launch(grid, block)) return CUDA_ERROR_INVALID_VALUE;
  dry::note_launch("");
  return CUDA_SUCCESS;
}

}  // namespace

EXPORT CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
EXPORT CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
EXPORT CUresult cuDeviceGet(CUdevice* device, int) { return give(device, 0); }
EXPORT CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, dry::kDeviceBytes); }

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

EXPORT CUresult cuCtxGetDevice(CUdevice* device) { return give(device, 0); }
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

EXPORT CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return give(blocks, 2);
}

// Triton refuses a CPU tensor by this.
EXPORT CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const bool is_known = dry::place_of(reinterpret_cast<void*>(address)) != dry::Place::kUnknown;
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER || !is_known) return CUDA_ERROR_INVALID_VALUE;
  return give(static_cast<CUdeviceptr*>(value), address);
}

EXPORT CUresult cuLaunchKernel(CUfunction, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                               unsigned block_y, unsigned block_z, unsigned, CUstream, void**, void**) {
  return launch({grid_x, grid_y, grid_z}, {block_x, block_y, block_z});
}

EXPORT CUresult cuLaunchCooperativeKernel(CUfunction, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned, CUstream,
                                          void**) {
  return launch({grid_x, grid_y, grid_z}, {block_x, block_y, block_z});
}

EXPORT CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  return launch({config->gridDimX, config->gridDimY, config->gridDimZ},
                {config->blockDimX, config->blockDimY, config->blockDimZ});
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
