// Where cuDNN keeps a recurrent network's weights. Torch makes each weight a view of that one buffer.
// All matrices come first, layer by layer, and then all biases.
#include <cudnn.h>

#include "core.h"

struct cudnnTensorStruct {
  int rows, columns;
};

// A "layer" here is one direction of one layer. Its matrices are those of the input, those of the state, and
// perhaps a projection.
struct cudnnRNNStruct {
  int64_t gates, input, hidden, output, directions, layers, item_bytes;

  int64_t biases() const { return 2 * gates; }
  int64_t matrices() const { return biases() + (output != hidden); }
  int64_t rows(int64_t matrix) const { return matrix == biases() ? output : hidden; }

  int64_t columns(int64_t layer, int64_t matrix) const {
    if (matrix == biases()) return hidden;
    if (matrix >= gates) return output;
    return layer < directions ? input : output * directions;
  }

  int64_t matrix_offset(int64_t layer, int64_t matrix) const {
    int64_t items = 0;
    for (int64_t earlier = 0; earlier < layer * matrices() + matrix; ++earlier) {
      items += rows(earlier % matrices()) * columns(earlier / matrices(), earlier % matrices());
    }
    return items * item_bytes;
  }

  int64_t bias_offset(int64_t layer, int64_t bias) const {
    return matrix_offset(layers, 0) + (layer * biases() + bias) * hidden * item_bytes;
  }
};

namespace {

template <typename Descriptor>
cudnnStatus_t create(Descriptor** descriptor) {
  *descriptor = new Descriptor{};
  return CUDNN_STATUS_SUCCESS;
}

template <typename Descriptor>
cudnnStatus_t destroy(Descriptor* descriptor) {
  delete descriptor;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

EXPORT cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) { return create(tensor); }
EXPORT cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) { return destroy(tensor); }
EXPORT cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t* rnn) { return create(rnn); }
EXPORT cudnnStatus_t cudnnDestroyRNNDescriptor(cudnnRNNDescriptor_t rnn) { return destroy(rnn); }

EXPORT cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t, cudnnRNNMode_t cell,
                                              cudnnRNNBiasMode_t, cudnnDirectionMode_t direction, cudnnRNNInputMode_t,
                                              cudnnDataType_t type, cudnnDataType_t, cudnnMathType_t, int32_t input,
                                              int32_t hidden, int32_t projection, int32_t layers,
                                              cudnnDropoutDescriptor_t, uint32_t) {
  rnn->gates = cell == CUDNN_LSTM ? 4 : cell == CUDNN_GRU ? 3 : 1;
  rnn->input = input;
  rnn->hidden = hidden;
  rnn->output = projection ? projection : hidden;
  rnn->directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1;
  rnn->layers = layers * rnn->directions;
  rnn->item_bytes = type == CUDNN_DATA_DOUBLE ? 8 : type == CUDNN_DATA_FLOAT ? 4 : 2;
  return CUDNN_STATUS_SUCCESS;
}

EXPORT cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t rnn, size_t* bytes) {
  *bytes = rnn->bias_offset(rnn->layers, 0);
  return CUDNN_STATUS_SUCCESS;
}

EXPORT cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t rnn, int32_t layer, size_t,
                                             const void* weights, int32_t index, cudnnTensorDescriptor_t matrix,
                                             void** matrix_start, cudnnTensorDescriptor_t bias, void** bias_start) {
  char* start = static_cast<char*>(const_cast<void*>(weights));
  if (matrix) *matrix = {static_cast<int>(rnn->rows(index)), static_cast<int>(rnn->columns(layer, index))};
  if (matrix_start) *matrix_start = start + rnn->matrix_offset(layer, index);
  if (bias) *bias = {static_cast<int>(rnn->hidden), 1};
  if (bias_start) *bias_start = start + rnn->bias_offset(layer, index);
  return CUDNN_STATUS_SUCCESS;
}

// Torch asks this only about the descriptors filled in above.
EXPORT cudnnStatus_t cudnnGetTensorNdDescriptor(const cudnnTensorDescriptor_t tensor, int, cudnnDataType_t*, int* dims,
                                                int sizes[], int[]) {
  *dims = 3;
  sizes[0] = 1;
  sizes[1] = tensor->rows;
  sizes[2] = tensor->columns;
  return CUDNN_STATUS_SUCCESS;
}
