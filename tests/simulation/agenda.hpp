// The virtual clock, and the processes whose events it orders.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <ostream>
#include <utility>
#include <vector>

#include "simulation/dice.hpp"

namespace lockstep::simulation {

using Task = std::function<void()>;

inline constexpr TimePoint kNever = TimePoint{} + kForever;

/// The shortest timer, so that a worker that spins cannot stop the clock.
inline constexpr Duration kTimerGrain = 1ms;

/// What the operating system knows of a worker.
struct Process {
  std::size_t id = 0;
  std::size_t host = 0;
  bool is_alive = true;
  int freezes = 0;
  std::vector<Task> backlog{};  ///< What came due while it was frozen.
};

class Agenda {
 public:
  /// `trace` may be null.
  explicit Agenda(std::ostream* trace) : trace_{trace} {}

  [[nodiscard]] TimePoint now() const { return now_; }

  /// Tasks for the same moment run in the order of these calls. One for `process` needs it alive, and waits for it to
  /// thaw.
  void at(TimePoint when, Task task, Process* process = nullptr) {
    if (when >= kNever) return;
    events_.push_back({std::max(when, now_), ++scheduled_, std::move(task), process});
    std::ranges::push_heap(events_, IsLater{});
  }

  void after(Duration pause, Task task, Process* process = nullptr) { at(now_ + pause, std::move(task), process); }

  /// At once, unless `process` is frozen or dead.
  static void perform(Task task, Process* process) {
    if (process != nullptr && process->freezes > 0) {
      process->backlog.push_back(std::move(task));
    } else if (process == nullptr || process->is_alive) {
      task();
    }
  }

  void freeze(Process& process, Duration length) {
    ++process.freezes;
    after(length, [&process] {
      --process.freezes;
      for (Task& task : std::exchange(process.backlog, {})) perform(std::move(task), &process);
    });
  }

  /// Until nothing is left to do, or `end`.
  void run(TimePoint end) {
    while (!events_.empty() && events_.front().when <= end) {
      std::ranges::pop_heap(events_, IsLater{});
      Event next = std::move(events_.back());
      events_.pop_back();
      now_ = next.when;
      perform(std::move(next.task), next.process);
    }
  }

  template <class... Parts>
  void trace(const Process& process, const Parts&... parts) const {
    if (trace_ == nullptr) return;
    *trace_ << text(now_.time_since_epoch() / 1ms, " ms\tprocess ", process.id, " ", parts..., "\n");
  }

 private:
  struct Event {
    TimePoint when;
    std::uint64_t order;
    Task task;
    Process* process;
  };

  struct IsLater {
    bool operator()(const Event& one, const Event& other) const {
      return one.when != other.when ? one.when > other.when : one.order > other.order;
    }
  };

  std::ostream* trace_;
  TimePoint now_;
  std::uint64_t scheduled_ = 0;
  std::vector<Event> events_;  // a heap
};

}  // namespace lockstep::simulation
