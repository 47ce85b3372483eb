// What a distributed data set hands to the loop.
#pragma once

#include <cstddef>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <ranges>
#include <span>
#include <vector>

namespace lockstep {
namespace detail {

template <class T>
struct FlatChoice {
  using type = T;
};

template <Contiguous T>
struct FlatChoice<T> {
  using type = std::ranges::range_value_t<T>;
};

/// What examples of type `T` are made of on a device.
template <class T>
using Flat = typename FlatChoice<T>::type;

template <class T>
class RoundOf;

}  // namespace detail

/// A part of a `DataBatch`, for one forward and backward pass. It views the batch.
template <class T>
struct MicroBatch {
  std::span<const T> examples{};                  ///< `micro_batch` at most, or with padding exactly that.
  std::size_t valid = 0;                          ///< How many of them, from the first, are not padding. It may be 0.
  std::span<const std::size_t> indices{};         ///< As in `DataBatch`.
  DeviceSpan<const detail::Flat<T>> on_device{};  ///< As in `DataBatch`.
  bool is_last = false;                           ///< Whether the step's gradients are complete after this one.
  std::size_t shard = 0;  ///< With the option `reproducible`, its logical shard; otherwise its number in the batch.
};

/// One replica's part of one step. The loop may change it or move from it. It lasts until the next is asked for.
template <class T>
class DataBatch {
 public:
  /// This replica's examples, and then any padding. It may be empty, and the replica must still join the step's
  /// collectives.
  std::vector<T> examples;

  /// How many of `examples`, from the first, are not padding.
  std::size_t valid = 0;

  /// For each valid example, a number that sorts it into the data set's order, for `gather_in_order`. For an indexed
  /// source or a stream, that is its index before any shuffle.
  std::vector<std::size_t> indices;

  /// After `prefetch_to_device`: `examples` in device memory, end to end. Otherwise empty.
  DeviceSpan<const detail::Flat<T>> on_device;

  /// Valid examples in this step over all replicas, never 0. Divide a summed loss by it to get the mean.
  std::size_t global_size = 0;

  std::size_t epoch = 0;        ///< From 0.
  std::size_t step = 0;         ///< Within the epoch, from 0.
  std::size_t global_step = 0;  ///< Over all epochs, from 0.

  /// For `ReproducibleSum::assign`, where the option `balance` moves logical shards: each replica's first shard in this
  /// step, and at last their number. Otherwise empty.
  std::vector<std::size_t> shard_bounds;

  /// A range of `accumulation_steps()` `MicroBatch` values: as many in every step unless the option `balance` is set,
  /// and on every replica unless they are logical shards.
  [[nodiscard]] auto micro_batches() const& {
    return std::views::transform(std::views::iota(std::size_t{0}, cut_.numbers.count),
                                 [this](std::size_t number) { return micro_batch(number); });
  }
  void micro_batches() const&& = delete;

 private:
  friend class detail::RoundOf<T>;

  [[nodiscard]] MicroBatch<T> micro_batch(std::size_t number) const {
    const Shard all = cut_.part(number, examples.size());
    const Shard indexed = cut_.part(number, indices.size());
    return {.examples = std::span{examples}.subspan(all.offset, all.count),
            .valid = cut_.part(number, valid).count,
            .indices = std::span{indices}.subspan(indexed.offset, indexed.count),
            .on_device = on_device.subspan(all.offset * device_width_, all.count * device_width_),
            .is_last = number + 1 == cut_.numbers.count,
            .shard = cut_.numbers.offset + number};
  }

  detail::MicroCut cut_{.numbers = {}};
  std::size_t device_width_ = 0;
};

}  // namespace lockstep
