// All of a step that is no matrix product. Each function enqueues one kernel on `stream` and returns at once.
// Pointers are to GPU memory. Matrices have a column for each of `count` examples, and `count` is not 0.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <lockstep/train/philox.hpp>

#include "sample.hpp"

namespace fashion_mnist::gpu {

/// Writes the normalised pixels.
void gather_images(const Sample* samples, std::size_t count, float* inputs, cudaStream_t stream);

/// Adds `biases` to each column, and with `rectify` applies the ReLU.
void add_biases(const float* biases, std::size_t rows, std::size_t count, bool rectify, float* outputs,
                cudaStream_t stream);

/// Dropout on `size` units, by the next `size` numbers of `random`.
void drop_units(lockstep::Philox random, std::size_t size, float* units, cudaStream_t stream);

/// Adds each example's loss to its own element of `losses`, and writes the gradient of `scale` times that loss.
void differentiate_loss(const Sample* samples, std::size_t count, const float* logits, float scale, float* deltas,
                        double* losses, cudaStream_t stream);

/// Back through the ReLU and dropout: of `size` deltas, zeroes those whose activation is zero, and scales the rest.
void mask_deltas(const float* activations, std::size_t size, float gain, float* deltas, cudaStream_t stream);

/// Adds one to an example's own element of `hits` if it is labelled correctly.
void count_hits(const Sample* samples, std::size_t count, const float* logits, std::size_t* hits, cudaStream_t stream);

/// `Sgd::update` on `size` weights.
void update_weights(const float* gradients, std::size_t size, float* velocity, float* weights, cudaStream_t stream);

}  // namespace fashion_mnist::gpu
