// Spliced into the C++ wrapper. It does what fakekernels/mending.py does, through the stable C shim.
#ifndef FAKEKERNELS_MEND_H
#define FAKEKERNELS_MEND_H
#include <algorithm>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>
#include <torch/csrc/inductor/aoti_runtime/utils.h>

namespace fakekernels {

using Numbers = std::initializer_list<int64_t>;

inline std::string spelt(const int64_t* numbers, size_t count) {
  std::string text;
  for (size_t at = 0; at < count; ++at) text += (at ? ", " : "") + std::to_string(numbers[at]);
  return "(" + text + ")";
}

inline bool is_strided(AtenTensorHandle x) {
  int32_t layout;
  return x && aoti_torch_get_layout(x, &layout) == AOTI_TORCH_SUCCESS && layout == aoti_torch_layout_strided();
}

// Where its storage begins. Null for an argument that is no dense tensor.
template <class Handle> const char* memory_of(const Handle& handle) {
  if constexpr (std::is_convertible_v<const Handle&, AtenTensorHandle>) {
    AtenTensorHandle x = handle;
    void* data;
    int64_t offset;
    int32_t dtype;
    if (is_strided(x) && !aoti_torch_get_data_ptr(x, &data) && data && !aoti_torch_get_storage_offset(x, &offset) &&
        !aoti_torch_get_dtype(x, &dtype))
      return static_cast<const char*>(data) - offset * aoti_torch_dtype_element_size(dtype);
  }
  return nullptr;
}

inline bool may_overlap(Numbers sizes, Numbers strides) {
  std::vector<std::pair<int64_t, int64_t>> dims;
  for (size_t at = 0; at < sizes.size(); ++at)
    if (sizes.begin()[at] > 1) dims.emplace_back(strides.begin()[at], sizes.begin()[at]);
  std::sort(dims.begin(), dims.end());
  int64_t reach = 0;
  for (auto [stride, size] : dims) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

inline void warn_once(const char* op, const std::string& message) {
  static std::mutex lock;
  static std::set<std::string> warned;
  std::lock_guard<std::mutex> held(lock);
  if (warned.insert(op).second) aoti_torch_warn(__func__, __FILE__, __LINE__, message.c_str());
}

// Other sizes are left to Inductor's assertion, if it has one.
template <class Handle, class... Inputs>
void mend(Handle& result, Numbers sizes, Numbers strides, const char* op, const char* obstacle, const char* advice,
          const Inputs&... inputs) {
  if constexpr (std::is_same_v<Handle, torch::aot_inductor::RAIIAtenTensorHandle>) {
    int64_t ndim, *real_sizes, *real_strides;
    if (!is_strided(result) || aoti_torch_get_dim(result, &ndim) || size_t(ndim) != sizes.size() ||
        aoti_torch_get_sizes(result, &real_sizes) || aoti_torch_get_strides(result, &real_strides))
      return;
    bool fits = true;
    for (int64_t dim = 0; dim < ndim; ++dim) {
      if (real_sizes[dim] == 0 || real_sizes[dim] != sizes.begin()[dim]) return;
      fits &= real_sizes[dim] == 1 || real_strides[dim] == strides.begin()[dim];
    }
    if (fits) return;
    std::string layouts = std::string("fakekernels: ") + op + " returned sizes " + spelt(real_sizes, ndim) +
        " and strides " + spelt(real_strides, ndim) + ", but its fake kernel predicted strides " +
        spelt(strides.begin(), ndim) + ". ";
    if ((false || ... || (memory_of(inputs) == memory_of(result)))) obstacle = "the result shares its memory with an input";
    if (may_overlap(sizes, strides)) obstacle = "elements overlap in the predicted layout";
    if (*obstacle) throw std::runtime_error(layouts + "A copy cannot mend that: " + obstacle + ". " + advice);
    warn_once(op, layouts + "Compiled code now copies each such result. " + advice);
    int32_t dtype, device, index;
    AtenTensorHandle made;
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(result, &dtype));
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(result, &device));
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(result, &index));
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(ndim, sizes.begin(), strides.begin(), dtype, device, index, &made));
    Handle copy(made);
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(copy, result, 0));
    result = std::move(copy);
  }
}

}  // namespace fakekernels
#endif
