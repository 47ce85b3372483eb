// One row of results: a call of one size, timed and then checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "common/call.hpp"
#include "common/contestant.hpp"
#include "common/distance.hpp"
#include "common/timing.hpp"

namespace bench {

struct Measurement {
  Call call{};
  Timing timing{};
  std::optional<std::uint64_t> wrong{};    ///< Elements, over all ranks and checked calls. Empty if none was checked.
  std::optional<double> ping_before_ns{};  ///< What the `DistanceProbe` read.
  std::optional<double> ping_after_ns{};

  [[nodiscard]] std::size_t count() const { return call.bytes / call.reduction.datatype.size(); }

  /// In GB/s.
  [[nodiscard]] double algorithm_bandwidth() const {
    return static_cast<double>(call.bytes) / timing.microseconds / 1e3;
  }

  /// In GB/s: the rate of the least that must pass over a rank's link.
  [[nodiscard]] double bus_bandwidth() const;
};

/// The wrong elements of `checks` calls on known inputs, over all ranks; nothing if `checks` is 0. Collective.
[[nodiscard]] std::optional<std::uint64_t> check_results(Contestant& contestant, const Call& call, Bytes memory,
                                                         int checks);

/// Times `call` at the start of `memory`, and then checks the results of `checks` more calls. `contestant` must be set
/// up for the call's reduction. If the cores moved meanwhile, it is timed again, twice at most. Collective.
[[nodiscard]] Measurement measure(Contestant& contestant, const DistanceProbe& probe, const Call& call, Bytes memory,
                                  const Repetitions& repetitions = {}, int checks = 1);

}  // namespace bench
