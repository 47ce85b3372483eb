// Decides when queued work runs. The work of all streams is one dependency graph, and mostly runs on the thread that
// asks for it. All functions need the machine's mutex; those that are given the lock release it at times.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "doubles/machine.hpp"

namespace lockstep::doubles {

/// A kernel that waits for other ranks. It is split in two so that no thread has to do the waiting.
class Collective {
 public:
  virtual ~Collective() = default;
  virtual void start() = 0;
  [[nodiscard]] virtual bool can_finish() const = 0;
  virtual void finish() = 0;
  /// Whether another rank has started its part.
  [[nodiscard]] virtual bool is_awaited() const = 0;
};

struct Operation;
using OperationPtr = std::shared_ptr<Operation>;
using Operations = std::vector<OperationPtr>;

/// With neither `work` nor `collective`, it only marks a place in a stream.
struct Operation {
  enum class State { queued, running, waiting_for_ranks, done };

  std::function<void()> work;
  bool is_host_function = false;
  std::unique_ptr<Collective> collective;
  /// If set, it fills in `collective` and adds to `after`, each time that the operation is really queued.
  std::function<void(const OperationPtr&)> prepare;
  int device = 0;
  Operations after;

  State state = State::queued;
  std::uint64_t serial = 0;
  std::uint64_t last_search = 0;
  bool was_queried = false;
  Clock::time_point queued_at;
  Clock::time_point done_at;
};

inline bool is_done(const OperationPtr& operation) { return !operation || operation->state == Operation::State::done; }

void schedule(const OperationPtr& operation);

[[nodiscard]] Operations unfinished_on(int device);

/// Runs what `goals` depend on, as far as that needs no waiting. Returns whether they are done.
bool advance(Lock& lock, const Operations& goals);

/// The same, but the first query runs no work, so that a caller who ignores the answer sees stale data.
[[nodiscard]] bool query(Lock& lock, const Operations& goals);

void wait_for(Lock& lock, const Operations& goals);
void wait_until(Lock& lock, const std::function<bool()>& condition);

/// Lets other threads in.
void yield(Lock& lock);

/// Runs up to a few operations that nobody has asked for.
void run_at_random(Lock& lock);

/// Has a background thread call `attempt`, with the mutex, until it returns true.
void keep_trying(std::function<bool()> attempt);

/// What allocating, freeing and loading a kernel do: wait for `goals` and for the running collectives of every device,
/// and keep NCCL from launching meanwhile.
void stall_in_driver(Lock& lock, const Operations& goals = {});

[[nodiscard]] bool driver_is_stalled();

}  // namespace lockstep::doubles
