// cuDNN's version and its graph interface, which serves convolution and attention.
#include <cudnn.h>

#include <algorithm>

#include "core.h"

EXPORT size_t cudnnGetVersion() { return CUDNN_VERSION; }
EXPORT size_t cudnnGetCudartVersion() { return CUDART_VERSION; }

EXPORT cudnnStatus_t cudnnGetProperty(libraryPropertyType part, int* value) {
  *value = part == MAJOR_VERSION ? CUDNN_MAJOR : part == MINOR_VERSION ? CUDNN_MINOR : CUDNN_PATCHLEVEL;
  return CUDNN_STATUS_SUCCESS;
}

EXPORT void cudnnGetLastErrorString(char* text, size_t room) {
  if (room) *text = '\0';
}

EXPORT cudnnStatus_t cudnnGetStream(cudnnHandle_t, cudaStream_t* stream) {
  *stream = nullptr;
  return CUDNN_STATUS_SUCCESS;
}

// The one refusal that needs no knowledge of the library's kernels: a tensor has elements.
EXPORT cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t, cudnnDataType_t, int dims, const int sizes[],
                                                const int[]) {
  const bool is_empty = std::any_of(sizes, sizes + dims, [](int size) { return size <= 0; });
  return is_empty ? CUDNN_STATUS_BAD_PARAM : CUDNN_STATUS_SUCCESS;
}

// Every graph has one engine, with no notes, no knobs and no workspace.
EXPORT cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const, cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t room, int64_t* count,
                                              void* values) {
  const bool is_note = type == CUDNN_TYPE_NUMERICAL_NOTE || type == CUDNN_TYPE_BEHAVIOR_NOTE;
  const bool is_knob = name == CUDNN_ATTR_ENGINE_KNOB_INFO || name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES;
  if (count) *count = is_note || is_knob || type == CUDNN_TYPE_CHAR ? 0 : 1;
  if (!values || room < 1) return CUDNN_STATUS_SUCCESS;
  if (type == CUDNN_TYPE_INT64) *static_cast<int64_t*>(values) = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
  if (type == CUDNN_TYPE_INT32) *static_cast<int32_t*>(values) = 0;
  return CUDNN_STATUS_SUCCESS;
}

// This size becomes that of an output. A GPU gives 0 unless an activation is fused, which torch never asks for.
EXPORT cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                          cudnnBatchNormOps_t,
                                                                          const cudnnActivationDescriptor_t,
                                                                          const cudnnTensorDescriptor_t,
                                                                          size_t* bytes) {
  *bytes = 0;
  return CUDNN_STATUS_SUCCESS;
}
