#include "common/strategies.hpp"

#include <lockstep/strategy/with_strategy.hpp>

namespace common {

std::vector<std::any> run_any(const Layout& layout, const std::function<std::any(Replica&)>& function) {
  return lockstep::with_strategy<lockstep::Cpu>(layout.distribute, function, {.replicas = layout.replicas});
}

}  // namespace common
