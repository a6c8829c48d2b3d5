// cuBLASLt has one algorithm for every product. The types are plain for the reason given in cublas.cpp.
#include <cuda.h>

#include "core.h"

namespace {

// As cublasLtMatmulHeuristicResult_t.
struct Heuristic {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

}  // namespace

// Torch offers some scalings of float8 only from a certain version. cuBLAS's follows the toolkit's.
EXPORT size_t cublasLtGetVersion() { return CUDA_VERSION / 1000 * 10000 + CUDA_VERSION % 1000 * 10; }

EXPORT int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, Heuristic* results,
                                          int* count) {
  *results = {};
  *count = 1;
  return 0;
}
