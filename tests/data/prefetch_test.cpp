// The background threads: order, bounds, exceptions, and their end.
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <latch>
#include <lockstep/data/distribute.hpp>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <string>
#include <thread>

#include "data/loops.hpp"
#include "support/checks.hpp"
#include "support/forwarding_replica.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// Gives 0, 1, 2 and so on, and shows how many it has given.
auto counting(std::atomic<int>& given, int count) {
  return [&given, count] { return given < count ? std::optional{given++} : std::nullopt; };
}

void wait_until_reaches(const std::atomic<int>& count, int goal) {
  while (count < goal) std::this_thread::yield();
}

/// Counts the threads that have used it and are still alive.
struct LivingThreads {
  static void enter() { thread_local const LivingThreads mark; }
  LivingThreads() { ++count; }
  LivingThreads(const LivingThreads&) = delete;
  LivingThreads& operator=(const LivingThreads&) = delete;
  ~LivingThreads() { --count; }
  static inline std::atomic<int> count = 0;
};

/// A replica that notes a call from any thread but its own.
class OneThreadReplica : public ForwardingReplica<OneThreadReplica> {
 public:
  using ForwardingReplica::ForwardingReplica;

  void execute(const Request& request) {
    if (std::this_thread::get_id() != own_thread_) Process::say("a collective on another thread");
    inner().execute(request);
  }

 private:
  std::thread::id own_thread_ = std::this_thread::get_id();
};

}  // namespace

TEST_CASE("threads map at the same time and keep the order, and only the loop's thread makes collective calls") {
  const auto lines = on_threads(2, [](CpuReplica& inner) {
    OneThreadReplica replica{inner};
    std::latch all_at_once{3};
    auto data =
        distribute(replica, std::views::iota(0, 14), {.global_batch = 6, .prefetch = 2, .map_threads = 3}, [&](int id) {
          if (id < 6) all_at_once.arrive_and_wait();
          std::this_thread::sleep_for(1ms * (2 - (id % 3)));
          return 10 * id;
        });
    return batches_of(data);
  });
  CHECK(lines == Lines{"[0 10 20][60 70 80][120]", "[30 40 50][90 100 110][130]"});
}

TEST_CASE("prefetch runs a bounded way ahead, is not in the position, and loses nothing at a break") {
  CHECK(alone([](CpuReplica& replica) {
          std::atomic<int> given = 0;
          auto data = distribute(replica, counting(given, 11), {.global_batch = 2, .prefetch = 3}, [](int id) {
            LivingThreads::enter();
            return id;
          });
          std::string all;
          for (const auto& batch : data) {
            wait_until_reaches(given, 8);
            std::this_thread::sleep_for(20ms);  // time to go too far
            all = detail::text("step ", batch.step, ", ", LivingThreads::count.load(), " thread; ");
            break;
          }
          all += detail::text(LivingThreads::count.load(), " threads, read ", given.load(), ", consumed ",
                              data.position().examples, " ");
          all += batches_of(data | std::views::take(2));
          all += detail::text(" consumed ", data.position().examples, " ");
          return all + batches_of(data);
        }) == "step 0, 1 thread; 0 threads, read 8, consumed 2 [2 3][4 5] consumed 6 [6 7][8 9][10]");
}

TEST_CASE("a shuffle buffer holds no more than it is told") {
  CHECK(alone([](CpuReplica& replica) {
          std::atomic<int> given = 0;
          auto data =
              distribute(replica, counting(given, 1000), {.global_batch = 1, .shuffle_seed = 1, .shuffle_buffer = 16});
          int most = 0;
          for (const auto& batch : data) most = std::max(most, given - static_cast<int>(batch.step));
          return detail::text(most);
        }) == "16");
}

