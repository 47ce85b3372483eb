// A state's bytes go once to each replica that lacks them, and to no other. They are counted on the links.
#include <doctest/doctest.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/recovery.hpp>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "support/scratch.hpp"
#include "support/traffic.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

constexpr std::size_t kTrafficFloats = 600'000;  // three windows

/// Counts up from `first`.
std::vector<float> counting_floats(std::size_t first, std::size_t count = kTrafficFloats) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), static_cast<float>(first));
  return values;
}

/// What this worker receives in `work`, in hundredths of `kTrafficFloats` floats, rounded down.
std::string percent_received(CpuReplica& replica, const std::function<void()>& work) {
  return std::to_string(static_cast<int>(100 * bytes_received_in(replica, work) / (kTrafficFloats * sizeof(float))));
}

}  // namespace

TEST_CASE("a State sends the chief's tensor only to the replicas that have another") {
  const Body body = [](CpuReplica& replica) {
    std::vector<float> same = counting_floats(5);
    std::vector<float> mixed = counting_floats(replica.rank() % 2 == 0 ? 0 : 9);
    const std::string percent = percent_received(
        replica, [&] { const State state{replica, TensorList{}.replicated("same", same).replicated("mixed", mixed)}; });
    expect(mixed == counting_floats(0));
    return percent;
  };
  CHECK(Job{Layout::tcp(4), body}.finish() == std::vector<std::string>{"0", "100", "0", "100"});
  CHECK(Job{Layout::mixed(), body}.finish() == std::vector<std::string>{"0", "0", "0", "0"});
}

TEST_CASE("restore sends each replica its own slice and bytes, and a replicated tensor only if it has another") {
  const Scratch scratch;
  bool in_parts = false;
  const Body body = [&](CpuReplica& replica) {
    const Shard shard = replica.shard_of(kTrafficFloats);
    const auto rank = static_cast<std::size_t>(replica.rank());
    std::vector<float> whole = counting_floats(1);
    std::vector<float> slice = counting_floats(shard.offset, shard.count);
    std::vector<float> own = counting_floats(rank, kTrafficFloats / 10);
    Checkpoints checkpoints{{replica, TensorList{}
                                          .replicated("whole", whole)
                                          .sliced("slice", slice, Slice::runs({kTrafficFloats}, {shard}))
                                          .own("own", own)},
                            scratch.path(in_parts ? "parts" : "whole"),
                            {.in_parts = in_parts}};
    checkpoints.save(1);
    std::ranges::fill(slice, 0.0F);
    std::ranges::fill(own, 0.0F);
    if (rank == 0 || rank == 2) whole.back() = 0;
    const std::string percent = percent_received(replica, [&] { expect(checkpoints.restore().has_value()); });
    expect(whole == counting_floats(1) && slice == counting_floats(shard.offset, shard.count) &&
           own == counting_floats(rank, own.size()));
    return percent;
  };
  CHECK(Job{Layout::tcp(4), body}.finish() == std::vector<std::string>{"0", "35", "135", "35"});
  in_parts = true;  // replica 0 reads the slices and own bytes, and replica 1 the replicated tensor
  CHECK(Job{Layout::tcp(4), body}.finish() == std::vector<std::string>{"100", "35", "135", "35"});
}

TEST_CASE("replicas with different first weights get one copy from Recovery, at a first start and at a restart") {
  for (const bool in_parts : {false, true}) {
    CAPTURE(in_parts);
    const Scratch scratch;
    const Body body = [&](CpuReplica& replica) {
      std::vector<float> frozen = counting_floats(5);
      std::vector<float> trained = counting_floats(static_cast<std::size_t>(replica.rank()));
      std::optional<Recovery> recovery;
      const double bytes = bytes_received_in(replica, [&] {
        recovery.emplace(replica, TensorList{}.replicated("frozen", frozen).replicated("trained", trained),
                         RecoveryOptions{.folder = scratch.folder(), .checkpoints = {.in_parts = in_parts}});
      });
      expect(frozen == counting_floats(5) && trained == counting_floats(recovery->has_resumed() ? 7 : 0));
      std::ranges::copy(counting_floats(7), trained.begin());
      recovery->save(1);
      const auto percent = static_cast<int>(100 * replica.all_reduce(bytes) / (kTrafficFloats * sizeof(float)));
      return detail::text(recovery->start().step, ": ", percent / 10 * 10, "%");
    };
    check_all(Job{Layout::tcp(3), body}.finish(), 3, "0: 200%");  // two replicas lack it
    check_all(Job{Layout::tcp(3), body}.finish(), 3, "1: 200%");
  }
}

