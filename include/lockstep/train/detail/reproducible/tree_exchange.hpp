// The upper part of the tree, on the paths of an all-reduce in host memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/collectives/custom_schedule.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/reproducible/tree.hpp>
#include <lockstep/train/detail/reproducible/tree_combiner.hpp>
#include <optional>
#include <span>
#include <vector>

namespace lockstep::detail {

/// A `CustomSchedule` that only records the topology and the tuning. Sent with a barrier, it finds out whether a
/// replica runs custom schedules at all: a user's own model may not.
struct ScheduleProbe final : CustomSchedule {
  const Topology* topology = nullptr;
  const Tuning* tuning = nullptr;
  int rank = 0;

  bool start(const Topology& layout, const Tuning& sizes, int own_rank) override {
    topology = &layout;
    tuning = &sizes;
    rank = own_rank;
    return false;
  }
  [[nodiscard]] const Exchange* next() override { return nullptr; }

  /// The bytes in the smallest piece that this replica's exchanges are cut into; 0 if it runs no custom schedules.
  [[nodiscard]] std::size_t room() const {
    return tuning == nullptr ? 0 : std::min({tuning->intra_cell, tuning->intra_direct_chunk, tuning->inter_chunk});
  }
};

/// Which nodes each party has, at both levels.
struct TreePlan {
  std::size_t shards = 0;
  std::vector<std::vector<Shard>> by_member{};  ///< Of this host.
  std::vector<std::vector<Shard>> by_host{};
  std::size_t max_slots = 1;  ///< Of any party anywhere.
  std::size_t block = 0;      ///< In bytes; 0 if not even one value of each node fits in `room`.

  /// `bounds` is as for `nodes_by_rank`, and `room` the least of all replicas.
  TreePlan(const ScheduleProbe& group, std::span<const std::size_t> bounds, std::size_t room, std::size_t value_size,
           std::size_t count)
      : shards{bounds.back()} {
    const auto by_rank = nodes_by_rank(bounds);
    for (const Topology::Host& host : group.topology->hosts()) {
      std::vector<std::vector<Shard>> held;
      held.reserve(host.ranks.size());
      for (const int rank : host.ranks) held.push_back(by_rank[static_cast<std::size_t>(rank)]);
      if (by_host.size() == group.topology->place(group.rank).host) by_member = held;
      by_host.push_back(ReductionTree{shards, held}.roots());
    }
    max_slots = std::max(slots_for(by_rank), slots_for(by_host));
    const std::size_t fitting = std::bit_floor(room / (2 * max_slots));  // a row of inputs, and one of results
    const std::size_t wanted = value_size * (max_slots == 1 ? 1 : std::bit_ceil(count));
    if (fitting >= value_size) block = std::min({fitting, wanted, TreeCombiner::kMaxBlockBytes});
  }

  [[nodiscard]] static std::size_t slots_for(const std::vector<std::vector<Shard>>& parties) {
    std::size_t most = 1;
    for (const auto& nodes : parties) most = std::max(most, nodes.size());
    return most;
  }
};

/// The `CustomSchedule` of a reproducible sum. As in an all-reduce, the members of a host sum what they can, then the
/// hosts do, and the result comes back. Where every party has one node, that moves the same bytes, in place. Otherwise
/// rows are packed, a window at a time.
class TreeExchange final : public CustomSchedule {
 public:
  TreeExchange(const ScheduleProbe& group, const TreePlan& plan, const Reducer& adder, std::size_t bytes)
      : costs_{group.tuning->cost_model},
        members_{plan.by_member.size()},
        hosts_{plan.by_host.size()},
        leads_{group.topology->place(group.rank).member == 0},
        own_nodes_{plan.by_member[group.topology->place(group.rank).member].size()},
        inter_host_slots_{TreePlan::slots_for(plan.by_host)},
        intra_host_slots_{members_ == 1 ? inter_host_slots_ : TreePlan::slots_for(plan.by_member)},
        block_{plan.block},
        window_{divide_up(plan.max_slots == 1 ? bytes : std::min(bytes, kWindowBytes / plan.max_slots), block_)},
        intra_host_{adder, {plan.shards, plan.by_member}, {block_, intra_host_slots_, inter_host_slots_}, members_},
        inter_host_{adder, {plan.shards, plan.by_host}, {block_, inter_host_slots_, 1}, 1},
        parts_(std::max(members_, hosts_)) {}

  /// Nodes are padded to a multiple of this many bytes.
  [[nodiscard]] std::size_t block() const noexcept { return block_; }
  [[nodiscard]] std::size_t scratch_bytes() const noexcept { return packed_bytes() + relayed_bytes(); }

  /// Collective: replaces the values of `call`, which are of the first node and start at a block, with the sum of all
  /// shards. Those of the other nodes follow, `stride` bytes apart. `scratch` is of the same allocation.
  void run(const ErasedReplica& replica, Request call, std::size_t stride, std::byte* scratch) {
    call.script = this;
    auto* const nodes = static_cast<std::byte*>(call.data);
    const std::size_t rows = divide_up(call.count * size_of(call.type), block_);
    for (std::size_t first = 0; first < rows; first += count_) {
      count_ = std::min(window_, rows - first);
      result_ = nodes + (first * block_);
      packed_ = intra_host_slots_ == 1 ? result_ : scratch;
      relayed_ = relayed_bytes() == 0 ? result_ : scratch + packed_bytes();
      if (intra_host_slots_ > 1) pack(stride);
      call.data = result_;
      replica.execute(call);
    }
  }

