// What `distribute` returns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/dataset/batch_iterator.hpp>
#include <lockstep/data/detail/dataset/dataset.hpp>
#include <lockstep/data/detail/dataset/pipeline.hpp>
#include <memory>
#include <optional>
#include <utility>

namespace lockstep {
namespace detail {

/// The values in an example, or 0 if its type does not say.
template <class T>
inline constexpr std::size_t kFixedWidth = Contiguous<T> ? 0 : 1;
template <class T, std::size_t Size>
inline constexpr std::size_t kFixedWidth<std::array<T, Size>> = Size;

}  // namespace detail

/// One replica's view of a data set: a position in an endless row of epochs, which loops move forward. It is an input
/// range of `DataBatch<T>&`, whose loop runs from the position to the end of that epoch. So each loop gives the next
/// epoch, and one that follows a `break` goes on where that stopped, with the next epoch if nothing is left. Only after
/// `restore` can a loop find its epoch used up and be empty, so that counting on from `saved.epoch` comes out right.
///
/// Asking for a batch is a collective, on the loop's thread: all replicas take the same number of steps, and must
/// `break` at the same one. A `DataError` or `ConfigError` from any replica's source or map is thrown on all, in place
/// of the batch that it belongs to. Any other exception is thrown on its own replica. Either way the position stays.
///
/// Any source but a contiguous range or a `std::views::iota` is read on another thread. If that, or a prefetching map,
/// stands still for the progress limit, the job fails with a `Timeout` that names the place. The thread is then left
/// behind and the source never destroyed, so end the process: a function that wakes may find its references dangling.
///
/// Background threads work only during a loop. Its end waits for the read or map that they are in, and what they have
/// prepared is kept for the next. One thread at a time uses a data set, and its replica must outlive that use.
template <class T>
class DistributedDataset {
 public:
  /// For `distribute`.
  explicit DistributedDataset(detail::Dataset dataset) : dataset_{std::move(dataset)} {}

  /// @name It can be moved but not copied.
  /// @{
  DistributedDataset(DistributedDataset&&) noexcept = default;
  DistributedDataset& operator=(DistributedDataset&&) noexcept = default;
  ~DistributedDataset() = default;
  /// @}

  /// @name The rest of the present epoch. If a whole epoch is empty, the chief warns, once.
  /// @{
  [[nodiscard]] detail::BatchIterator<T> begin() { return {dataset_, std::nullopt}; }
  [[nodiscard]] static std::default_sentinel_t end() noexcept { return {}; }
  /// @}

  /// A view of the batches from the position on, until `epochs` have ended since the very start; by default for ever.
  /// Over several epochs, an empty one throws `DataError`.
  /// @throws ConfigError if `epochs` is given, and takes a second pass over a source that has only one.
  [[nodiscard]] detail::RepeatedBatches<T> repeat(Count epochs = INT64_MAX) {
    return {dataset_, dataset_.end_epoch(epochs)};
  }

  /// Counts the batches that loops were handed, the present one included, and none that are only prefetched.
  [[nodiscard]] DataPosition position() const { return dataset_.position(); }

  /// Goes to a saved position. All replicas give the same one. An indexed source gets there at once; the others are
  /// read up to it at the next batch, without the map. If they give other examples than before, that is a `DataError`.
  /// Examples that are neither numbers nor contiguous ranges of numbers are only counted.
  ///
  /// Within an epoch, the replicas and `global_batch` may have changed if all replicas split one stream: under
  /// `Sharding::data`, or in one worker. Under `Sharding::file` the replicas may have, if the job was elastic or its
  /// workers had as many each. Between epochs, anything may have.
  /// @throws ConfigError, on all replicas, if going on could repeat or lose an example.
  void restore(const DataPosition& saved) { dataset_.restore(saved); }

  /// Collective: makes the next batch the one with this `global_step`. That is free where `steps_per_epoch()` is
  /// known. Otherwise the steps before it are read, without the map.
  void seek(Count global_step) { dataset_.seek(global_step); }

  /// Known for an indexed source, unless several workers have `Sharding::off`.
  [[nodiscard]] std::optional<std::size_t> steps_per_epoch() const { return dataset_.steps_per_epoch(); }

  /// The micro-batches in every batch: as many as the largest part of a global batch needs, or this replica's
  /// logical shards. With the option `balance` it changes, and is that of the latest batch.
  [[nodiscard]] std::size_t accumulation_steps() const { return dataset_.accumulation_steps(); }

  /// Fills every batch, empty ones too, with copies of `filler`, so that all its micro-batches have the full size.
  /// Padding counts in neither `valid` nor `global_size`.
  /// @throws ConfigError after the first batch, or with the option `balance` but not `reproducible`.
  void pad_with(T filler) { dataset_.pad_with(std::make_unique<detail::PaddingOf<T>>(std::move(filler))); }

  /// Collective, for a replica on `Cuda`: from now on each batch has its examples `on_device` too, copied ahead of the
  /// loop through pinned memory. `prefetch` becomes at least 2, and `prefetch + 2` batches of both kinds of memory are
  /// allocated now. What is put on `stream` while a batch is the present one may read it.
  ///
  /// An example is a trivially copyable value or a contiguous range of `width` such values; `width` is needed unless
  /// that is a `std::array`. Another length is a `DataError` in the loop.
  /// @throws ConfigError after the first batch, or if `width` is missing or a batch would pass 2^40 bytes.
  template <Replica R>
  void prefetch_to_device(R& replica, StreamOf<R> stream = {}, Count width = detail::kFixedWidth<T>) {
    using Value = detail::Flat<T>;
    static_assert(detail::HasStreams<R>, "lockstep: prefetch_to_device is for a replica on lockstep::Cuda");
    static_assert(detail::Sendable<Value> && !std::ranges::view<Value>,
                  "lockstep: examples are copied to the device as bytes; map each to a trivially copyable struct, or "
                  "to a contiguous range of numbers");
    dataset_.prefetch_to_device(
        width, sizeof(Value), &detail::RoundOf<T>::bytes_of,
        [&](std::size_t slots, std::size_t bytes) { return replica.device().make_uploader(slots, bytes, stream); });
  }

 private:
  detail::Dataset dataset_;
};

}  // namespace lockstep
