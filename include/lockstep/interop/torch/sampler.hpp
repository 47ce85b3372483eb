// lockstep's sampler, as LibTorch's data loader wants one.
#pragma once

#include <torch/data/samplers/base.h>
#include <torch/serialize/archive.h>
#include <torch/types.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/interop/detail/torch/global_batches.hpp>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep {

/// Gives a `torch::data` loader this replica's part of each global batch. Each loop over the loader is the next epoch:
///
///     lockstep::TorchSampler sampler{replica, {.size = *dataset.size(), .global_batch = 256, .shuffle_seed = 7}};
///     auto loader = torch::data::make_data_loader(std::move(dataset), sampler, {});
///     for (std::size_t step = sampler.first_step(); auto& batch : *loader) {
///       (mean_loss(batch) * sampler.weight(step++)).backward();
///     }
///
/// The batches are those of `Sampler`, but a loader cannot take an empty one. A replica that has no example in a step
/// is given example 0, with a weight of zero. Copies share their position, so keep one and give the loader another.
class TorchSampler : public torch::data::samplers::Sampler<> {
 public:
  /// Not a collective, but checked as a `Sampler` is. @throws ConfigError if an option is outside its range, or
  /// `reproducible` is set.
  template <Replica R>
  TorchSampler(const R& replica, const SamplerOptions& options, detail::SourceLine line = {__builtin_LINE()})
      : state_{std::make_shared<State>(State{.sampler = {replica, options, line},
                                             .size = options.size,
                                             .global_batch = options.global_batch,
                                             .replicas = static_cast<std::size_t>(replica.size()),
                                             .rank = static_cast<std::size_t>(replica.rank())})} {
    if (options.reproducible)
      throw ConfigError{"a TorchSampler has no logical shards; leave out the option reproducible"};
  }

  /// The number of batches in every epoch, the same on all replicas.
  [[nodiscard]] std::size_t steps_per_epoch() const noexcept { return state_->sampler.steps_per_epoch(); }

  /// What to multiply this replica's mean loss by at `step` of an epoch, so that the mean over the replicas is the mean
  /// over the global batch. It is 1 where all have equal parts. @throws ConfigError if there is no such step; or
  /// if this loop trains a `TorchSyncBatchNorm` and some step leaves a replica no example, since that layer would count
  /// the stand-in.
  [[nodiscard]] double weight(Count step) const {
    const State& state = *state_;
    if (step >= steps_per_epoch()) throw no_such(step);
    if (const std::size_t last = global_size(steps_per_epoch() - 1);
        last < state.replicas && detail::global_batches_normalised != state.normalised_before) {
      throw ConfigError{detail::text("the epoch's last batch has ", detail::counted(last, "example"), " for ",
                                     state.replicas,
                                     " replicas, so a TorchSyncBatchNorm would count stand-ins for the missing ones; "
                                     "set drop_remainder, or another global_batch")};
    }
    const std::size_t global = global_size(step);
    const std::size_t own = detail::part_of_batch(global, state.replicas, state.rank).count;
    return static_cast<double>(own * state.replicas) / static_cast<double>(global);
  }

  /// Makes the next loop begin at `step` of `epoch`, to resume. @throws ConfigError if that is negative or past the
  /// end.
  void start_at(Count epoch, Count step = 0) {
    if (step > steps_per_epoch()) throw no_such(step);
    state_->next_loop = {.epoch = epoch.checked("the epoch", 0, INT64_MAX), .step = step};
  }

  /// @name Where the next loop begins: at step 0 of the next epoch, unless `start_at` or `load` has said otherwise.
  /// @{
  [[nodiscard]] std::uint64_t next_epoch() const noexcept { return state_->next_loop.epoch; }
  [[nodiscard]] std::size_t first_step() const noexcept { return state_->next_loop.step; }
  /// @}

  /// For the loader, at the start of a loop. @throws ConfigError if `new_size` is given and is another.
  void reset(std::optional<std::size_t> new_size = std::nullopt) override {
    if (new_size.value_or(state_->size) != state_->size) throw ConfigError{"a TorchSampler cannot change its size"};
    state_->normalised_before = detail::global_batches_normalised;
    state_->position = state_->next_loop;
    state_->next_loop = {.epoch = state_->position.epoch + 1, .step = 0};
  }

  /// For the loader. @throws ConfigError unless `batch_size` is 1, the loader's default: with another, its `drop_last`
  /// would end the epoch on only some replicas.
  std::optional<std::vector<std::size_t>> next(std::size_t batch_size) override {
    State& state = *state_;
    if (batch_size != 1) {
      throw ConfigError{detail::text("the loader's batch_size is ", batch_size,
                                     ", but the sampler's global_batch decides; leave batch_size out")};
    }
    if (state.position.step == steps_per_epoch()) return std::nullopt;
    Batch batch = state.sampler.epoch(state.position.epoch)[static_cast<std::ptrdiff_t>(state.position.step++)];
    if (batch.indices.empty()) batch.indices.push_back(0);
    return std::move(batch.indices);
  }

  /// Saves the batch that is handed out next. A loader with workers reads ahead, so there use `start_at`.
  void save(torch::serialize::OutputArchive& archive) const override {
    const State& state = *state_;
    const bool is_in_loop = state.next_loop.step == 0 && state.next_loop.epoch == state.position.epoch + 1 &&
                            state.position.step < steps_per_epoch();
    const Position saved = is_in_loop ? state.position : state.next_loop;
    archive.write("epoch", torch::tensor(static_cast<std::int64_t>(saved.epoch)), true);
    archive.write("step", torch::tensor(static_cast<std::int64_t>(saved.step)), true);
  }

  /// `start_at` what was saved, on any number of replicas.
  void load(torch::serialize::InputArchive& archive) override {
    torch::Tensor epoch;
    torch::Tensor step;
    archive.read("epoch", epoch, true);
    archive.read("step", step, true);
    start_at(epoch.item<std::int64_t>(), step.item<std::int64_t>());
  }

 private:
  struct Position {
    std::uint64_t epoch = 0;
    std::size_t step = 0;
  };

  struct State {
    lockstep::Sampler sampler;
    std::size_t size;
    std::size_t global_batch;
    std::size_t replicas;
    std::size_t rank;
    Position position{};
    Position next_loop{};
    std::uint64_t normalised_before = detail::global_batches_normalised;  ///< At the start of the loop.
  };

  [[nodiscard]] std::size_t global_size(std::size_t step) const {
    return std::min(state_->global_batch, state_->size - (step * state_->global_batch));
  }

  [[nodiscard]] ConfigError no_such(std::size_t step) const {
    return ConfigError{detail::text("there is no step ", static_cast<std::int64_t>(step), " in an epoch of ",
                                    steps_per_epoch(), "; count steps from 0 in each epoch")};
  }

  std::shared_ptr<State> state_;
};

}  // namespace lockstep
