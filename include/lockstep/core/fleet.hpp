// A worker's devices, as a strategy sees them.
#pragma once

#include <cstddef>
#include <deque>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/topology.hpp>
#include <string>

namespace lockstep::detail {

/// A worker's place in its job. All of it outlives the fleet.
struct Site {
  const Settings* settings = nullptr;
  const Topology* topology = nullptr;
  std::size_t worker = 0;
  Health* health = nullptr;
};

/// The fleet of a device that needs no setting up. A device that does names its own in `OwnFleet`, with these members
/// and one more: `connect(endpoint)`, which every replica calls once, all at the same time.
template <class D>
class PlainFleet {
 public:
  /// Refuses what cannot work, before this worker waits for any other.
  static void require(const Settings& settings) {
    if (settings.devices.empty()) return;
    throw ConfigError{text("the option devices lists GPUs, but this strategy would run ",
                           D::describe(settings.replicas), "; give it lockstep::Cuda, or use the option replicas")};
  }

  explicit PlainFleet(const Site& site) {
    for (int local_rank = 0; local_rank < site.settings->replicas; ++local_rank) devices_.emplace_back(local_rank);
  }

  [[nodiscard]] D& device(std::size_t local_rank) { return devices_[local_rank]; }
  /// For the start-up line.
  [[nodiscard]] std::string describe() const { return D::describe(static_cast<int>(devices_.size())); }
  /// The calling thread is about to drive this replica.
  static void enter(std::size_t /*local_rank*/) {}
  /// Collective: the function of a `run` has returned, and what it enqueued must end.
  static void end_run(std::size_t /*local_rank*/) {}
  /// This worker is about to leave, so what it has enqueued must end, or the job fail. The destructor does it too.
  static void drain() {}

 private:
  std::deque<D> devices_;
};

template <class D>
struct FleetChoice {
  using type = PlainFleet<D>;
};

template <BringsItsOwnFleet D>
struct FleetChoice<D> {
  using type = typename OwnFleet<D>::type;
};

template <class D>
using FleetOf = typename FleetChoice<D>::type;

/// `resolve`, and the device's own checks.
template <class D>
[[nodiscard]] Settings resolve_for(const Options& options, int default_replicas) {
  Settings settings = resolve(options, default_replicas);
  FleetOf<D>::require(settings);
  return settings;
}

}  // namespace lockstep::detail
