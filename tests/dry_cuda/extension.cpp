// A CUDA operator as an extension has it. Without nvcc, its launch is spelt out as the call that `<<<...>>>` becomes.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

struct Extent {
  unsigned x, y, z;
};
extern "C" int cudaLaunchKernel(const void* kernel, Extent grid, Extent block, void** args, size_t shared, void* stream);

static void twice_kernel(const float*, float*) {}

static at::Tensor twice(const at::Tensor& x) {
  at::Tensor input = x.contiguous(), result = at::empty(x.sizes(), x.options());
  void *source = input.data_ptr(), *target = result.data_ptr(), *args[] = {&source, &target};
  Extent grid{static_cast<unsigned>((x.numel() + 255) / 256), 1, 1};
  TORCH_CHECK(cudaLaunchKernel(reinterpret_cast<void*>(twice_kernel), grid, {256, 1, 1}, args, 0, nullptr) == 0);
  return result;
}

TORCH_LIBRARY(extension, library) { library.def("twice(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(extension, CUDA, library) { library.impl("twice", twice); }
