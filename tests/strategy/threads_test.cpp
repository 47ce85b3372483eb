// Several of the user's threads on one replica.
#include <doctest/doctest.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/require_same.hpp>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

using Call = std::function<void(CpuReplica&)>;

constexpr const char* kTwoThreads = "lockstep: two threads are in calls on one replica at once";

std::vector<Call> every_kind_of_call() {
  return {[](CpuReplica& replica) { replica.barrier(); },
          [](CpuReplica& replica) { static_cast<void>(replica.all_reduce(1.0F)); },
          [](CpuReplica& replica) { static_cast<void>(replica.all_gather(std::vector<int>(2))); },
          [](CpuReplica& replica) { static_cast<void>(allocate<float>(replica, 2)); },
          [](CpuReplica& replica) { require_same(replica, {{"seed", 1}}); },
          [](CpuReplica& replica) {
            std::vector<float> values(2);
            replica.start(CallGroup{}.all_reduce(values)).wait();
          }};
}

std::string result_of(const Call& call, CpuReplica& replica) {
  try {
    call(replica);
    return "returned";
  } catch (const ConfigError& error) {
    return error.what();
  }
}

/// A user's own model, whose calls last until the job has failed.
struct SlowReplica : ReplicaInterface<SlowReplica> {
  using device_type = Cpu;

  static int rank() { return 0; }
  static int size() { return 2; }
  static int local_rank() { return 0; }
  static int local_size() { return 1; }
  Cpu& device() { return cpu; }
  [[nodiscard]] Context* context() const { return &own; }
  static std::shared_ptr<std::byte> allocate_bytes(std::size_t /*bytes*/) { return nullptr; }

  void execute(const Request& /*request*/) {
    is_inside = true;
    is_inside.notify_all();
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds{1})) own.throw_if_failed();
  }

  Cpu cpu;
  std::atomic<bool> is_inside{false};
  mutable Context own;
};

}  // namespace

TEST_CASE("two threads in one replica at once fail the job, with an error that says so") {
  for (const Layout& layout : {Layout::threads(2), Layout::processes(2), Layout::tcp(2)}) {
    for (const Call& call : every_kind_of_call()) {
      // The chief makes no call, so the first of the other's two is still going on when the second begins.
      const Body body = [&](CpuReplica& replica) {
        while (replica.is_chief()) {
          replica.context()->throw_if_failed();
          std::this_thread::sleep_for(std::chrono::milliseconds{1});
        }
        auto other = std::async(std::launch::async, [&] { return result_of(call, replica); });
        const std::string own = result_of(call, replica);
        if (own != other.get() || !own.starts_with(kTwoThreads)) Process::say("the threads got " + own);
        return own;
      };
      const auto lines = Job{layout, body}.finish();
      CHECK(lines.size() == layout.workers.size());
      for (const std::string& line : lines) check_message(line, {std::string{"ConfigError: "} + kTwoThreads});
    }
  }
}

TEST_CASE("a user's own replica with a context refuses a second thread too") {
  for (const Call& call : every_kind_of_call()) {
    SlowReplica replica;
    CpuReplica any{replica};
    auto first = std::async(std::launch::async, [&] { return result_of(every_kind_of_call().front(), any); });
    replica.is_inside.wait(false);
    check_message(result_of(call, any), {kTwoThreads});
    check_message(first.get(), {kTwoThreads});
  }
}

TEST_CASE("threads may take turns, also while a started call goes on") {
  const Body body = [](CpuReplica& replica) {
    std::mutex turn;
    std::vector<int> ones(100);
    PendingHostGroup pending;
    int total = 0;
    const auto work = [&] {
      for (int round = 0; round < 20; ++round) {
        const std::scoped_lock lock{turn};
        pending.wait();
        total += ones.back() + replica.all_reduce(1);
        ones.assign(ones.size(), 1);
        pending = replica.start(CallGroup{}.all_reduce(ones));
      }
    };
    auto other = std::async(std::launch::async, work);
    work();
    other.get();
    return std::to_string(total);
  };
  check_all(Job{Layout::mixed(), body}.finish(), 4, std::to_string((40 + 39) * 4));
}

}  // namespace lockstep::test
