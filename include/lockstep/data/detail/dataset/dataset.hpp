// A data set and a loop over it, with the type of the examples erased. All behind them is compiled once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/uploader.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/dataset/round.hpp>
#include <memory>
#include <optional>

namespace lockstep::detail {

template <class T>
class LeakedInChild;
struct DatasetState;

/// A shared handle to a data set. `DistributedDataset` has the contracts.
class Dataset {
 public:
  /// Collective. A replica that `has_streams` only enqueues its work.
  LOCKSTEP_DECL Dataset(const ErasedReplica& replica, bool has_streams, const DataOptions& options,
                        std::unique_ptr<Pipeline> pipeline);

  /// The epoch before which `repeat(epochs)` ends.
  [[nodiscard]] LOCKSTEP_DECL std::uint64_t end_epoch(Count epochs) const;

  [[nodiscard]] LOCKSTEP_DECL DataPosition position() const;
  LOCKSTEP_DECL void restore(const DataPosition& saved);
  LOCKSTEP_DECL void seek(Count global_step);
  [[nodiscard]] LOCKSTEP_DECL std::optional<std::size_t> steps_per_epoch() const;
  [[nodiscard]] LOCKSTEP_DECL std::size_t accumulation_steps() const;
  LOCKSTEP_DECL void pad_with(std::unique_ptr<Padding> padding);

  /// An example is `width` values of `value_bytes` each.
  LOCKSTEP_DECL void prefetch_to_device(
      Count width, std::size_t value_bytes, ExampleBytes bytes_of,
      FunctionRef<std::unique_ptr<Uploader>(std::size_t slots, std::size_t slot_bytes)> make_uploader);

 private:
  friend class BatchLoop;

  /// @throws ConfigError in a forked child, which has none of the threads and may find their lock held.
  [[nodiscard]] LOCKSTEP_DECL DatasetState& state() const;

  std::shared_ptr<LeakedInChild<DatasetState>> shared_;
};

/// One loop over a data set. It fetches a batch when one is asked for, and not in `advance`: `std::views::take`
/// increments once more than it reads, which would consume a batch that the loop never sees.
class BatchLoop {
 public:
  /// Without `end_epoch`, it ends with the epoch of its first batch.
  LOCKSTEP_DECL BatchLoop(const Dataset& dataset, std::optional<std::uint64_t> end_epoch);
  BatchLoop(BatchLoop&&) noexcept = default;
  BatchLoop& operator=(BatchLoop&&) noexcept = default;
  /// Ends the background threads.
  LOCKSTEP_DECL ~BatchLoop();

  /// Whether there is a present batch.
  [[nodiscard]] LOCKSTEP_DECL bool fetch();
  /// The round that holds the present batch. @throws ConfigError past the end.
  [[nodiscard]] LOCKSTEP_DECL Round& round();
  LOCKSTEP_DECL void advance();

 private:
  Dataset dataset_;
  std::optional<std::uint64_t> end_epoch_;
  bool is_repeating_;
  std::optional<bool> has_batch_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/data/impl/dataset.ipp>
#endif
