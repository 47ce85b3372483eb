// Workers are started one by one, so a flag is easily changed for only some of them.
#pragma once

#include <lockstep/core/concepts.hpp>
#include <sstream>
#include <stdexcept>
#include <string_view>

namespace common {

/// Collective. @throws std::runtime_error naming the setting, if this replica's differs from the chief's.
template <lockstep::Replica R, class Number>
void require_same(R& replica, std::string_view name, Number mine) {
  const Number chiefs = replica.broadcast(mine);
  if (mine == chiefs) return;
  std::ostringstream message;
  message.precision(15);
  message << name << " is " << mine << " on replica " << replica.rank() << ", but " << chiefs
          << " on the chief; all workers need the same";
  throw std::runtime_error{message.str()};
}

}  // namespace common
