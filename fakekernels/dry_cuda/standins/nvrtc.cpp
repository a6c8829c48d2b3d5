// The run-time compiler. Every program compiles, to a few bytes that nothing reads.
#include <cuda.h>
#include <nvrtc.h>

#include "core.h"

EXPORT nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = CUDA_VERSION / 1000;
  *minor = CUDA_VERSION % 1000 / 10;
  return NVRTC_SUCCESS;
}

EXPORT nvrtcResult nvrtcGetLoweredName(nvrtcProgram, const char* const name, const char** lowered) {
  *lowered = name;
  return NVRTC_SUCCESS;
}
