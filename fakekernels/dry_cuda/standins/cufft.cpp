// cuFFT's plans. Its handle is an int, unlike those that the generator makes.
#include "core.h"

namespace {

constexpr int kSuccess = 0;
constexpr int kInvalidSize = 8;

}  // namespace

EXPORT int cufftCreate(int* plan) {
  *plan = 1;
  return kSuccess;
}

EXPORT int cufftXtMakePlanMany(int, int, long long*, long long*, long long, long long, int, long long*, long long,
                               long long, int, long long batch, size_t* workspace_bytes, int) {
  *workspace_bytes = 0;
  return batch < 1 ? kInvalidSize : kSuccess;
}
