// Data sets with the option balance. No test depends on real speeds: each adds minutes to its replicas' clocks.
#include <doctest/doctest.h>

#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <lockstep/base/poll.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/train/group.hpp>
#include <lockstep/train/local_steps.hpp>
#include <optional>
#include <ranges>
#include <thread>
#include <utility>
#include <vector>

#include "data/loops.hpp"
#include "support/forwarding_replica.hpp"
#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using Numbered = DistributedDataset<std::size_t>;

constexpr std::size_t kBalancedSize = 1003;  // 45 batches of 22, and one of 13

/// Makes it seem that this replica has computed for so many times ten seconds, by a wait of minus that length.
void pretend_work(CpuReplica& replica, std::size_t amount) {
  detail::Recorder& recorder = *replica.context()->recorder;
  recorder.block(static_cast<detail::Nanos>(amount) * 10'000'000'000);
  recorder.unblock(0);
}

[[nodiscard]] Numbered numbered(CpuReplica& replica, bool is_stream, DataOptions options) {
  if (!is_stream) return distribute(replica, std::views::iota(std::size_t{0}, kBalancedSize), options);
  const auto make_generator = [] {
    return [next = std::size_t{0}]() mutable { return next < kBalancedSize ? std::optional{next++} : std::nullopt; };
  };
  return distribute(replica, make_generator, options);
}

/// Collective: the whole batch, in the order of the ranks.
[[nodiscard]] std::vector<std::size_t> global_batch_of(CpuReplica& replica, const DataBatch<std::size_t>& batch) {
  std::vector<std::size_t> own;
  for (const auto& micro : batch.micro_batches()) {
    own.insert(own.end(), micro.examples.begin(), micro.examples.begin() + static_cast<std::ptrdiff_t>(micro.valid));
  }
  std::vector<std::size_t> all;
  for (const auto& part :
       detail::ErasedReplica::of(replica).gather_uneven(own, 99, "examples", detail::Purpose::as_named)) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

/// Takes `steps` from both, while replica `slow` is five times as slow, and expects the same global batches. Returns
/// this replica's examples in the last.
std::size_t compare_steps(CpuReplica& replica, Numbered& balanced, Numbered& plain, int steps, int slow) {
  std::size_t own = 0;
  auto expected = plain.repeat().begin();
  for (const auto& batch : balanced.repeat() | std::views::take(steps)) {
    expect(global_batch_of(replica, batch) == global_batch_of(replica, *expected));
    expect(balanced.position() == plain.position() && batch.global_size == expected->global_size);
    expect(balanced.accumulation_steps() == batch.micro_batches().size());
    pretend_work(replica, batch.valid * (replica.rank() == slow ? 5 : 1));
    own = batch.valid;
    ++expected;
  }
  return own;
}

void check_follows_speed(CpuReplica& replica, bool is_stream, DataOptions options) {
  Numbered plain = numbered(replica, is_stream, options);
  options.balance = true;
  options.prefetch = 3 * replica.rank();
  Numbered balanced = numbered(replica, is_stream, options);
  if (options.reproducible) balanced.pad_with(0);
  const auto check_steps = [&](int steps, int slow) {
    expect(compare_steps(replica, balanced, plain, steps, slow) == (replica.rank() == slow ? 2 : 10));
  };
  check_steps(30, 2);
  const DataPosition saved = balanced.position();
  check_steps(30, 0);  // past the epoch's short batch

  // Back, at a time when new shares are decided and not yet in use; and forward, over batches that were read ahead.
  static_cast<void>(compare_steps(replica, balanced, plain, 14, 1));
  for (Numbered* const data : {&balanced, &plain}) data->restore(saved);
  check_steps(7, 1);
  static_cast<void>(compare_steps(replica, balanced, plain, 9, 2));
  for (Numbered* const data : {&balanced, &plain}) data->seek(50);
  check_steps(20, 2);
}

class ReplicaWithoutContext : public ForwardingReplica<ReplicaWithoutContext> {
 public:
  using ForwardingReplica::ForwardingReplica;
  void execute(const Request& request) { inner().execute(request); }
};

void balance_between_local_steps(CpuReplica& replica, const Scratch& scratch) {
  const auto is_ahead = [&] { return std::filesystem::exists(scratch.path("ahead")); };
  const auto slowness = [](int rank, int slow) { return rank == slow ? 5U : 1U; };
  std::vector<float> weights(100);
  LocalSteps outer{replica, TensorList{}.replicated("weights", weights), {.every = 20, .fragments = 2}};
  Numbered data = numbered(replica, false, {.global_batch = 22, .shuffle_seed = 1, .prefetch = 2, .balance = true});
  std::vector<int> visits(kBalancedSize);
  for (const int slow : {2, 0}) {
    for (const auto& batch : data) {
      for (const std::size_t example : batch.examples) ++visits[example];
      if (batch.step == 44) expect(batch.valid == (replica.rank() == slow ? 2 : 10));
      pretend_work(replica, batch.valid * slowness(replica.rank(), slow));
      outer.step(batch.valid);
      // The chief passes two measurements before the others go on.
      if (batch.global_step == 18 && replica.is_chief()) scratch.write("ahead", "");
      if (!replica.is_chief()) expect(detail::poll_until(std::chrono::seconds{20}, is_ahead));
    }
  }
  outer.finish();
  replica.all_reduce(visits);
  expect(visits == std::vector(kBalancedSize, 2));
}

}  // namespace

TEST_CASE("a balanced data set follows speed, and has the global batches and positions of any other") {
  check_passes(Layout::threads(3), [](CpuReplica& replica) {
    check_follows_speed(replica, false, {.global_batch = 22, .shuffle_seed = 1});
    check_follows_speed(replica, true, {.global_batch = 22, .shuffle_seed = 1, .micro_batch = 3});
  });
  check_passes(Layout::tcp(3), [](CpuReplica& replica) {
    check_follows_speed(replica, false, {.global_batch = 22, .reproducible = LogicalShards{13}});
  });
}

TEST_CASE("a balanced data set tells each step's owners of the logical shards, and probes a replica without any") {
  check_passes(Layout::threads(3), [](CpuReplica& replica) {
    Numbered data = numbered(replica, false, {.global_batch = 8, .reproducible = LogicalShards{4}, .balance = true});
    std::vector<std::vector<std::size_t>> seen;
    for (const auto& batch : data) {
      std::size_t shard = batch.shard_bounds[static_cast<std::size_t>(replica.rank())];
      for (const auto& micro : batch.micro_batches()) expect(micro.shard == shard++);
      expect(shard == batch.shard_bounds[static_cast<std::size_t>(replica.rank()) + 1]);
      if (seen.empty() || seen.back() != batch.shard_bounds) seen.push_back(batch.shard_bounds);
      pretend_work(replica, batch.valid * std::array{27U, 11U, 10U}.at(static_cast<std::size_t>(replica.rank())));
    }
    expect(seen == std::vector<std::vector<std::size_t>>{{0, 2, 3, 4}, {0, 0, 2, 4}, {0, 1, 2, 4}, {0, 0, 2, 4}});
  });
}

TEST_CASE("between local steps a data set is balanced without a wait, and gives each example once") {
  const Scratch scratch;
  check_passes(Layout::tcp(3), [&](CpuReplica& replica) { balance_between_local_steps(replica, scratch); });
}

TEST_CASE("balancing adds no collective call") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    const auto calls_with = [&](bool balance) {
      const std::uint64_t before = replica.context()->communicator->calls();
      for (const auto& batch : numbered(replica, false, {.global_batch = 22, .balance = balance}))
        pretend_work(replica, batch.valid * (replica.is_chief() ? 9 : 1));
      return replica.context()->communicator->calls() - before;
    };
    expect(calls_with(true) == calls_with(false));
  });
}

