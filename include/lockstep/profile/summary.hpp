// Where each replica's time went in one run, and who held the others up.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/profile/link_advice.hpp>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Collective: all replicas' `own`, which have one length, in rank order.
[[nodiscard, gnu::cold]] inline std::vector<Nanos> gather_times(const ErasedReplica& replica,
                                                                std::span<const Nanos> own) {
  std::vector<Nanos> all(replica.size() * own.size());
  std::ranges::copy(own, all.data() + (replica.rank() * own.size()));
  replica.gather_in_place(std::as_writable_bytes(std::span{all}), Purpose::profile);
  return all;
}

/// Collective: how long this replica waited for others in those calls. The last to arrive at a call waits for nobody,
/// so the shortest time that any replica spent in it is communication, and the rest is waiting. That needs no common
/// clock.
[[nodiscard, gnu::cold]] inline Nanos waiting_in(const CallTimes& times, const ErasedReplica& replica) {
  const std::vector<CallTimes::Slot>& slots = times.slots();
  std::size_t count = slots.size();
  for (const Nanos each : replica.gather(static_cast<Nanos>(count), Purpose::profile)) {
    count = std::min(count, static_cast<std::size_t>(each));
  }
  const std::size_t window = std::max<std::size_t>(32'768 / replica.size(), 1);
  Nanos waiting = 0;
  for (std::size_t first = 0; first < count; first += window) {
    std::vector<Nanos> own(std::min(window, count - first));
    for (std::size_t index = 0; index < own.size(); ++index) own[index] = slots[first + index].length;
    const std::vector<Nanos> all = gather_times(replica, own);
    for (std::size_t index = 0; index < own.size(); ++index) {
      Nanos shortest = own[index];
      for (std::size_t at = index; at < all.size(); at += own.size()) shortest = std::min(shortest, all[at]);
      waiting += std::clamp<Nanos>(slots[first + index].exposed, 0, own[index] - shortest);
    }
  }
  return waiting;
}

/// Each replica's compute, communication and waiting time in one run.
class Summary {
 public:
  /// Collective. This replica's run took `wall`, and its thread was `blocked` in collectives for some of that.
  [[gnu::cold]] Summary(const Recorder::Times& times, Nanos wall, Nanos blocked, const ErasedReplica& replica) {
    Nanos on_gpu = 0;
    for (const CallTimes::Slot& slot : times.on_gpu.slots()) on_gpu += slot.length;
    blocked = std::min(blocked + on_gpu, wall);  // a host and its GPU may have waited at the same time
    const Nanos on_host = waiting_in(times.on_host, replica);
    const Nanos gpu_waiting = waiting_in(times.on_gpu, replica);
    const Nanos waiting = std::min(blocked, on_host + gpu_waiting);
    parts_ = gather_times(replica, std::array{wall - blocked, blocked - waiting, waiting});
    // The replica that waited least for others saw the links' own time.
    compressible_ = std::ranges::min(replica.gather(times.compressible, Purpose::profile));
    gathering_ = std::ranges::min(replica.gather(times.gathering, Purpose::profile));
    // A few calls on GPUs, such as those that make a `State`, come with local steps too.
    sums_on_gpu_ = on_gpu - gpu_waiting > compressible_;
    if (sums_on_gpu_) compressible_ = on_gpu - gpu_waiting;
    // Runs end together, so a shorter one began late, and its replica was busy with something else until then.
    for (std::size_t rank = 0; rank < replica.size(); ++rank) wall_ = std::max(wall_, total(rank));
    for (std::size_t rank = 0; rank < replica.size(); ++rank) parts_[rank * kParts.size()] += wall_ - total(rank);
  }

  [[gnu::cold]] void log(const LogSink& sink, const Topology& topology) const {
    const auto count = static_cast<std::size_t>(topology.size());
    const std::vector<std::size_t> ranked = by_compute();
    const std::size_t slowest = ranked[0];
    write_log(sink, LogLevel::info,
              text("summary of a run of ", std::chrono::nanoseconds{wall_}, " on ", counted(count, "replica"), ":"));
    if (count <= kMaxListed) {
      for (std::size_t rank = 0; rank < count; ++rank) write_log(sink, LogLevel::info, row("  ", rank, topology));
    } else {
      write_log(sink, LogLevel::info, row("  most compute, ", slowest, topology));
      write_log(sink, LogLevel::info, row("  second most, ", ranked[1], topology));
      write_log(sink, LogLevel::info, row("  median, ", ranked[count / 2], topology));
      write_log(sink, LogLevel::info, row("  least, ", ranked[count - 1], topology));
    }
    if (topology.hosts().size() > 1 && compressible_ != 0)
      write_log(sink, LogLevel::info, advice_on_links(slowest, topology.hosts().size()));
    const Nanos lead = compute(slowest) - compute(ranked[count / 2]);
    std::string verdict = "no straggler: no replica computed for 5% of the run longer than the median one";
    if (lead >= std::max<Nanos>(wall_ / 20, 1'000'000)) {
      verdict = text("the straggler is ", topology.replica_name(static_cast<int>(slowest)), ": it computed for ",
                     std::chrono::nanoseconds{lead}, " longer than the median replica");
    }
    write_log(sink, LogLevel::info, count > 1 && !sums_on_gpu_ ? verdict + advice_on_balance(slowest) : verdict);
  }

 private:
  static constexpr std::size_t kMaxListed = 8;
  static constexpr std::array<std::string_view, 3> kParts{": compute ", ", communication ", ", waiting for others "};

  [[nodiscard]] Nanos part(std::size_t rank, std::size_t which) const { return parts_[(rank * kParts.size()) + which]; }
  [[nodiscard]] Nanos compute(std::size_t rank) const { return part(rank, 0); }
  [[nodiscard]] Nanos total(std::size_t rank) const { return part(rank, 0) + part(rank, 1) + part(rank, 2); }

  /// The ranks, from the one that computed longest. Of equals, the lower rank comes first.
  [[nodiscard, gnu::cold]] std::vector<std::size_t> by_compute() const {
    std::vector<std::size_t> ranks(parts_.size() / kParts.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    std::ranges::sort(ranks, {}, [this](std::size_t rank) { return std::pair{-compute(rank), rank}; });
    return ranks;
  }

  /// It assumes that all had the same work, and that all of it could move.
  [[nodiscard, gnu::cold]] std::string advice_on_balance(std::size_t slowest) const {
    std::vector<double> times(parts_.size() / kParts.size());
    for (std::size_t rank = 0; rank < times.size(); ++rank)
      times[rank] = static_cast<double>(std::max<Nanos>(compute(rank), 1));
    const Nanos saved = compute(slowest) - static_cast<Nanos>(balanced_time(times));
    if (saved < std::max<Nanos>(wall_ / 20, 1'000'000)) return ". Moving work between replicas would not pay";
    return text(". Sharing work by speed, with the data option balance, could save up to ", saved * 100 / wall_,
                "% of the run");
  }

  [[nodiscard, gnu::cold]] std::string advice_on_links(std::size_t slowest, std::size_t hosts) const {
    const auto busy = static_cast<double>(std::max<Nanos>(compute(slowest), 1));
    const LinkLoad load{static_cast<double>(compressible_) / busy, static_cast<double>(gathering_) / busy, hosts,
                        sums_on_gpu_};
    return text("exact sums at every step would need the links for ",
                std::llround(std::min(100 * (load.compressible + load.rest), 1e15)),
                "% of the compute time. What keeps the replicas busy is ", load.cure());
  }

  [[nodiscard, gnu::cold]] std::string row(std::string line, std::size_t rank, const Topology& topology) const {
    line += topology.replica_name(static_cast<int>(rank));
    for (std::size_t which = 0; which < kParts.size(); ++which) {
      line += text(kParts[which], std::chrono::nanoseconds{part(rank, which)}, " (",
                   ((part(rank, which) * 100) + (wall_ / 2)) / wall_, "%)");
    }
    return line;
  }

  Nanos wall_ = 1;
  Nanos compressible_ = 0;  // as in `Recorder::Times`, like the next
  Nanos gathering_ = 0;
  bool sums_on_gpu_ = false;  // if so, their calls count as exact sums, and `balance` cannot time them
  std::vector<Nanos> parts_;  // for each replica, one for each of kParts
};

}  // namespace lockstep::detail
