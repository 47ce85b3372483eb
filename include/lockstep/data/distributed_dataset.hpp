// What `distribute` returns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/dataset/batch_loop.hpp>
#include <lockstep/data/dataset/sources.hpp>
#include <optional>
#include <string_view>
#include <utility>

namespace lockstep {
namespace detail {

/// The values in an example, or 0 if its type does not say.
template <class T>
inline constexpr std::size_t kFixedWidth = Contiguous<T> ? 0 : 1;
template <class T, std::size_t Size>
inline constexpr std::size_t kFixedWidth<std::array<T, Size>> = Size;

struct DatasetAccess;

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
/// Background threads run only during a loop. Its end waits for the read or map that they are in, and what they have
/// prepared is kept for the next. One thread at a time uses a data set, and its replica must outlive that use.
template <class T>
class DistributedDataset {
 public:
  /// @name It can be moved but not copied.
  /// @{
  DistributedDataset(DistributedDataset&&) noexcept = default;
  DistributedDataset& operator=(DistributedDataset&&) noexcept = default;
  ~DistributedDataset() = default;
  /// @}

  /// @name The rest of the present epoch. If a whole epoch is empty, the chief warns, once.
  /// @{
  [[nodiscard]] detail::BatchIterator<T> begin() { return {shared_, std::nullopt}; }
  [[nodiscard]] static std::default_sentinel_t end() noexcept { return {}; }
  /// @}

  /// A view of the batches from the position on, until `epochs` have ended since the very start; by default for ever.
  /// Over several epochs, an empty one throws `DataError`.
  /// @throws ConfigError if `epochs` is given, and takes a second pass over a source that has only one.
  [[nodiscard]] detail::RepeatedBatches<T> repeat(detail::Count epochs = INT64_MAX) {
    const std::uint64_t end = epochs.checked("the number of epochs", 0, INT64_MAX);
    if (state().plan.source.is_single_pass && end != INT64_MAX && end > position().epoch + 1)
      detail::refuse_second_pass();
    return {shared_, end};
  }

  /// Counts the batches that loops were handed, the present one included, and none that are only prefetched.
  [[nodiscard]] DataPosition position() const { return state().cursor.position(); }

  /// Goes to a saved position. All replicas give the same one. An indexed source gets there at once; the others are
  /// read up to it at the next batch, without the map, and must give what they gave before.
  ///
  /// Within an epoch, the replicas and `global_batch` may have changed if all replicas split one stream: under
  /// `Sharding::data`, or in one worker. Between epochs, anything may have.
  /// @throws ConfigError, on all replicas, if going on could repeat or lose an example.
  void restore(const DataPosition& saved) { state().cursor.restore(saved); }

  /// Collective: makes the next batch the one with this `global_step`. That is free where `steps_per_epoch()` is
  /// known. Otherwise the steps before it are read, without the map.
  void seek(detail::Count global_step) { state().cursor.seek(global_step.checked("the step", 0, INT64_MAX)); }

  /// Known for an indexed source, unless several workers have `Sharding::off`.
  [[nodiscard]] std::optional<std::size_t> steps_per_epoch() const { return state().plan.steps_per_epoch(); }

  /// The micro-batches in every batch: as many as the largest part of a global batch needs, or this replica's
  /// logical shards.
  [[nodiscard]] std::size_t accumulation_steps() const { return state().plan.micro_count(); }

  /// Fills every batch, empty ones too, with copies of `filler`, so that all its micro-batches have the full size.
  /// Padding counts in neither `valid` nor `global_size`. @throws ConfigError after the first batch.
  void pad_with(T filler) { before_first_batch("pad_with").maker.pad_with(std::move(filler)); }

  /// Collective, for a replica on `Cuda`: from now on each batch has its examples `on_device` too, copied ahead of the
  /// loop through pinned memory. `prefetch` becomes at least 2, and `prefetch + 2` batches of both kinds of memory are
  /// allocated now. What is put on `stream` while a batch is the present one may read it.
  ///
  /// An example is a trivially copyable value or a contiguous range of `width` such values; `width` is needed unless
  /// that is a `std::array`. Another length is a `DataError` in the loop.
  /// @throws ConfigError after the first batch, or if `width` is missing or a batch would pass 2^40 bytes.
  template <Replica R>
  void prefetch_to_device(R& replica, detail::StreamOf<R> stream = {}, detail::Count width = detail::kFixedWidth<T>) {
    using Value = detail::Flat<T>;
    static_assert(detail::HasStreams<R>, "lockstep: prefetch_to_device is for a replica on lockstep::Cuda");
    static_assert(detail::Sendable<Value> && !std::ranges::view<Value>,
                  "lockstep: examples are copied to the device as bytes; map each to a trivially copyable struct, or "
                  "to a contiguous range of numbers");
    auto& own = before_first_batch("prefetch_to_device");
    const std::size_t row = own.plan.padded_size() * sizeof(Value);
    const std::size_t values = width.checked("the width of an example for prefetch_to_device", 1, kMostBytes / row);
    own.cursor.prefetcher().deepen(2);
    const std::size_t slots = own.cursor.prefetcher().depth() + 2;
    own.maker.upload_with(detail::DeviceAccess::make_uploader(replica.device(), slots, row * values, stream), slots,
                          values);
  }

 private:
  friend struct detail::DatasetAccess;

  static constexpr std::size_t kMostBytes = std::size_t{1} << 40U;

  explicit DistributedDataset(detail::SharedDataset<T> shared) : shared_{std::move(shared)} {}

  [[nodiscard]] detail::DatasetState<T>& state() const { return detail::state_of(shared_); }

  [[nodiscard]] detail::DatasetState<T>& before_first_batch(std::string_view call) {
    if (state().has_looped) throw ConfigError{detail::text(call, " must come before a data set's first batch")};
    return state();
  }

  detail::SharedDataset<T> shared_;
};

namespace detail {

struct DatasetAccess {
  template <class T>
  [[nodiscard]] static DistributedDataset<T> make(SharedDataset<T> shared) {
    return DistributedDataset<T>{std::move(shared)};
  }
};

}  // namespace detail
}  // namespace lockstep