TEST_CASE("in islands of several replicas, each follows its own speed and counts by its examples") {
  check_passes(Layout::threads(4), [](CpuReplica& replica) {
    std::vector<float> weights(1);
    LocalSteps outer{replica,
                     TensorList{}.replicated("weights", weights),
                     {.every = 4, .learning_rate = 1, .momentum = 0, .island = replica.rank() / 2}};
    Numbered data = numbered(replica, false, {.global_batch = 18, .balance = true});
    const auto rank = static_cast<std::size_t>(replica.rank());
    for (const auto& batch : data | std::views::take(52)) {
      pretend_work(replica, batch.valid * std::array{1U, 2U, 5U, 10U}.at(rank));
      const std::size_t in_island = outer.island().all_reduce(batch.valid);
      if (batch.step == 51) {
        expect(batch.valid == std::array{10U, 5U, 2U, 1U}.at(rank) && in_island == (rank < 2 ? 15 : 3));
        if (rank >= 2) weights[0] = 6;
      }
      outer.step(batch.valid);
    }
    outer.finish();
    expect(std::abs(weights[0] - 1) < 1e-6F);
  });
}

TEST_CASE("an island balances a data set of its own") {
  check_passes(Layout::threads(4), [](CpuReplica& replica) {
    std::vector<float> weights(1);
    LocalSteps outer{replica, TensorList{}.replicated("weights", weights), {.island = replica.rank() / 2}};
    for (const auto& batch :
         distribute(outer.island(), std::views::iota(0, 400), {.global_batch = 20, .balance = true})) {
      pretend_work(replica, batch.valid * (replica.rank() == 3 ? 9 : 1));
      if (batch.step == 19)
        expect(batch.valid == std::array{10U, 10U, 18U, 2U}.at(static_cast<std::size_t>(replica.rank())));
      outer.step(batch.valid);
    }
    outer.finish();
  });
}

