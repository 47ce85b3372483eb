// How far training has come.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/train/state/peers.hpp>
#include <vector>

namespace lockstep {

/// How far a job had come, whose state has been restored.
struct Restored {
  std::uint64_t step = 0;   ///< As given to `save` or `commit`.
  DataPosition position{};  ///< For `DistributedDataset::restore`.

  friend bool operator==(const Restored&, const Restored&) = default;
};

namespace detail {

/// Collective. @throws ConfigError, on all replicas, unless they give the same.
[[nodiscard]] inline Restored agree_on_place(const StatePeers& peers, Count step, const DataPosition& position,
                                             Purpose purpose) {
  Restored own{.position = position};
  std::exception_ptr error;
  attempt(error, [&] { own.step = step.checked("the step", 0, INT64_MAX); });
  const std::vector<Restored> all = peers.exchange(own, error, purpose);
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    throw ConfigError{text("all replicas must give the same step and position, but the chief has step ", all[0].step,
                           " and replica ", rank, " has ",
                           all[rank].step == all[0].step ? "another position" : text("step ", all[rank].step))};
  }
  return own;
}

}  // namespace detail
}  // namespace lockstep
