// The one C++20 file of the project.
#include "shim.h"

#include <cstdio>
#include <exception>
#include <lockstep/strategy/with_strategy.hpp>
#include <span>
#include <stdexcept>
#include <string>

using CpuReplica = lockstep::AnyReplica<lockstep::Cpu>;

struct lockstep_replica {
  CpuReplica any;
  std::exception_ptr error;  // no exception may cross C's frames, so it waits here until `train` has returned
};

namespace {

int status_of(lockstep_replica* replica, const auto& call) {
  try {
    call();
    return 0;
  } catch (...) {
    if (!replica->error) replica->error = std::current_exception();
    return 1;
  }
}

}  // namespace

int lockstep_run(const char* strategy, int (*train)(lockstep_replica* replica, void* context), void* context) try {
  lockstep::with_strategy<lockstep::Cpu>(strategy, [&](CpuReplica& any) {
    lockstep_replica replica{any, nullptr};
    const int status = train(&replica, context);
    if (replica.error) std::rethrow_exception(replica.error);
    if (status != 0) throw std::runtime_error{"train returned " + std::to_string(status)};
  });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

int lockstep_rank(const lockstep_replica* replica) { return replica->any.rank(); }
int lockstep_size(const lockstep_replica* replica) { return replica->any.size(); }

int lockstep_broadcast(lockstep_replica* replica, float* values, size_t count) {
  return status_of(replica, [&] { replica->any.broadcast(std::span{values, count}); });
}

int lockstep_all_reduce(lockstep_replica* replica, float* values, size_t count) {
  return status_of(replica, [&] { replica->any.all_reduce(std::span{values, count}); });
}
