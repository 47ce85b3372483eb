// The narrow waist: one type-erased description that every collective is reduced to.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <lockstep/core/element.hpp>
#include <lockstep/core/wire.hpp>
#include <span>

namespace lockstep {

/// One replica's part of a buffer, in elements.
struct Shard {
  std::size_t offset = 0;  ///< Where the part starts.
  std::size_t count = 0;   ///< How long it is; may be zero.

  friend bool operator==(const Shard&, const Shard&) = default;
};

/// As the peer of a `send` or a `receive`, it leaves that out: for the two ends of a pipeline. It is not -1, so a
/// rank that is off by one is still an error.
inline constexpr int nobody = std::numeric_limits<int>::min();

/// The kinds of collective. All work in place on one buffer of the same length on every replica.
enum class Collective : std::uint8_t { barrier, all_reduce, reduce, reduce_scatter, broadcast, all_gather };

namespace detail {

class CustomSchedule;

/// Why the library makes a call, so that error messages can speak of what the user wrote.
enum class Purpose : std::uint8_t {
  as_named,
  gather_sizes,
  allocate,
  end_of_run,
  device_set_up,
  on_device,  ///< The device moves the data. An endpoint only compares the call with the other replicas'.
  device_group,
  native_call,
  device_norm,
  device_verdict,
  device_send,
  device_receive,
  device_messages,
  capture,
  replay,
  distribute,
  next_batch,
  bf16_wire,
  int8_wire,
  int4_wire,
  local_steps,
  make_state,
  check_drift,
  open_checkpoints,
  save,
  wait_for_save,
  restore,
  load_tensors,
  reproducible_sum,
  make_buckets,
  bucket,  ///< Its `label` is the number of its `GradientBuckets`, and so is that of a bucket with a wire.
  make_sharded_model,
  sharded_model,  ///< Its `label` is the number of a unit.
  sparse_rows,
  wrap_module,
  end_of_backward,
  sync_batch_norm,
  commit,
  resume,
  profile,
  preemption,
  require_same,
  compare_samplers,
  split,
  all_to_all  ///< Its `root` has 1 for uneven parts, and 2 for GPU memory.
};

/// That of a reduction that is sent as `wire`.
[[nodiscard]] constexpr Purpose purpose_of(Wire wire) noexcept {
  if (feeds_back(wire)) return wire == Wire::int8 ? Purpose::int8_wire : Purpose::int4_wire;
  return wire == Wire::bf16 ? Purpose::bf16_wire : Purpose::as_named;
}

/// Part `index` of `count` elements cut into `parts`, the longer parts first.
[[nodiscard]] constexpr Shard even_shard(std::size_t count, std::size_t parts, std::size_t index) noexcept {
  const std::size_t least = count / parts;
  const std::size_t longer = count % parts;
  return {.offset = (index * least) + std::min(index, longer), .count = least + (index < longer ? 1 : 0)};
}

}  // namespace detail

/// A collective call with its types erased. Only models of `Replica` and `Device` meet it; `ReplicaInterface` has
/// checked its fields and documents what each kind must do.
struct Request {
  Collective kind = Collective::barrier;  ///< What to do.
  ElementType type = ElementType::uint8;  ///< What `data` holds.
  Op op = Op::sum;                        ///< For the three reductions.
  int root = 0;                           ///< For `reduce` and `broadcast`.
  void* data = nullptr;                   ///< The buffer; may be null when `count` is zero.
  std::size_t count = 0;                  ///< Its length in elements.
  /// For `all_gather` with uneven parts: replica `r` holds `[bounds[r], bounds[r + 1])`. Other kinds may ignore it.
  std::span<const std::size_t> bounds{};
  /// For lockstep's own messages. Pass it on, or ignore it.
  detail::Purpose purpose = detail::Purpose::as_named;
  /// Tells lockstep's own calls of one purpose and size apart. Pass it on in all calls, or ignore it in all.
  std::uint32_t label = 0;
  /// For lockstep's own compression. Pass it on, or ignore it.
  detail::Coding coding{};
  /// For lockstep's own reproducible sum. Pass it on in all calls, or ignore it in all.
  detail::CustomSchedule* script = nullptr;

  /// The part that `rank` of `size` replicas gives to an `all_gather`, or gets from a `reduce_scatter`.
  [[nodiscard]] constexpr Shard shard(int rank, int size) const noexcept {
    const auto index = static_cast<std::size_t>(rank);
    if (bounds.empty()) return detail::even_shard(count, static_cast<std::size_t>(size), index);
    return {.offset = bounds[index], .count = bounds[index + 1] - bounds[index]};
  }
};

}  // namespace lockstep
