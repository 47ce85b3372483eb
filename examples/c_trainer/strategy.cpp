// The only file that includes the networking. It is slow to compile, and never changes.
#include "strategy.hpp"

#include <lockstep/strategy/with_strategy.hpp>

void run_under(std::string_view strategy, const std::function<void(CpuReplica&)>& train) {
  lockstep::with_strategy<lockstep::Cpu>(strategy, train);
}
