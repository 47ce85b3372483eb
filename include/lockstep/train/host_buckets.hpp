// The collectives of gradient buckets in host memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/fused_calls.hpp>
#include <lockstep/core/host_group.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/kernels/wire.hpp>
#include <lockstep/cpu/private_memory.hpp>
#include <lockstep/train/bucket_layout.hpp>
#include <memory>
#include <span>
#include <vector>

namespace lockstep::detail {

/// Tensors that lie end to end are one call. The rest are reduced where they are, but for the small ones, which
/// `run_group` packs.
template <class T, Wire W>
class HostBuckets {
 public:
  using Span = std::span<T>;
  using Stream = NoStream;

  /// Collective.
  template <Replica R>
  HostBuckets(R& replica, const std::vector<Span>& tensors, const std::vector<Shard>& buckets, Op op,
              bool is_one_allocation, Stream /*stream*/)
      : execute_{executor_of<StandsFor<T>>(replica)}, background_{background_of(replica)} {
    // Compressed bits depend on where calls begin, and must not depend on where the heap put the tensors.
    const std::vector<bool> joins = is_one_allocation || W != Wire::exact
                                        ? std::vector<bool>(tensors.size(), is_one_allocation)
                                        : joins_of(replica, tensors);
    // Only the leader of a host that has others to talk to ever touches these pages.
    if (W == Wire::int8) residuals_ = allocate_private(elements_of(tensors) * sizeof(float));

    std::size_t place = 0;
    for (const Shard bucket : buckets) {
      std::vector<Request>& calls = calls_.emplace_back();
      for (std::size_t index = bucket.offset; index < bucket.offset + bucket.count; ++index) {
        if (!calls.empty() && joins[index]) {
          calls.back().count += tensors[index].size();
        } else {
          calls.push_back(coded(request_on(tensors[index], Collective::all_reduce, op), place));
        }
        place += tensors[index].size();
      }
    }
    pending_.reserve(buckets.size());
  }

  [[nodiscard]] static Stream stream() noexcept { return {}; }

  /// From now on, bucket `i` is `groups[i]`.
  void replace_calls(const std::vector<CallGroup>& groups) {
    settle();
    calls_.clear();
    for (const CallGroup& group : groups) {
      const std::span<const Request> calls = GroupAccess::requests(group);
      calls_.emplace_back(calls.begin(), calls.end());
    }
  }

  static void zero(Span tensor) { std::ranges::fill(std::as_writable_bytes(tensor), std::byte{0}); }

  void start(std::size_t bucket) {
    pending_.push_back(run_in_background(background_, [this, bucket] { run_group(calls_[bucket], execute_); }));
  }

  /// Before an exception, whose handler may free the tensors.
  void settle() noexcept { pending_.clear(); }

  void finish() {
    for (std::size_t bucket = pending_.size(); bucket-- > 0;) pending_[bucket].wait();  // the first wait covers all
    pending_.clear();
  }

 private:
  /// For each tensor, whether it starts where the one before ends, on every replica.
  template <Replica R>
  [[nodiscard]] static std::vector<bool> joins_of(R& replica, const std::vector<Span>& tensors) {
    std::vector<std::uint8_t> own(tensors.size());
    for (std::size_t index = 1; index < tensors.size(); ++index) {
      own[index] = tensors[index - 1].data() + tensors[index - 1].size() == tensors[index].data() ? 1 : 0;
    }
    std::vector<bool> joins(tensors.size(), true);
    for (std::size_t place = 0; const std::uint8_t joined : replica.all_gather(own)) {
      if (joined == 0) joins[place % joins.size()] = false;
      ++place;
    }
    return joins;
  }

  [[nodiscard]] Request coded(Request call, [[maybe_unused]] std::size_t place) const {
    if constexpr (W != Wire::exact) {
      call.purpose = W == Wire::bf16 ? Purpose::bf16_wire : Purpose::int8_wire;
      call.coding = {&best_wire_format<W>(), residuals_ ? reinterpret_cast<float*>(residuals_.get()) + place : nullptr};
    }
    return call;
  }

  Execute execute_;
  Background* background_;
  std::shared_ptr<std::byte> residuals_;
  std::vector<std::vector<Request>> calls_;
  std::vector<PendingHostGroup> pending_;  // last, so that they are waited for first
};

}  // namespace lockstep::detail
