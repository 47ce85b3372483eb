// The half of a strategy that is no template: a worker's replicas, and running a function on them.
#pragma once

#include <cstddef>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/communicator.hpp>
#include <span>

namespace lockstep::detail {

/// A worker of any strategy, on any device. Each strategy's header declares the function that makes its own.
class Worker {
 public:
  using Task = FunctionRef<void(std::size_t local_rank)>;

  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  virtual ~Worker() = default;

  /// One for each local replica, at addresses that never change. In an elastic job, their contents do.
  [[nodiscard]] virtual std::span<const ReplicaSlot> slots() = 0;

  /// Calls `task` for every local replica at once. False if this worker had no part in the job's result.
  virtual bool run(Task task) = 0;

  /// The calling thread is about to drive the only replica, outside `run`. @throws ConfigError if there is no such.
  virtual void enter_only_replica() = 0;
};

}  // namespace lockstep::detail
