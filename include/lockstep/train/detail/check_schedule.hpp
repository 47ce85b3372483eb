// When a check that costs a call or a pass over the model is made.
#pragma once

#include <bit>
#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// Whether it is due in this step, counted from 1. Often at first, where most mistakes are made.
[[nodiscard]] inline bool is_check_due(std::uint64_t step) noexcept {
  return std::has_single_bit(step) || step % 64 == 0;
}

}  // namespace lockstep::detail
