// How far apart two ranks' cores are. In a virtual machine that changes during a run, and every time with it.
#pragma once

#include <memory>
#include <optional>

#include "common/contestant.hpp"

namespace bench {

/// A cache-line ping-pong between rank 0 and the first rank on another core of its host. It goes through a page of its
/// own, so the library under test has no part in it.
class DistanceProbe {
 public:
  /// Collective.
  explicit DistanceProbe(Contestant& contestant);

  /// A round trip in nanoseconds, on rank 0. Nothing if no two ranks ran side by side. Collective.
  /// @throws std::runtime_error if the other rank does not answer.
  [[nodiscard]] std::optional<double> read(Contestant& contestant) const;

 private:
  struct Page;
  std::shared_ptr<Page> page_;  // null on other hosts, and where there is no shared memory
};

}  // namespace bench
