// A worker's loop under --distribute ps, on any device.
#pragma once

#include <chrono>
#include <cstddef>
#include <lockstep/roles/server_handle.hpp>
#include <lockstep/train/preemption.hpp>
#include <optional>
#include <vector>

#include "dataset.hpp"
#include "options.hpp"
#include "report.hpp"

namespace fashion_mnist {

/// Calls `step(examples, scale)` for each batch that this worker is dealt. Returns the speed and the steps, but no
/// score and no hash.
template <class Device, class Step>
[[nodiscard]] Result take_dealt_batches(lockstep::ServerHandle<Device>& servers, const Examples& training_set,
                                        const Options& options, const Step& step) {
  const std::size_t size = training_set.size();
  if (size == 0) throw lockstep::DataError{"the training set is empty"};
  std::vector<Example> examples;

  std::optional<lockstep::DataPosition> first;
  auto began = std::chrono::steady_clock::now();
  // The chief deals a batch to whoever asks, so a fast worker gets more.
  for (const lockstep::Batch& batch : servers.batches(
           {.size = size, .global_batch = options.global_batch, .shuffle_seed = options.seed}, options.epochs)) {
    if (!first) {
      first = servers.position();
      began = std::chrono::steady_clock::now();
    }
    examples.clear();
    for (const std::size_t index : batch.indices) examples.push_back(training_set[index]);
    step(examples, 1.0F / static_cast<float>(batch.global_size));
    if (!options.checkpoint.empty() && lockstep::Preemption::requested()) servers.stop();
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;

  const lockstep::DataPosition end = servers.position();
  if (end.epoch < static_cast<std::size_t>(options.epochs)) return {.steps = end.global_step, .was_preempted = true};
  const auto seen = [size](const lockstep::DataPosition& at) { return (at.epoch * size) + at.examples; };
  return {.examples_per_second = static_cast<double>(seen(end) - seen(first.value_or(end))) / seconds.count(),
          .first_step = servers.first_step(),
          .steps = end.global_step};
}

/// @throws lockstep::DataError if there is no example.
[[nodiscard]] inline std::vector<Example> all_of(const Examples& test_set) {
  if (test_set.size() == 0) throw lockstep::DataError{"the test set is empty"};
  std::vector<Example> all;
  all.reserve(test_set.size());
  for (std::size_t index = 0; index < test_set.size(); ++index) all.push_back(test_set[index]);
  return all;
}

}  // namespace fashion_mnist
