// Finding replicas that wait for each other in a cycle.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A replica's report of a call that it is blocked in. No call ends before its peers have entered theirs, so a cycle of
/// reports is a deadlock, however old each of them is. All ranks are the job's.
struct Wait {
  /// A call that the blocked one cannot end without.
  struct Need {
    enum class Kind : std::uint8_t { collective, send, receive };

    Kind kind = Kind::collective;  ///< What the peer must enter.
    int peer = 0;                  ///< For a collective, every other member of the group.
    std::uint64_t number = 0;
    std::string call{};  ///< The waiter's own, as its user would recognise it.

    friend auto fields(Need& m) { return std::tie(m.kind, m.peer, m.number, m.call); }
  };

  /// How many messages the replica has entered with one peer.
  struct Pair {
    int peer = 0;
    std::uint64_t sends = 0;
    std::uint64_t receives = 0;

    friend auto fields(Pair& m) { return std::tie(m.peer, m.sends, m.receives); }
  };

  /// A group in which the replica can enter nothing new until the blocked call ends.
  struct Entered {
    std::uint64_t group = 0;
    std::uint64_t collectives = 0;
    std::vector<Pair> pairs{};

    friend auto fields(Entered& m) { return std::tie(m.group, m.collectives, m.pairs); }
  };

  int rank = 0;
  std::string name{};
  std::uint64_t group = 0;
  std::vector<Need> needs{};
  std::vector<Entered> entered{};

  friend auto fields(Wait& m) { return std::tie(m.rank, m.name, m.group, m.needs, m.entered); }

  /// The need of this one that cannot be met before `other` ends; null if there is none.
  [[nodiscard]] const Need* need_of(const Wait& other) const {
    const auto there = std::ranges::find(other.entered, group, &Entered::group);
    if (other.rank == rank || there == other.entered.end()) return nullptr;
    const auto unmet = std::ranges::find_if(needs, [&](const Need& need) {
      if (need.kind == Need::Kind::collective) return there->collectives < need.number;
      if (need.peer != other.rank) return false;
      const auto pair = std::ranges::find(there->pairs, rank, &Pair::peer);
      return pair == there->pairs.end() || (need.kind == Need::Kind::send ? pair->sends : pair->receives) < need.number;
    });
    return unmet == needs.end() ? nullptr : &*unmet;
  }
};

/// Each of `cycle` waits for the next, and the last for the first.
[[nodiscard, gnu::cold]] inline Failure deadlock(std::vector<const Wait*> cycle) {
  constexpr std::size_t kMaxLines = 32;
  std::ranges::rotate(cycle, std::ranges::min_element(cycle, {}, &Wait::rank));
  std::string lines;
  for (std::size_t index = 0; index < std::min(cycle.size(), kMaxLines); ++index) {
    const Wait& next = *cycle[(index + 1) % cycle.size()];
    lines +=
        text("\n  ", cycle[index]->name, " waits for replica ", next.rank, " in ", cycle[index]->need_of(next)->call);
  }
  if (cycle.size() > kMaxLines) lines += text("\n  and so on, through ", cycle.size() - kMaxLines, " more");
  return {Failure::Kind::mismatch,
          text("replicas wait for each other in a cycle:", lines,
               "\nMake calls on different groups in the same order everywhere. A send waits for its receiver, so "
               "replicas that both send and receive need send_receive, or one CallGroup.")};
}

/// A depth-first search for a cycle among `waits`.
[[nodiscard]] inline std::optional<Failure> find_deadlock(std::span<const Wait* const> waits) {
  enum class Mark : std::uint8_t { unseen, on_path, cleared };
  struct Step {
    std::size_t wait;
    std::size_t next = 0;
  };
  std::vector<Mark> marks(waits.size(), Mark::unseen);
  std::vector<Step> path;
  const auto visit = [&](std::size_t wait) {
    if (marks[wait] != Mark::unseen) return;
    marks[wait] = Mark::on_path;
    path.push_back({wait});
  };
  for (std::size_t start = 0; start < waits.size(); ++start) {
    for (visit(start); !path.empty();) {
      const std::size_t from = path.back().wait;
      const std::size_t to = path.back().next++;
      if (to == waits.size()) {
        marks[from] = Mark::cleared;
        path.pop_back();
      } else if (marks[to] != Mark::cleared && waits[from]->need_of(*waits[to]) != nullptr) {
        if (marks[to] == Mark::on_path) {
          std::vector<const Wait*> cycle;
          for (auto step = std::ranges::find(path, to, &Step::wait); step != path.end(); ++step) {
            cycle.push_back(waits[step->wait]);
          }
          return deadlock(std::move(cycle));
        }
        visit(to);
      }
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::detail
