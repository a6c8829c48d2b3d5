// cuBLAS's results that land on the host. Its header needs more of the toolkit than the wheels ship, hence plain types.
#include "core.h"

namespace {

constexpr int kSuccess = 0;

int give(int* target, int value) {
  *target = value;
  return kSuccess;
}

int compute(int* result, int value) {
  dry::note_launch("");
  return dry::is_on_device(result) ? kSuccess : give(result, value);
}

// A position counts from 1. MAGMA searches for its pivots with these.
int first_position(int* position) {
  if (!dry::is_on_device(position)) dry::note_computed_read(false);
  return compute(position, 1);
}

int copy_matrix(int rows, int columns, size_t item, const void* from, int from_step, void* to, int to_step) {
  if (rows > 0 && columns > 0) dry::copy_rows(to, to_step * item, from, from_step * item, rows * item, columns);
  return kSuccess;
}

}  // namespace

EXPORT int cublasGetMathMode(void*, int* mode) { return give(mode, 0); }
EXPORT int cublasGetPointerMode_v2(void*, int* mode) { return give(mode, 0); }

// MAGMA moves its data with these.
#define TRANSFERS(direction)                                                                                      \
  EXPORT int cublas##direction##MatrixAsync(int rows, int columns, int item, const void* from, int from_step,     \
                                            void* to, int to_step, void*) {                                       \
    return copy_matrix(rows, columns, item, from, from_step, to, to_step);                                        \
  }                                                                                                               \
  EXPORT int cublas##direction##VectorAsync(int count, int item, const void* from, int from_step, void* to,       \
                                            int to_step, void*) {                                                 \
    return copy_matrix(1, count, item, from, from_step, to, to_step);                                             \
  }

TRANSFERS(Get)
TRANSFERS(Set)

#define FOR_TYPE(T, t)                                                                                            \
  EXPORT int cublas##T##geqrfBatched(void*, int, int, void*, int, void*, int* info) { return compute(info, 0); }  \
  EXPORT int cublas##T##getrsBatched(void*, int, int, int, void*, int, void*, void*, int, int* info) {            \
    return compute(info, 0);                                                                                      \
  }                                                                                                               \
  EXPORT int cublas##T##gelsBatched(void*, int, int, int, int, void*, int, void*, int, int* info) {               \
    return compute(info, 0);                                                                                      \
  }                                                                                                               \
  EXPORT int cublasI##t##amax_v2(void*, int, void*, int, int* position) { return first_position(position); }      \
  EXPORT int cublasI##t##amin_v2(void*, int, void*, int, int* position) { return first_position(position); }

FOR_TYPE(S, s)
FOR_TYPE(D, d)
FOR_TYPE(C, c)
FOR_TYPE(Z, z)
