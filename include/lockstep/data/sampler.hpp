// Which examples a replica takes at each step.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/health_access.hpp>
#include <lockstep/core/step_counter.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/data/dataset/plan.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <lockstep/data/permutation.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

namespace lockstep {

/// What a `Sampler` draws from, and how. The same on all replicas. The two counts take any integer type.
struct SamplerOptions {
  /// Examples in the data set, 0 to 2^63.
  detail::Count size = 0;

  /// Examples in one step over all replicas, 1 to 2^31 - 1. It must be set, and need not divide by the replicas.
  detail::Count global_batch = 0;

  /// With a seed, each epoch has its own shuffled order. Without one, examples come in order.
  std::optional<std::uint64_t> shuffle_seed{};

  /// Whether to leave out an epoch's last batch when it is shorter than `global_batch`.
  bool drop_remainder = false;

  /// With a value, a replica takes its logical shards of each batch, which are then its `micro_batches()`.
  std::optional<LogicalShards> reproducible{};
};

/// One replica's part of one step.
class Batch {
 public:
  /// The examples that this replica takes. It may be empty, and the replica must still join the step's collectives.
  std::vector<std::size_t> indices;

  /// Examples in this step over all replicas, never 0. Divide a summed loss by it to get the mean.
  std::size_t global_size = 0;

  /// The step's number within its epoch, from 0.
  std::size_t step = 0;

  /// A range of `MicroBatch` values whose examples are indices: this replica's logical shards, or without the option
  /// `reproducible` one that is all of `indices`.
  [[nodiscard]] auto micro_batches() const& {
    return std::views::transform(std::views::iota(std::size_t{0}, cut_.numbers.count), [this](std::size_t number) {
      const Shard part = cut_.part(number, indices.size());
      const auto own = std::span{indices}.subspan(part.offset, part.count);
      return MicroBatch<std::size_t>{.examples = own,
                                     .valid = own.size(),
                                     .indices = own,
                                     .is_last = number + 1 == cut_.numbers.count,
                                     .shard = cut_.numbers.offset + number};
    });
  }
  void micro_batches() const&& = delete;

 private:
  friend class Sampler;

  detail::MicroCut cut_{.size = SIZE_MAX};
};

/// Deals the indices of a data set to the replicas, so that each example goes to exactly one replica once an epoch.
///
/// An epoch's order depends only on the size, the seed and the epoch's number. It is cut into global batches, and a
/// batch of `b` goes to the replicas in rank order, `ceil(b / replicas)` each until it runs out, as under TensorFlow's
/// DATA policy. A sampler never communicates and never changes; its memory does not grow with the data set.
class Sampler {
 public:
  /// Takes the rank and size of `replica`, and keeps no reference to it. Not a collective.
  /// @throws ConfigError if an option is outside its range.
  template <Replica R>
  Sampler(const R& replica, const SamplerOptions& options)
      : rank_{static_cast<std::size_t>(replica.rank())},
        replicas_{static_cast<std::size_t>(replica.size())},
        size_{options.size.checked("the Sampler option size", 0, kMaxSize)},
        global_batch_{options.global_batch.checked("the Sampler option global_batch", 1, INT32_MAX)},
        shuffle_seed_{options.shuffle_seed},
        drop_remainder_{options.drop_remainder} {
    if (options.reproducible) {
      cut_ = detail::logical_cut(detail::checked_count(*options.reproducible), global_batch_, replicas_, rank_);
    }
    if (const detail::Health* const health = detail::HealthAccess::of(replica)) {
      counter_ = health->steps(static_cast<std::size_t>(replica.local_rank()));
    }
  }

  /// The number of batches in every epoch, the same on all replicas.
  [[nodiscard]] std::size_t steps_per_epoch() const noexcept {
    return drop_remainder_ ? size_ / global_batch_ : detail::divide_up(size_, global_batch_);
  }

  /// This replica's batches in epoch `number`, as a sized random-access view of `Batch` values. A batch is computed
  /// when it is read, so skipping steps costs nothing. The view may outlive the sampler.
  /// @throws ConfigError if `number` is negative.
  [[nodiscard]] auto epoch(detail::Count number) const {
    const std::uint64_t checked = number.checked("the epoch", 0, INT64_MAX);
    // A loop may read its batch several times, and that is one step in the status lines.
    const auto last_read = counter_ ? std::make_shared<std::atomic<std::size_t>>(SIZE_MAX) : nullptr;
    return std::views::transform(std::views::iota(std::size_t{0}, steps_per_epoch()),
                                 [copy = *this, checked, last_read](std::size_t step) {
                                   Batch batch = copy.batch(checked, step);
                                   if (last_read && last_read->exchange(step) != step) {
                                     copy.counter_->count((checked * copy.steps_per_epoch()) + step, batch.global_size);
                                   }
                                   return batch;
                                 });
  }

 private:
  static constexpr std::size_t kMaxSize = std::size_t{1} << 63U;

  [[nodiscard]] Batch batch(std::uint64_t epoch_number, std::size_t step) const {
    const std::size_t start = step * global_batch_;
    const std::size_t global_size = std::min(global_batch_, size_ - start);
    const Shard part = cut_ ? cut_->part_of_batch(global_size) : detail::part_of_batch(global_size, replicas_, rank_);
    const detail::Permutation order{size_, shuffle_seed_.value_or(0), epoch_number};

    Batch result;
    result.global_size = global_size;
    result.step = step;
    if (cut_) result.cut_ = *cut_;
    result.indices.resize(part.count);
    for (std::size_t position = start + part.offset; std::size_t& index : result.indices) {
      index = shuffle_seed_ ? order[position] : position;
      ++position;
    }
    return result;
  }

  std::size_t rank_;
  std::size_t replicas_;
  std::size_t size_;
  std::size_t global_batch_;
  std::optional<std::uint64_t> shuffle_seed_;
  bool drop_remainder_;
  std::optional<detail::MicroCut> cut_;
  std::shared_ptr<detail::StepCounter> counter_;  // null without status lines
};

}  // namespace lockstep
