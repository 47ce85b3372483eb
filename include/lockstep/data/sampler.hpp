// Which examples a replica takes at each step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

namespace lockstep {
namespace detail {

class BatchIndexer;

/// The line on which a sampler is made, which tells it from a replica's others.
struct SourceLine {
  int number;
};

}  // namespace detail

/// What a `Sampler` draws from, and how. The same on all replicas. The two counts take any integer type.
struct SamplerOptions {
  /// Examples in the data set, 0 to 2^63.
  Count size = 0;

  /// Examples in one step over all replicas, 1 to 2^31 - 1. It must be set, and need not divide by the replicas.
  Count global_batch = 0;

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
  friend class detail::BatchIndexer;

  detail::MicroCut cut_{.size = SIZE_MAX};
};

namespace detail {

/// The function from a step to this replica's `Batch`, for one epoch of a `Sampler`.
class BatchIndexer {
 public:
  /// For epoch 0, and counting no steps until `for_epoch`. `context` and `own_model` may be null.
  LOCKSTEP_DECL BatchIndexer(int rank, int replicas, const Context* context, const OwnModel* own_model,
                             const SamplerOptions& options, SourceLine line);

  [[nodiscard]] LOCKSTEP_DECL BatchIndexer for_epoch(Count number) const;

  [[nodiscard]] std::size_t steps() const noexcept {
    return drop_remainder_ ? size_ / global_batch_ : divide_up(size_, global_batch_);
  }

  [[nodiscard]] LOCKSTEP_DECL Batch operator()(std::size_t step) const;

 private:
  struct LastStep;
  struct LedgerEntry;

  std::size_t rank_;
  std::size_t replicas_;
  std::size_t size_;
  std::size_t global_batch_;
  std::optional<std::uint64_t> shuffle_seed_;
  bool drop_remainder_;
  std::optional<MicroCut> cut_;
  std::uint64_t epoch_ = 0;
  std::shared_ptr<StepCounter> counter_;  // null without status lines
  std::shared_ptr<LastStep> last_step_;
  std::shared_ptr<LedgerEntry> ledger_entry_;  // null where nothing is compared
};

}  // namespace detail

/// Splits the indices of a data set among the replicas, so that each example goes to exactly one, once an epoch.
///
/// An epoch's order depends only on the size, the seed and the epoch's number. It is cut into global batches, and a
/// batch of `b` goes to the replicas in rank order, `ceil(b / replicas)` each until it runs out, as under TensorFlow's
/// DATA policy. A sampler makes no collective and never changes; its memory does not grow with the data set.
///
/// If replicas read from it with different options, their next collective fails the job with a `ConfigError` that shows
/// them; a transport of your own is checked only by buckets and saves. One that only some replicas read is no error.
class Sampler {
 public:
  /// Takes the rank and size of `replica`, and keeps no reference to it. Not a collective.
  /// @throws ConfigError if an option is outside its range.
  template <Replica R>
  Sampler(const R& replica, const SamplerOptions& options, detail::SourceLine line = {__builtin_LINE()})
      : indexer_{replica.rank(),
                 replica.size(),
                 detail::context_of(replica),
                 detail::ErasedReplica::own_model_of(replica),
                 options,
                 line} {}

  /// The number of batches in every epoch, the same on all replicas.
  [[nodiscard]] std::size_t steps_per_epoch() const noexcept { return indexer_.steps(); }

  /// This replica's batches in epoch `number`, as a sized random-access view of `Batch` values. A batch is computed
  /// when it is read, so skipping steps costs nothing. The view may outlive the sampler.
  /// @throws ConfigError if `number` is negative.
  [[nodiscard]] auto epoch(Count number) const {
    return std::views::transform(std::views::iota(std::size_t{0}, steps_per_epoch()), indexer_.for_epoch(number));
  }

 private:
  detail::BatchIndexer indexer_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/data/impl/sampler.ipp>
#endif