TEST_CASE("a replica that gets nothing of a long transfer keeps making calls, and so sees progress") {
  const Scratch scratch;
  const Body body = [&](CpuReplica& replica) {
    constexpr std::size_t kCount = 4'300'000;  // 17 windows
    const auto calls = [&] { return replica.context()->communicator->calls(); };
    const auto calls_for = [&](std::size_t count) {
      std::vector<float> values(count, replica.rank() == 1 ? 0.F : 1.F);
      const std::uint64_t before = calls();
      const State state{replica, TensorList{}.replicated("values", values)};
      expect(values.front() == 1 && values.back() == 1);
      return calls() - before;
    };
    const std::uint64_t more = calls_for(kCount) - calls_for(1);

    const Shard shard = replica.shard_of(kCount);
    std::vector<float> slice(shard.count, static_cast<float>(replica.rank()));
    Checkpoints checkpoints{{replica, TensorList{}.sliced("slice", slice, Slice::runs({kCount}, {shard}))},
                            scratch.folder()};
    checkpoints.save(1);
    slice.front() = slice.back() = -1;
    expect(checkpoints.restore() && slice.front() == static_cast<float>(replica.rank()) &&
           slice.back() == slice.front());
    return std::to_string(more);
  };
  check_all(Job{Layout::tcp(3), body}.finish(), 3, "2");
}

TEST_CASE("a replica that lacks nothing of a long checkpoint in parts keeps making calls too") {
  const Scratch scratch;
  check_passes(Layout::processes(3), [&](CpuReplica& replica) {
    const auto calls_for = [&](std::size_t count) {
      std::vector<float> values(count, 1);
      float other = 0;
      Checkpoints checkpoints{{replica, TensorList{}.replicated("values", values).replicated("other", other)},
                              scratch.path(std::to_string(count)),
                              {.in_parts = true}};
      checkpoints.save(1);
      if (replica.rank() == 1) values.back() = 0;
      const std::uint64_t before = replica.context()->communicator->calls();
      expect(checkpoints.restore() && values.back() == 1);
      return replica.context()->communicator->calls() - before;
    };
    const std::uint64_t few = calls_for(2);
    expect(calls_for(4'300'000) > few);  // 17 windows
  });
}

TEST_CASE("after a loss the survivors are sent nothing of an unsharded commit, and a new worker what it lacks") {
  const Ports ports{3};
  const auto work = [&](std::size_t seat, bool dies) {
    const Body body = [&](CpuReplica& replica) {
      std::vector<float> frozen = counting_floats(0);
      std::vector<float> trained = counting_floats(seat);  // each process has other first weights
      std::optional<Recovery> recovery;
      const std::string percent = percent_received(replica, [&] {
        recovery.emplace(replica, TensorList{}.replicated("frozen", frozen).replicated("trained", trained));
      });
      if (recovery->has_resumed()) {
        expect(frozen == counting_floats(0) && trained == counting_floats(7));
        Process::say(detail::text(percent, "% among ", replica.size()));
        if (replica.size() == 3) return "done";
      }
      std::ranges::copy(counting_floats(7), trained.begin());
      for (std::uint64_t step = recovery->start().step + 10;; step += 10) {
        expect(!recovery->stops_after(step));
        replica.barrier();
        if (dies) static_cast<void>(::raise(SIGKILL));
      }
    };
    return run_elastic(ports.addresses(), seat, true, {1, 256}, {.transport = Transport::tcp, .log = ignore_log}, body);
  };
  Process chief{[&] { return work(0, false); }};
  Process other{[&] { return work(1, false); }};
  const Process victim{[&] { return work(2, true); }};
  for (Process* const survivor : {&chief, &other}) CHECK(survivor->next_line() == "0% among 2");
  Process replacement{[&] { return work(2, false); }};
  CHECK(lines_of(replacement.finish()) == std::vector<std::string>{"100% among 3", "done"});
  for (Process* const survivor : {&chief, &other})
    CHECK(lines_of(survivor->finish()) == std::vector<std::string>{"0% among 3", "done"});
}

}  // namespace lockstep::test
