// What replicas do in the tests of a running job, and how a test keeps step with them.
#pragma once

#include <doctest/doctest.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <chrono>
#include <cstddef>
#include <lockstep/base/file.hpp>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/log.hpp>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "support/job.hpp"

namespace lockstep::test {

/// What a loaded machine may add to a deadline that a test asserts.
inline constexpr std::chrono::seconds kSlack{3};

/// Holds processes that were forked after it was made, until any of them opens it.
class Gate {
 public:
  void open() const { ::eventfd_write(event_.get(), 1); }

  void wait() const {
    pollfd opened{.fd = event_.get(), .events = POLLIN, .revents = 0};
    while (::poll(&opened, 1, -1) != 1) {
    }
  }

 private:
  detail::File event_{::eventfd(0, EFD_CLOEXEC)};
};

/// A log sink that sends each warning to the parent.
inline void say_warnings(LogLevel level, std::string_view line) {
  if (level == LogLevel::warning) Process::say(std::string{line});
}

inline void sum_floats(CpuReplica& replica, std::size_t count) {
  std::vector<float> values(count);
  replica.all_reduce(values);
}

/// Tells the parent, once for each worker, when all links are open.
inline void say_running(CpuReplica& replica) {
  replica.barrier();
  if (replica.local_rank() == 0) Process::say("running");
}

/// Waits until each of the job's workers has said that.
inline void await_start(Job& job) {
  for (std::size_t worker = 0; worker < job.workers(); ++worker) REQUIRE(job.worker(worker).next_line() == "running");
}

/// Reduces flat out, by every algorithm, until something fails.
inline std::string reduce_for_ever(CpuReplica& replica) {
  auto shared = allocate<float>(replica, 100'000);
  say_running(replica);
  for (;;) {
    replica.all_reduce(shared);
    sum_floats(replica, 100'000);
    sum_floats(replica, 1);
  }
}

/// The same at a pace that leaves the cores to other jobs.
inline std::string reduce_now_and_then(CpuReplica& replica) {
  say_running(replica);
  for (;;) {
    sum_floats(replica, 1000);
    std::this_thread::sleep_for(std::chrono::milliseconds{10});
  }
}

}  // namespace lockstep::test
