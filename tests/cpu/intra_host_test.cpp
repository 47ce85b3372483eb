// The paths within a host that depend on the machine, each forced. One thread drives all members in turn.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/collectives/group_resources.hpp>
#include <lockstep/collectives/message_exchange.hpp>
#include <lockstep/collectives/operation.hpp>
#include <lockstep/collectives/transposition.hpp>
#include <lockstep/cpu/detail/best_kernels.hpp>
#include <numeric>
#include <span>
#include <vector>

namespace lockstep::detail {
namespace {

using Numbers = std::vector<std::int32_t>;

constexpr std::int32_t kRankStep = 1'000'000;
constexpr int kAlwaysFar = 0;
constexpr int kNeverFar = 1'000'000'000;

struct DrivenMember {
  DrivenMember(const GroupResources& group, int own_rank, bool is_mapped)
      : rank{own_rank},
        health{group.topology.size()},
        regions{is_mapped},
        operation{group.topology, rank, group.tuning, group.workspace.get(), nullptr, regions, health},
        messages{group, rank, counters, health},
        transposition{group.topology} {}

  int rank;
  Health health;
  Regions regions;
  CallCounters counters;
  Operation operation;
  MessageExchange messages;
  Transposition transposition;
  Request request;
  std::vector<PointToPoint> batch;
  Numbers values;
  Numbers result;
};

/// The members of one host: threads if `is_mapped`, and otherwise as if they were processes.
class DrivenHost {
 public:
  DrivenHost(int members, bool is_mapped, int far_percent, std::size_t uncached = kMiB)
      : group_{topology_of(members, is_mapped), 0, {}} {
    group_.tuning.far_percent = far_percent;
    group_.tuning.probe_interval = 100 * kKiB;
    group_.tuning.intra_uncached = uncached;
    group_.tuning.intra_direct_chunk = 20 * kKiB;
    group_.tuning.intra_cell = 8 * kKiB;
    group_.workspace = allocate_private(group_.workspace_bytes());
    for (int rank = 0; rank < members; ++rank) members_.emplace_back(group_, rank, is_mapped);
  }

  [[nodiscard]] DrivenMember& member(int rank) { return members_[static_cast<std::size_t>(rank)]; }

  /// Begins `kind` on all, or with a barrier an all-to-all, on inputs that count up from each member's own start.
  void start(Collective kind, std::size_t count, int root = 0) {
    ++calls_;
    for (DrivenMember& each : members_) {
      refill(each, count);
      each.request = {
          .kind = kind, .type = ElementType::int32, .root = root, .data = each.values.data(), .count = count};
      if (kind == Collective::barrier) {
        each.request = each.transposition.request_for(AllToAll::of(std::span{each.values}, std::span{each.result}));
      }
      each.operation.start(each.request, best_kernels<std::int32_t>(), calls_);
    }
  }

  void run(Collective kind, std::size_t count, int root = 0) {
    start(kind, count, root);
    drive(&DrivenMember::operation);
  }

  /// Each sends to the next.
  void pass_round(std::size_t count) {
    const int size = group_.topology.size();
    for (DrivenMember& each : members_) {
      refill(each, count);
      each.batch = {
          PointToPoint::of(PointToPoint::Direction::send, std::span{each.values}, (each.rank + 1) % size),
          PointToPoint::of(PointToPoint::Direction::receive, std::span{each.result}, (each.rank + size - 1) % size)};
      each.messages.start(each.batch, Purpose::as_named);
    }
    drive(&DrivenMember::messages);
  }

 private:
  static Topology topology_of(int members, bool is_mapped) {
    return is_mapped ? Topology{{{.address = "", .replicas = members}}}
                     : Topology{std::vector<Topology::Worker>(static_cast<std::size_t>(members))};
  }

  static void refill(DrivenMember& member, std::size_t count) {
    member.values.resize(count);
    std::iota(member.values.begin(), member.values.end(), member.rank * kRankStep);
    member.result.assign(count, -1);
  }

