#include "doubles/scheduler.hpp"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <thread>
#include <utility>

#include "doubles/memory.hpp"

namespace lockstep::doubles {
namespace {

using State = Operation::State;
using std::chrono::microseconds;

// Ranks in other processes cannot signal our condition variables, so no wait is longer than this.
constexpr microseconds kTick{1000};

struct Schedule {
  Operations unfinished;  // oldest first
  std::vector<std::function<bool()>> attempts;
  std::uint64_t serials = 0;
  std::uint64_t searches = 0;
  int stalled_threads = 0;
  std::condition_variable progressed;

  std::thread background;
  pid_t background_process = 0;
  std::condition_variable wake_background;
  bool background_is_idle = false;
  bool exiting = false;
};

Schedule& shared() { return lasting<Schedule>(); }

bool all_done(const Operations& operations) { return std::all_of(operations.begin(), operations.end(), is_done); }
bool is_marker(const Operation& operation) { return !operation.work && !operation.collective; }
bool is_waiting(const OperationPtr& operation) { return operation->state == State::waiting_for_ranks; }

bool can_run(const Operation& operation) {
  if (operation.state == State::waiting_for_ranks) return operation.collective->can_finish();
  return operation.state == State::queued && all_done(operation.after);
}

template <class Predicate>
Operations unfinished_where(const Predicate& holds) {
  Operations found;
  for (const OperationPtr& operation : shared().unfinished) {
    if (holds(*operation)) found.push_back(operation);
  }
  return found;
}

Operations awaited_collectives() {
  return unfinished_where([](const Operation& operation) {
    return operation.collective && operation.state == State::queued && operation.collective->is_awaited();
  });
}

void complete(const OperationPtr& operation) {
  operation->state = State::done;
  operation->done_at = Clock::now();
  operation->work = nullptr;
  operation->collective = nullptr;
  operation->after.clear();
  Operations& unfinished = shared().unfinished;
  unfinished.erase(std::find(unfinished.begin(), unfinished.end(), operation));
  shared().progressed.notify_all();
}

void run_host_function(const OperationPtr& operation) {
  std::thread{[operation] {
    this_thread.in_queued_work = true;
    operation->work();
    const Lock lock{machine().mutex};
    complete(operation);
  }}.detach();
}

/// A GPU need not have room for two kernels that wait, and its peers may each have begun the other.
void require_alone(const Operation& collective) {
  for (const OperationPtr& other : shared().unfinished) {
    if (other->device == collective.device && is_waiting(other))
      broken_rule("nothing orders the kernels of two communicators on one GPU");
  }
}

void run(Lock& lock, const OperationPtr& operation) {
  if (is_marker(*operation) || device_at(operation->device).fault != cudaSuccess) return complete(operation);
  const bool starts = std::exchange(operation->state, State::running) == State::queued;
  if (operation->is_host_function) return run_host_function(operation);
  if (starts && operation->collective) require_alone(*operation);
  run_on_device(lock, operation->device, [&] {
    if (!operation->collective) return operation->work();
    return starts ? operation->collective->start() : operation->collective->finish();
  });
  if (!operation->collective || !starts) return complete(operation);
  operation->state = State::waiting_for_ranks;
  shared().progressed.notify_all();
}

// The late schedule searches depth first, newest first: a consumer that lacks a dependency overtakes its producer,
// even from behind older work on its own stream.
OperationPtr choose(Operations stack, bool markers_only = false) {
  const std::uint64_t search = ++shared().searches;
  Operations runnable;
  while (!stack.empty()) {
    OperationPtr operation = std::move(stack.back());
    stack.pop_back();
    if (is_done(operation) || std::exchange(operation->last_search, search) == search) continue;
    stack.insert(stack.end(), operation->after.begin(), operation->after.end());
    if ((markers_only && !is_marker(*operation)) || !can_run(*operation)) continue;
    if (!knobs().seed) return operation;
    runnable.push_back(std::move(operation));
  }
  return runnable.empty() ? nullptr : runnable[random_below(runnable.size())];
}

bool run_one(Lock& lock, const Operations& goals, bool markers_only = false) {
  const OperationPtr next = choose(goals, markers_only);
  if (next) run(lock, next);
  return next != nullptr;
}

bool run_one_unasked(Lock& lock) {
  if (run_one(lock, awaited_collectives())) return true;
  const auto overdue = Clock::now() - knobs().unasked_delay;
  for (const OperationPtr& operation : shared().unfinished) {
    if (operation->queued_at > overdue) break;
    if (!can_run(*operation)) continue;
    // A forgotten marker is no reason to hurry anything else.
    return run_one(lock, is_marker(*operation) ? Operations{operation} : shared().unfinished);
  }
  return false;
}

void work_in_background() {
  Schedule& schedule = shared();
  Lock lock{machine().mutex};
  while (!schedule.exiting) {
    std::erase_if(schedule.attempts, [](const auto& attempt) { return attempt(); });
    if (run_one_unasked(lock)) continue;
    schedule.background_is_idle = schedule.unfinished.empty() && schedule.attempts.empty();
    schedule.wake_background.wait_for(lock, schedule.background_is_idle ? 1000 * kTick : kTick);
  }
}

// No kernel may run while static objects are destroyed, and ThreadSanitizer pauses for a second if a thread is left.
void stop_background() {
  Schedule& schedule = shared();
  if (schedule.background_process != ::getpid() || this_thread.in_queued_work) return;
  Lock lock{machine().mutex};
  schedule.exiting = true;
  schedule.wake_background.notify_one();
  lock.unlock();
  schedule.background.join();
}

void rouse_background() {
  Schedule& schedule = shared();
  if (std::exchange(schedule.background_is_idle, false)) schedule.wake_background.notify_one();
  if (schedule.background_process != 0) return;
  schedule.background_process = ::getpid();
  schedule.background = std::thread{work_in_background};
  std::atexit(stop_background);
}

}  // namespace

void schedule(const OperationPtr& operation) {
  if (const auto prepare = std::exchange(operation->prepare, nullptr)) prepare(operation);
  Operations& after = operation->after;
  std::erase_if(after, is_done);
  std::sort(after.begin(), after.end(), [](const auto& a, const auto& b) { return a->serial < b->serial; });
  operation->serial = ++shared().serials;
  operation->queued_at = Clock::now();
  shared().unfinished.push_back(operation);
  rouse_background();
}

Operations unfinished_on(int device) {
  return unfinished_where([&](const Operation& operation) { return operation.device == device; });
}

bool advance(Lock& lock, const Operations& goals) {
  // A collective also depends on the parts of the other ranks, some of which may be in this process.
  while (!all_done(goals)) {
    if (!run_one(lock, goals) && !run_one(lock, awaited_collectives())) return false;
  }
  return true;
}

bool query(Lock& lock, const Operations& goals) {
  bool is_first = false;
  for (const OperationPtr& goal : goals) is_first |= !is_done(goal) && !std::exchange(goal->was_queried, true);
  if (is_first) {
    while (run_one(lock, goals, true)) {
    }
    return all_done(goals);
  }
  if (advance(lock, goals)) return true;
  yield(lock);  // there may be more polling ranks than cores
  return false;
}

void wait_for(Lock& lock, const Operations& goals) {
  wait_until(lock, [&] { return advance(lock, goals); });
}

void wait_until(Lock& lock, const std::function<bool()>& condition) {
  constexpr int kEagerRounds = 20;
  microseconds pause{20};
  for (int round = 0; !condition();) {
    if (round < kEagerRounds) {
      ++round;
      yield(lock);
    } else {
      shared().progressed.wait_for(lock, pause);
      pause = std::min(pause + pause / 4, kTick);
    }
  }
}

void yield(Lock& lock) {
  lock.unlock();
  std::this_thread::yield();
  lock.lock();
}

void run_at_random(Lock& lock) {
  while (random_below(2) == 0 && run_one(lock, shared().unfinished)) {
  }
}

void keep_trying(std::function<bool()> attempt) {
  shared().attempts.push_back(std::move(attempt));
  rouse_background();
}

void stall_in_driver(Lock& lock, const Operations& goals) {
  ++shared().stalled_threads;
  wait_until(lock, [&] {
    // A real GPU would have started the collectives by now, unless a host function holds them back.
    const Operations collectives = unfinished_where([](const Operation& other) { return other.collective != nullptr; });
    advance(lock, collectives);
    if (!advance(lock, goals)) return false;
    return std::none_of(collectives.begin(), collectives.end(), [](const OperationPtr& collective) {
      return is_waiting(collective) || collective->state == State::running;
    });
  });
  --shared().stalled_threads;
}

bool driver_is_stalled() { return shared().stalled_threads != 0; }

}  // namespace lockstep::doubles