TEST_CASE("the earliest exception of a map or a source comes in place of its batch, and the position stays") {
  for (const int threads : {0, 1, 4}) {
    CAPTURE(threads);
    CHECK(alone([=](CpuReplica& replica) {
            const DataOptions options{.global_batch = 4, .prefetch = threads, .map_threads = std::max(threads, 1)};
            std::atomic<bool> is_broken = true;
            auto mapped = distribute(replica, std::views::iota(0, 10), options, [&](int id) {
              if (id == 5) std::this_thread::sleep_for(10ms);
              if (id >= 5 && is_broken) throw std::out_of_range{std::to_string(id)};
              return id;
            });
            auto read = distribute(
                replica,
                [next = 0]() mutable { return next == 9 ? throw std::out_of_range{"read"} : std::optional{next++}; },
                options);
            std::string all;
            for (DistributedDataset<int>* data : {&mapped, &read}) {
              try {
                all += batches_of(*data);
              } catch (const std::out_of_range& error) {
                all += detail::text(error.what(), " at step ", data->position().step, ", ");
              }
            }
            is_broken = false;
            return all + batches_of(mapped);
          }) == "5 at step 1, read at step 2, [4 5 6 7][8 9]");
  }
}

TEST_CASE("a map's exception on one worker reaches the others") {
  const auto lines = Job{
      Layout::processes(2), [](CpuReplica& replica) {
        return batches_of(distribute(replica, std::views::iota(0, 100), {.global_batch = 2, .prefetch = 4},
                                     [](int id) { return id == 7 ? throw std::runtime_error{"bad image"} : id; }));
      }}.finish();
  check_message(lines.at(0), {"ReplicaFailed: ", "replica 1", "bad image"});
  CHECK(lines.at(1).ends_with(": bad image"));
}

TEST_CASE("a collective call from a source or a map is an error, and the job goes on") {
  const auto lines = on_threads(2, [](CpuReplica& replica) {
    const auto source = [&] { return std::optional{replica.all_reduce(1)}; };
    const auto map = [&](int id) { return replica.all_reduce(id); };
    const Lines errors{
        outcome_of([&] { return batches_of(distribute(replica, source, {.global_batch = 2}) | std::views::take(1)); }),
        outcome_of([&] { return batches_of(distribute(replica, std::views::iota(0, 2), {.global_batch = 2}, map)); })};
    return joined(errors) + detail::text(replica.all_reduce(1));
  });
  REQUIRE(lines.size() == 6);
  for (const std::size_t line : {0U, 1U, 3U, 4U})
    check_message(lines[line], {"ConfigError: ", "made a collective call"});
  CHECK(lines[2] == "2");
}

TEST_CASE("seeking in a stream maps nothing that it passes, forward or back") {
  CHECK(alone([](CpuReplica& replica) {
          int mapped = 0;
          auto data = distribute(
              replica, [] { return std::views::iota(0, 5); }, {.global_batch = 2},
              [&](int id) {
                ++mapped;
                return id;
              });
          data.seek(7);
          std::string all = batches_of(data.repeat() | std::views::take(3));
          data.seek(2);
          all += batches_of(data);
          return all + detail::text(mapped);
        }) == "[2 3][4][0 1][4]6");
}

TEST_CASE("a seek passes over a bad example that was prefetched") {
  CHECK(alone([](CpuReplica& replica) {
          std::atomic<int> given = 0;
          auto data = distribute(replica, counting(given, 6), {.global_batch = 1, .prefetch = 3},
                                 [](int id) { return id == 1 ? throw DataError{"bad"} : id; });
          for ([[maybe_unused]] const auto& batch : data | std::views::take(1)) wait_until_reaches(given, 4);
          data.seek(2);
          return batches_of(data);
        }) == "[2][3][4][5]");
}

TEST_CASE("a forked child that leaves the loop neither hangs nor disturbs its parent") {
  CHECK(alone([](CpuReplica& replica) {
          ::pid_t child = -1;
          std::string all;
          const std::string error = outcome_of([&] {
            std::atomic<int> given = 0;
            for (const auto& batch : distribute(replica, counting(given, 6), {.global_batch = 2, .prefetch = 1})) {
              all += batches_of(std::span{&batch, 1});
              if (batch.step == 0) child = ::fork();
            }
            return "";
          });
          if (child == 0) ::_exit(error.find("forked child") == std::string::npos ? 1 : 0);
          int status = -1;
          ::waitpid(child, &status, 0);
          return all + error + detail::text(status);
        }) == "[0 1][2 3][4 5]0");
}

}  // namespace lockstep::test
