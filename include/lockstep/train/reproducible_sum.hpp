// A sum over logical shards whose bits do not depend on the replicas.
#pragma once

#include <concepts>
#include <cstddef>
#include <lockstep/core/concepts.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/best_kernels.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <lockstep/train/detail/erased_sum.hpp>
#include <lockstep/train/detail/gradient_views.hpp>
#include <span>

namespace lockstep {

/// Sums a buffer of each logical shard, element by element, in one fixed binary tree over the shards' numbers:
///
///     lockstep::ReproducibleSum<float> gradients{replica, weights.size(), shards};
///     for (const auto& micro : batch.micro_batches()) backward(micro.examples, gradients.term(micro.shard));
///     update(weights, gradients.all_reduce());
///
/// The bits of the result depend on the terms and their number, and on nothing else: not the replicas, hosts,
/// transport, algorithm, device or compiler flags, nor on earlier sums. For a scalar such as the loss, make one of
/// count 1.
///
/// `D` is where the buffers are: `Cpu`, the default, means host memory even on a GPU's replica, as suits a loss, while
/// `make_reproducible_sum` takes the replica's device. With `Cuda`, all work is ordered on the constructor's
/// `stream`, and the host does not wait for it. The replica must outlive this, which can be neither copied nor moved.
template <class T, Device D = Cpu>
class ReproducibleSum {
  static_assert(std::same_as<T, float> || std::same_as<T, double>,
                "lockstep: a ReproducibleSum is of float or double; cast 16-bit gradients into its term(), and give "
                "integers to all_reduce, which is exact");

 public:
  /// `std::span<T>`, or on a GPU `DeviceSpan<T>`.
  using Span = detail::SpanOn<D, T>;
  /// On a GPU, the stream that the terms are computed on; the default stream unless given.
  using Stream = detail::StreamOn<D>;

  /// Collective: allocates about `log2(shards / replicas) + 1` buffers of `count` elements, 0 to 2^40.
  /// @throws ConfigError, on all replicas, if they disagree or a number is out of range; what `allocate` throws.
  template <Replica R>
    requires std::same_as<D, Cpu> || std::same_as<D, typename R::device_type>
  ReproducibleSum(R& replica, Count count, LogicalShards shards = {}, Stream stream = {})
      : erased_{detail::erase_device<D, T, void>(replica, stream, kernels()), kernels(), count, shards},
        stream_{stream} {}

  ReproducibleSum(const ReproducibleSum&) = delete;
  ReproducibleSum& operator=(const ReproducibleSum&) = delete;
  ~ReproducibleSum() = default;

  /// Collective, before a step's first term: from now on replica `r` has the shards from `bounds[r]` to before
  /// `bounds[r + 1]`. Give it each batch's `shard_bounds`. It does nothing if they are empty or the same as before, and
  /// otherwise allocates its buffers anew, up to `2 log2(shards)` of them.
  /// @throws ConfigError if the replicas' bounds differ or are not of these shards, or if the step has begun.
  void assign(std::span<const std::size_t> bounds) { erased_.assign(bounds); }

  /// Collective, before a step's first term: from now on the sum goes in buckets, which `ready` starts during the
  /// backward pass. The bits stay the same. A bucket has `bucket_bytes`, up to 2^62, rounded up to 2 KiB; 0 stands for
  /// 4 MiB on the host and 25 MiB on a GPU. A GPU takes that much scratch memory for each replica, up to 256 MiB.
  /// @throws ConfigError if the replicas' sizes differ or are out of range, or if the step has begun.
  void overlap(Count bucket_bytes = 0) { erased_.overlap(bucket_bytes); }

  /// Zeroes, for this shard's term to be added to or written over, until the next call of any member but `ready`. A
  /// step asks for each of the replica's shards once, in rising order, and for empty ones too. Every term is aligned to
  /// 64 bytes, and on a GPU to 256.
  /// @throws ConfigError if another shard is next.
  [[nodiscard]] Span term(Count shard) { return detail::typed_span<Span>(erased_.term(shard)); }

  /// Says that the latest term is final from element `first` to its end; leave those alone from now on. In the
  /// replica's last shard this starts the buckets that they fill, so make no other collective call until `all_reduce`.
  /// Replicas may call it at different points, or never.
  /// @throws ConfigError without `overlap` or a term, if `first` is past the end, or while another `ReproducibleSum` is
  /// between `ready` and `all_reduce`; what a collective throws.
  void ready(Count first) { erased_.ready(first); }

  /// Collective: ends the step, and returns the sum of all shards' terms. It may be changed, and lasts until the next
  /// call of any member. A replica with no shards calls this too.
  /// Give this object, and not the span, to `global_norm` or `clip_by_global_norm`, and their bits are reproducible
  /// too.
  /// @throws ConfigError if a term of this replica is missing, or for another sum as `ready` does; what a collective
  /// throws.
  [[nodiscard]] Span all_reduce() { return detail::typed_span<Span>(erased_.all_reduce()); }

 private:
  [[nodiscard]] static const detail::KernelSet* kernels() {
    if constexpr (detail::HasOwnMemory<D>) {
      return nullptr;
    } else {
      return &detail::best_kernels<T>();
    }
  }

  friend detail::GradientViews<Span, Stream> gradient_views(ReproducibleSum& total, detail::ReducedGradients /*stage*/,
                                                            const char* call) {
    return {.tensors = {detail::typed_span<Span>(total.erased_.result_for(call))},
            .stream = total.stream_,
            .is_measured_whole = true};
  }

  detail::ErasedSum erased_;
  Stream stream_;
};

/// Collective: a `ReproducibleSum` of `T` on the replica's device, so that one loop serves `Cpu` and `Cuda`.
template <class T, Replica R>
[[nodiscard]] ReproducibleSum<T, typename R::device_type> make_reproducible_sum(R& replica, Count count,
                                                                                LogicalShards shards = {},
                                                                                StreamOf<R> stream = {}) {
  return ReproducibleSum<T, typename R::device_type>(replica, count, shards, stream);
}

}  // namespace lockstep