  /// Each member runs as far ahead as it can.
  void drive(auto call) {
    std::vector<Progress> states(members_.size(), Progress::moved);
    for (int turn = 0; turn < 10'000; ++turn) {
      for (std::size_t index = 0; index < states.size(); ++index) {
        if (states[index] == Progress::blocked) states[index] = Progress::moved;
        while (states[index] == Progress::moved) states[index] = (members_[index].*call).advance();
      }
      if (std::ranges::all_of(states, [](Progress state) { return state == Progress::done; })) return;
    }
    FAIL("the call did not end");
  }

  GroupResources group_;
  std::deque<DrivenMember> members_;
  std::uint64_t calls_ = 0;
};

/// Whether the elements `at` are `times` times `first`, `first + 1` and so on, plus `ranks` times `kRankStep`.
bool counts_up(const Numbers& values, Shard at, std::size_t first, int times, int ranks) {
  return std::ranges::all_of(std::span{values}.subspan(at.offset, at.count), [&](std::int32_t value) {
    return value == (times * static_cast<std::int32_t>(first++)) + (ranks * kRankStep);
  });
}

void check_every_call(DrivenHost& host, int members, std::size_t part) {
  const std::size_t count = part * static_cast<std::size_t>(members);
  const int rank_sum = members * (members - 1) / 2;
  const auto part_of = [&](int rank) { return Shard{static_cast<std::size_t>(rank) * part, part}; };
  const auto on_all = [&](const auto& holds) {
    bool all = true;
    for (int pair = 0; pair < members * members; ++pair) all &= holds(host.member(pair / members), pair % members);
    return all;
  };
  host.run(Collective::all_gather, count);
  CHECK(on_all([&](const DrivenMember& own, int other) {
    return counts_up(own.values, part_of(other), part_of(other).offset, 1, other);
  }));
  host.run(Collective::broadcast, count, 1);
  CHECK(on_all([&](const DrivenMember& own, int other) {
    return counts_up(own.values, part_of(other), part_of(other).offset, 1, 1);
  }));
  host.run(Collective::reduce_scatter, count);
  CHECK(on_all([&](const DrivenMember& own, int other) {
    return own.rank != other || counts_up(own.values, part_of(other), part_of(other).offset, members, rank_sum);
  }));
  host.run(Collective::all_reduce, count);
  CHECK(on_all([&](const DrivenMember& own, int other) {
    return counts_up(own.values, part_of(other), part_of(other).offset, members, rank_sum);
  }));
  host.run(Collective::barrier, count);
  CHECK(on_all([&](const DrivenMember& own, int other) {
    return own.rank == other || counts_up(own.result, part_of(other), part_of(own.rank).offset, 1, other);
  }));
  host.pass_round(count);
  CHECK(on_all([&](const DrivenMember& own, int other) {
    return counts_up(own.result, part_of(other), part_of(other).offset, 1, (own.rank + members - 1) % members);
  }));
}

}  // namespace

TEST_CASE("every call is right between near cores and far ones, in the caches and beyond them") {
  for (const int far_percent : {kNeverFar, kAlwaysFar}) {
    for (const int members : {2, 3}) {
      for (const bool is_mapped : {false, true}) {
        INFO(far_percent, " ", members, " ", is_mapped);
        DrivenHost host{members, is_mapped, far_percent, 200 * kKiB};
        for (const std::size_t part : {1U, 1001U, 6001U, 40'001U, 3001U}) check_every_call(host, members, part);
      }
    }
  }
}

TEST_CASE("a call does not end on the buffer of a member that has given it up") {
  const auto run_ahead = [](Operation& operation) {
    Progress progress = Progress::moved;
    while (progress == Progress::moved) progress = operation.advance();
    return progress;
  };
  for (const bool gives_up : {false, true}) {
    DrivenHost host{2, true, kNeverFar};
    host.start(Collective::all_reduce, 4096);
    CHECK(run_ahead(host.member(0).operation) == Progress::blocked);
    if (gives_up) host.member(0).operation.abandon();
    CHECK(run_ahead(host.member(1).operation) == (gives_up ? Progress::blocked : Progress::done));
    if (gives_up) CHECK(host.member(1).operation.awaited() == 0);
  }
}

}  // namespace lockstep::detail