TEST_CASE("where the host runs ahead of the work, islands are timed from one fragment to the next") {
  check_passes(Layout::threads(3), [](CpuReplica& replica) {
    std::vector<float> weights(9);
    LocalSteps outer{replica,
                     TensorList{}.replicated("weights", weights),
                     {.every = 20, .fragments = 2, .island = replica.rank() / 2}};
    std::size_t enqueued = 0;
    for (const auto& batch :
         detail::distribute_from(detail::ErasedReplica::of(replica), /*has_streams=*/true, std::views::iota(0, 2200),
                                 {.global_batch = 22, .balance = true}, detail::Unmapped{})) {
      // The chief seems fast, but shares its island's pace.
      enqueued += batch.valid * std::array{1U, 2U, 10U}.at(static_cast<std::size_t>(replica.rank()));
      if (batch.step % 10 == 9) pretend_work(replica, std::exchange(enqueued, 0));
      if (batch.step >= 60) expect(batch.valid == (replica.rank() == 2 ? 2 : 10));
      outer.step(batch.valid);
    }
    outer.finish();
  });
}

TEST_CASE("a lone replica takes all of a balanced data set") {
  CHECK(alone([](CpuReplica& replica) {
          return batches_of(distribute(replica, std::views::iota(0, 3), {.global_batch = 2, .balance = true}));
        }) == "[0 1][2]");
}

TEST_CASE("what cannot be balanced is refused") {
  const Layout pair = Layout::threads(2);
  const auto with = [](DataOptions options) {
    return [options](CpuReplica& replica) { numbered(replica, false, options).pad_with(0); };
  };
  check_refused(pair, with({.global_batch = 4, .sharding = Sharding::off, .balance = true}),
                {"ConfigError", "balance cannot take Sharding::off"});
  check_refused(pair, with({.global_batch = 4, .balance = true}), {"ConfigError", "pad_with gives all replicas"});
  check_refused(pair, [&](CpuReplica& replica) { with({.global_batch = 4, .balance = replica.is_chief()})(replica); },
                {"ConfigError", "balance"});
  check_refused(pair,
                [](CpuReplica& replica) {
                  const auto own = [](InputShard) { return std::views::iota(0, 4); };
                  static_cast<void>(distribute(replica, own, {.global_batch = 4, .balance = true}));
                },
                {"ConfigError", "balance cannot take a function of an InputShard"});
  check_refused(pair,
                [](CpuReplica& replica) {
                  auto group = replica.split(0);
                  static_cast<void>(distribute(group, std::views::iota(0, 3), {.global_batch = 4, .balance = true}));
                },
                {"ConfigError", "balance cannot take a group"});
  check_refused(pair,
                [](CpuReplica& inner) {
                  ReplicaWithoutContext replica{inner};
                  static_cast<void>(distribute(replica, std::views::iota(0, 3), {.global_batch = 4, .balance = true}));
                },
                {"ConfigError", "balance needs a strategy's replica"});
  check_refused(pair,
                [](CpuReplica& replica) {
                  static_cast<void>(detail::distribute_from(detail::ErasedReplica::of(replica), /*has_streams=*/true,
                                                            std::views::iota(0, 3),
                                                            {.global_batch = 4, .balance = true}, detail::Unmapped{}));
                },
                {"ConfigError", "cannot tell how fast a GPU is"});
}

TEST_CASE("between local steps, speeds travel with the fragments, and the slow island gets less") {
  check_passes(Layout::threads(3), [](CpuReplica& replica) {
    std::vector<float> weights(9);
    LocalSteps outer{replica, TensorList{}.replicated("weights", weights), {.every = 12, .island = replica.rank()}};
    Numbered data = numbered(replica, false, {.global_batch = 22, .balance = true});
    std::vector<int> seen(kBalancedSize);
    std::size_t own = 0;
    std::uint64_t calls = 0;
    for (const auto& batch : data.repeat(2)) {
      if (batch.global_step == 0) calls = replica.context()->communicator->calls();
      for (const std::size_t example : batch.examples) ++seen[example];
      pretend_work(replica, batch.valid * (replica.rank() == 1 ? 5 : 1));
      if (batch.global_size == 22) own = batch.valid;
      outer.step(batch.valid);
    }
    expect(replica.context()->communicator->calls() == calls);
    outer.finish();
    replica.all_reduce(seen);
    expect(seen == std::vector(kBalancedSize, 2) && own == (replica.rank() == 1 ? 2 : 10));
  });
}

}  // namespace lockstep::test
