// Which packets get from one host to another.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <vector>

#include "simulation/agenda.hpp"

namespace lockstep::simulation {

/// Where a worker on that host listens.
[[nodiscard]] inline Address address_of(std::size_t host) { return {text("node-", host), 1}; }

/// The cuts in the network.
class Paths {
 public:
  static constexpr std::size_t kAnyHost = std::numeric_limits<std::size_t>::max();

  /// From the best to the worst.
  enum class State : std::uint8_t {
    clear,
    dropping,
    rejecting  ///< A firewall refuses new connections, and resets those that send.
  };

  explicit Paths(const Agenda& agenda) : agenda_{&agenda} {}

  /// In one direction.
  void cut(std::size_t from, std::size_t to, Duration length, State state = State::dropping) {
    cuts_.push_back({from, to, agenda_->now() + length, state});
  }

  void cut_all(Duration length) { cut(kAnyHost, kAnyHost, length); }

  void isolate(std::size_t host, Duration length, State state = State::dropping) {
    cut(host, kAnyHost, length, state);
    cut(kAnyHost, host, length, state);
  }

  [[nodiscard]] State state(std::size_t from, std::size_t to) const {
    State worst = State::clear;
    for (const Cut& each : cuts_) {
      const bool is_on_path = (each.from == from || each.from == kAnyHost) && (each.to == to || each.to == kAnyHost);
      if (is_on_path && from != to && agenda_->now() < each.until) worst = std::max(worst, each.state);
    }
    return worst;
  }

  /// For a packet and its answer.
  [[nodiscard]] State round_trip(std::size_t one, std::size_t other) const {
    return std::max(state(one, other), state(other, one));
  }

 private:
  struct Cut {
    std::size_t from;
    std::size_t to;
    TimePoint until;
    State state;
  };

  const Agenda* agenda_;
  std::vector<Cut> cuts_;
};

}  // namespace lockstep::simulation
