#include <doctest/doctest.h>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <lockstep/train/recovery.hpp>
#include <string>
#include <vector>

#include "support/forwarding_replica.hpp"
#include "support/scratch.hpp"
#include "train/checkpoint_files.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

/// Counts to 30, and says where it began and ended. `before` comes before each step.
std::string count_to_thirty(CpuReplica& replica, const std::string& folder, const std::function<void(int)>& before) {
  int count = 0;
  std::uint8_t twice = 0;
  const auto take_first = [&](const std::vector<std::string>& saved) {
    twice = static_cast<std::uint8_t>(saved.at(0).at(0));
  };
  Recovery recovery{{replica, TensorList{}.replicated("count", count).own("twice", twice, take_first)},
                    {.folder = folder,
                     .save_every = 12,
                     .commit_every = 5,
                     .checkpoints = {.keep_last = 9, .settings = {{"seed", 1}}}}};
  const int first = count;
  expect(recovery.start().step == static_cast<std::uint64_t>(first) && recovery.has_resumed() == (first != 0));
  expect(twice == 2 * first && recovery.start().position.epoch == recovery.start().step);
  const auto position = [&] { return DataPosition{.epoch = static_cast<std::uint64_t>(count)}; };
  while (count < 30) {
    before(count);
    count += replica.all_reduce(1, max);
    twice += 2;
    if (recovery.stops_after(count, position())) break;
  }
  recovery.save(count, position());
  return detail::text(first, " to ", count);
}

void nothing(int /*count*/) {}

Job elastic_job(std::size_t workers, const Body& body) {
  const Options options{
      .join_timeout = std::chrono::seconds{6}, .liveness_timeout = std::chrono::seconds{2}, .log = ignore_log};
  return {workers, [=](const std::vector<std::string>& addresses, std::size_t rank) {
            return run_elastic(addresses, rank, true, {1, 256}, options, body);
          }};
}

}  // namespace

TEST_CASE("Recovery saves when due, stops all replicas on one's signal, and resumes on others") {
  const Scratch scratch;
  const Body signalled = [&](CpuReplica& replica) {
    return count_to_thirty(replica, scratch.folder(), [&](int count) {
      if (count == 14 && replica.rank() == 2) static_cast<void>(::raise(SIGTERM));
    });
  };
  check_all(Job{Layout::mixed(), signalled}.finish(), 4, "0 to 15");
  const Body plain = [&](CpuReplica& replica) { return count_to_thirty(replica, scratch.folder(), nothing); };
  check_all(Job{Layout{"single", {{1}}}, plain}.finish(), 1, "15 to 30");
  check_all(Job{Layout::threads(2), plain}.finish(), 2, "30 to 30");
  CHECK(steps_in(scratch.folder()) == std::vector{12, 15, 24, 30});

  check_all(Job{Layout::threads(2), [](CpuReplica& replica) { return count_to_thirty(replica, "", nothing); }}.finish(),
            2, "0 to 30");
  check_refused(
      Layout::threads(2),
      [&](CpuReplica& replica) { count_to_thirty(replica, replica.is_chief() ? scratch.folder() : "", nothing); },
      {"ConfigError", R"("has a folder" is true on replica 0, but false)"});
}

TEST_CASE("under Recovery an elastic job goes on from its commit, and remembers a signal from the group before") {
  const Scratch scratch;
  Job job = elastic_job(3, [&](CpuReplica& replica) {
    return count_to_thirty(replica, scratch.folder(), [&](int count) {
      if (count == 17 && replica.size() == 3) static_cast<void>(::raise(replica.is_chief() ? SIGKILL : SIGTERM));
    });
  });
  for (const std::size_t rank : {1U, 2U}) CHECK(lines_of(job.worker(rank).finish()) == Names{"15 to 16"});
  CHECK(steps_in(scratch.folder()) == std::vector{12, 16});
}

TEST_CASE("an elastic job that gives up saves its last commit, unless a checkpoint is as new") {
  const Scratch later;
  const Scratch earlier;
  const auto losing_chief_at = [](const Scratch& scratch, int step) {
    return [&scratch, step](CpuReplica& replica) {
      return count_to_thirty(replica, scratch.folder(), [&](int count) {
        if (count == step && replica.is_chief()) static_cast<void>(::raise(SIGKILL));
      });
    };
  };
  Job ahead = elastic_job(2, losing_chief_at(later, 22));
  Job behind = elastic_job(2, losing_chief_at(earlier, 13));
  for (Job* const job : {&ahead, &behind}) check_message(job->worker(1).finish(), {"PeerLost"});
  CHECK(steps_in(later.folder()) == std::vector{12, 20});
  CHECK(steps_in(earlier.folder()) == std::vector{12});
  check_all(
      Job{Layout::threads(2), [&](CpuReplica& replica) { return count_to_thirty(replica, later.folder(), nothing); }}
          .finish(),
      2, "20 to 30");
}

TEST_CASE("a later group leaves alone a folder that was replaced, whoever its chief is") {
  for (const int lost : {0, 2}) {
    const Scratch scratch;
    const std::string folder = scratch.path("a");
    Job job = elastic_job(3, [&](CpuReplica& replica) {
      return count_to_thirty(replica, folder, [&](int count) {
        if (count != 17 || replica.size() != 3 || replica.rank() != lost) return;
        std::filesystem::remove_all(folder);
        std::filesystem::create_directory(folder);
        static_cast<void>(::raise(SIGKILL));
      });
    });
    CHECK(has(job.worker(1).finish(), "has been replaced"));
    CHECK(steps_in(folder).empty());
  }
}

}  // namespace lockstep::test
