// A `DataPosition` inside a record of the codec.
#pragma once

#include <lockstep/data/data_options.hpp>
#include <tuple>

namespace lockstep::detail {

/// Argument-dependent lookup does not find this, so a record joins it to its own list with `std::tuple_cat`.
inline auto fields(DataPosition& m) {
  return std::tie(m.epoch, m.global_step, m.step, m.examples, m.round, m.order, m.layout);
}

}  // namespace lockstep::detail
