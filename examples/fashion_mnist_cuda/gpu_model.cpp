#include "gpu_model.hpp"

#include <algorithm>
#include <numeric>

#include "dropout.hpp"
#include "kernels.hpp"

namespace fashion_mnist::gpu {
namespace {

Matrix matrix_of(const Layer& layer, float* all) { return {all + layer.offset, layer.outputs, layer.inputs}; }
Matrix biases_of(const Layer& layer, float* all) { return {all + layer.bias_offset(), layer.outputs, 1}; }

/// Returns the sum of `totals`, and starts them again from zero.
template <class T>
T take_sum(lockstep::Cuda& device, const Array<T>& totals, cudaStream_t stream) {
  const std::vector<T> values = download(device, totals.span(), stream);
  clear(totals.span(), stream);
  return std::accumulate(values.begin(), values.end(), T{0});
}

template <class Function>
void for_each_chunk(Samples examples, std::size_t chunk_size, Function function) {
  for (std::size_t first = 0; first < examples.size(); first += chunk_size) {
    function(examples.subspan(first, std::min(chunk_size, examples.size() - first)));
  }
}

}  // namespace

Model::Model(lockstep::Cuda& device, const std::vector<float>& weights, cudaStream_t stream)
    : device_{&device},
      stream_{stream},
      blas_{stream},
      weights_{kWeightCount, stream},
      ones_{kChunkSize, stream},
      losses_{kChunkSize, stream},
      hits_{kChunkSize, stream} {
  activations_.front() = {kPixels * kChunkSize, stream};
  for (std::size_t index = 0; index < kLayers.size(); ++index) {
    activations_[index + 1] = {kLayers[index].outputs * kChunkSize, stream};
    deltas_[index] = {kLayers[index].outputs * kChunkSize, stream};
  }
  device.copy(weights, weights_.span(), stream);
  device.copy(std::vector<float>(kChunkSize, 1.0F), ones_.span(), stream);
}

void Model::backward(Samples examples, float scale, lockstep::DeviceSpan<float> gradients) {
  clear(gradients, stream_);
  accumulate(examples, scale, gradients);
}

void Model::accumulate(Samples examples, float scale, lockstep::DeviceSpan<float> gradients,
                       lockstep::Philox* dropout) {
  static_assert(kDropoutChunkSize <= kChunkSize);
  for_each_chunk(examples, dropout != nullptr ? kDropoutChunkSize : kChunkSize, [&](Samples chunk) {
    forward(chunk, dropout);
    differentiate_loss(chunk.data(), chunk.size(), activations_.back().data(), scale, deltas_.back().data(),
                       losses_.data(), stream_);
    add_gradients(chunk.size(), dropout != nullptr ? kKeptGain : 1, gradients.data());
  });
}

double Model::take_loss() { return take_sum(*device_, losses_, stream_); }

std::size_t Model::count_correct(Samples examples) {
  for_each_chunk(examples, kChunkSize, [&](Samples chunk) {
    forward(chunk);
    count_hits(chunk.data(), chunk.size(), activations_.back().data(), hits_.data(), stream_);
  });
  return take_sum(*device_, hits_, stream_);
}

void Model::forward(Samples chunk, lockstep::Philox* dropout) {
  gather_images(chunk.data(), chunk.size(), activations_.front().data(), stream_);
  for (std::size_t index = 0; index < kLayers.size(); ++index) {
    const Layer& layer = kLayers[index];
    const Matrix inputs{activations_[index].data(), layer.inputs, chunk.size()};
    const Matrix outputs{activations_[index + 1].data(), layer.outputs, chunk.size()};
    const bool is_hidden = index + 1 < kLayers.size();
    blas_.multiply(plain(matrix_of(layer, weights_.data())), plain(inputs), outputs);
    add_biases(biases_of(layer, weights_.data()).data, layer.outputs, chunk.size(), is_hidden, outputs.data, stream_);
    if (is_hidden && dropout != nullptr) {
      drop_units(*dropout, layer.outputs * chunk.size(), outputs.data, stream_);
      dropout->discard(layer.outputs * chunk.size());
    }
  }
}

void Model::add_gradients(std::size_t chunk_size, float hidden_gain, float* gradients) {
  const Matrix ones{ones_.data(), chunk_size, 1};
  for (std::size_t index = kLayers.size(); index-- > 0;) {
    const Layer& layer = kLayers[index];
    const Matrix inputs{activations_[index].data(), layer.inputs, chunk_size};
    const Matrix deltas{deltas_[index].data(), layer.outputs, chunk_size};
    blas_.multiply_add(plain(deltas), transposed(inputs), matrix_of(layer, gradients));
    blas_.multiply_add(plain(deltas), plain(ones), biases_of(layer, gradients));
    if (index == 0) break;

    const Matrix earlier{deltas_[index - 1].data(), layer.inputs, chunk_size};
    blas_.multiply(transposed(matrix_of(layer, weights_.data())), plain(deltas), earlier);
    mask_deltas(inputs.data, layer.inputs * chunk_size, hidden_gain, earlier.data, stream_);
  }
}

}  // namespace fashion_mnist::gpu
