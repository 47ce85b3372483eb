// How far training has come.
#pragma once

#include <cstdint>
#include <lockstep/data/data_options.hpp>

namespace lockstep {

/// How far a job had come, whose state has been restored.
struct Restored {
  std::uint64_t step = 0;   ///< As given to `save` or `commit`.
  DataPosition position{};  ///< For `DistributedDataset::restore`.

  friend bool operator==(const Restored&, const Restored&) = default;
};

}  // namespace lockstep