  bool start(const Topology& /*topology*/, const Tuning& /*tuning*/, int /*rank*/) override {
    stage_ = 0;
    return true;
  }

  [[nodiscard]] const Exchange* next() override {
    const bool has_local_peers = members_ > 1;
    if (++stage_ == 1 && !has_local_peers) ++stage_;
    if (stage_ == 1) return plan_intra_host();
    if (stage_ == 2 && !leads_) ++stage_;
    if (hosts_ == 1) return nullptr;
    if (stage_ == 2) return plan_inter_host(has_local_peers ? relayed_ : packed_);
    return stage_ == 3 && has_local_peers ? plan_broadcast() : nullptr;
  }

 private:
  static constexpr std::size_t kWindowBytes = kMiB;

  [[nodiscard]] std::size_t packed_bytes() const {
    return intra_host_slots_ == 1 ? 0 : window_ * intra_host_slots_ * block_;
  }
  [[nodiscard]] std::size_t relayed_bytes() const {
    return inter_host_slots_ == 1 || members_ == 1 || !leads_ ? 0 : window_ * inter_host_slots_ * block_;
  }

  void pack(std::size_t stride) const {
    for (std::size_t row = 0; row < count_; ++row) {
      for (std::size_t slot = 0; slot < own_nodes_; ++slot) {
        std::memcpy(packed_ + (((row * intra_host_slots_) + slot) * block_), result_ + (slot * stride) + (row * block_),
                    block_);
      }
    }
  }

  [[nodiscard]] Shard everything() const { return {.offset = 0, .count = count_}; }
  [[nodiscard]] Shard all_for_first(std::size_t party) const { return party == 0 ? everything() : Shard{}; }

  /// In whole cache lines, so that two owners never write to one.
  [[nodiscard]] std::size_t rows_each(std::size_t parties) const {
    return round_up(divide_up(count_, parties), divide_up(kCacheLine, block_));
  }

  const Exchange* plan_intra_host() {
    for (std::size_t member = 0; member < members_; ++member) {
      parts_[member] = {.owns = piece(everything(), member, rows_each(members_)),
                        .wants = hosts_ == 1 ? everything() : all_for_first(member)};
    }
    return set(Exchange::Level::intra_host, &intra_host_reducer_, packed_, relayed_);
  }

  const Exchange* plan_inter_host(const std::byte* input) {
    const InterHostPlan plan = costs_.reduction(rows_each(hosts_) * hosts_ * inter_host_reducer_.input_size());
    for (std::size_t host = 0; host < hosts_; ++host) {
      const Shard part = plan.route == Route::star ? all_for_first(host) : piece(everything(), host, rows_each(hosts_));
      parts_[host] = {.owns = plan.is_one_shot ? everything() : part, .wants = everything()};
    }
    set(Exchange::Level::inter_host, &inter_host_reducer_, input, result_);
    exchange_.spreads = !plan.is_one_shot;
    exchange_.route = plan.route;
    return &exchange_;
  }

  const Exchange* plan_broadcast() {
    for (std::size_t member = 0; member < members_; ++member) {
      parts_[member] = {.owns = all_for_first(member), .wants = everything()};
    }
    return set(Exchange::Level::intra_host, nullptr, result_, result_);
  }

  const Exchange* set(Exchange::Level level, const Reducer* reducer, const std::byte* input, std::byte* output) {
    exchange_ = {.level = level,
                 .reducer = reducer,
                 .input = input,
                 .output = output,
                 .count = count_,
                 .input_size = reducer != nullptr ? reducer->input_size() : block_,
                 .output_size = reducer != nullptr ? reducer->output_size() : block_,
                 .parts = std::span{parts_}.first(level == Exchange::Level::intra_host ? members_ : hosts_)};
    return &exchange_;
  }

  CostModel costs_;
  std::size_t members_;
  std::size_t hosts_;
  bool leads_;
  std::size_t own_nodes_;
  std::size_t inter_host_slots_;
  std::size_t intra_host_slots_;
  std::size_t block_;
  std::size_t window_;
  TreeCombiner intra_host_;
  TreeCombiner inter_host_;
  Reducer intra_host_reducer_ = intra_host_.reducer();
  Reducer inter_host_reducer_ = inter_host_.reducer();
  std::vector<Part> parts_;

  // The present window: its rows, and where they are at the start, between the levels and at the end.
  std::size_t count_ = 0;
  std::byte* packed_ = nullptr;
  std::byte* relayed_ = nullptr;
  std::byte* result_ = nullptr;
  int stage_ = 0;  // 1 within the host, 2 between hosts, 3 back
  Exchange exchange_;
};

}  // namespace lockstep::detail
