// What reproducible mode feeds a model with: the shards of each batch, and random numbers.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/train/philox.hpp>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using Numbers = std::vector<std::size_t>;

/// Collective: each micro-batch of all replicas, as " shard:index,index".
std::string spelled_shards(CpuReplica& replica, const auto& batch) {
  std::string own;
  for (const MicroBatch<std::size_t>& micro : batch.micro_batches()) {
    own += detail::text(" ", micro.shard, ":");
    for (const std::size_t index : micro.examples.first(micro.valid)) own += detail::text(index, ",");
  }
  const std::vector<char> all = replica.all_gather(own);
  return std::string(all.begin(), all.end()) + ";";
}

std::string spelled_epoch(CpuReplica& replica, auto&& batches) {
  std::string all;
  for (const auto& batch : batches) all += spelled_shards(replica, batch);
  return all;
}

Numbers first_numbers(std::size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0U);
  return numbers;
}

constexpr std::array<std::uint32_t, 4> philox_block(std::uint64_t key, std::uint64_t step, std::uint32_t shard,
                                                    std::uint64_t block) {
  Philox random{key, step, shard};
  random.discard(4 * block);
  return {random(), random(), random(), random()};
}

}  // namespace

TEST_CASE("logical shards are the same for any replicas, in short batches and with padding too") {
  const Scratch scratch;
  const std::string first_file = scratch.write("a", "a");
  scratch.write("b", "b");
  const std::string expected = " 0:0,1, 1:2,3, 2:4,5, 3:6, 4:; 0:7,8, 1:9, 2: 3: 4:;";
  for (const Layout& layout :
       {Layout::threads(1), Layout::threads(2), Layout::threads(3), Layout::threads(7), Layout::mixed()}) {
    check_passes(layout, [&](CpuReplica& replica) {
      const LogicalShards shards{5};
      const Sampler sampler{replica, {.size = 10, .global_batch = 7, .reproducible = shards}};
      expect(spelled_epoch(replica, sampler.epoch(0)) == expected);
      auto data = distribute(replica, first_numbers(10), {.global_batch = 7, .reproducible = shards});
      data.pad_with(99);
      expect(data.accumulation_steps() == replica.shard_of(5).count);
      expect(spelled_epoch(replica, data) == expected);
      for (const auto& batch : data) expect(batch.examples.size() == 2 * data.accumulation_steps());

      // Files would be shared out among the workers, were it not for the option.
      const auto open = [&](const auto& path) { return path == first_file ? first_numbers(7) : Numbers{7, 8, 9}; };
      auto files =
          distribute(replica, record_files(scratch.path("*"), open), {.global_batch = 7, .reproducible = shards});
      expect(spelled_epoch(replica, files) == expected);
    });
  }
}

TEST_CASE("a shuffled epoch goes on with the same logical shards on other replicas") {
  const auto rest = [](CpuReplica& replica) {
    auto data = distribute(replica, first_numbers(50),
                           {.global_batch = 20, .shuffle_seed = 3, .reproducible = LogicalShards{}});
    data.seek(4);
    const Sampler sampler{replica,
                          {.size = 50, .global_batch = 20, .shuffle_seed = 3, .reproducible = LogicalShards{}}};
    std::string all = spelled_epoch(replica, data);
    expect(all == spelled_epoch(replica, sampler.epoch(1) | std::views::drop(1)));
    return all;
  };
  const std::string alone = Job{Layout::threads(1), rest}.finish().at(0);
  CHECK(std::ranges::count(alone, ',') == 30);
  CHECK(std::ranges::count(alone, ':') == 16);
  check_all(Job{Layout::threads(3), rest}.finish(), 3, alone);
}

TEST_CASE("reproducible mode refuses batches that depend on the layout, and replicas that disagree") {
  const auto refuses = [](DataOptions options, std::size_t more_by_rank, const std::string& words) {
    options.global_batch = 4;
    const auto trial = [&](CpuReplica& replica) {
      DataOptions own = options;
      own.reproducible = LogicalShards{8 + (more_by_rank * static_cast<std::size_t>(replica.rank()))};
      static_cast<void>(distribute(replica, first_numbers(9), own));
    };
    check_refused(Layout::threads(2), trial, {"ConfigError", words});
  };
  refuses({.sharding = Sharding::off}, 0, "cannot take Sharding::off");
  refuses({.sharding = Sharding::file}, 0, "cannot take Sharding::file");
  refuses({.micro_batch = 2}, 0, "leave micro_batch out");
  refuses({}, 1, R"(reproducible" is 8 on replica 0, but 9 on replica 1)");
  refuses({}, 5000, "logical shards is 5008, but must be from 1 to 4096");
  const auto per_replica = [](CpuReplica& replica) {
    static_cast<void>(distribute(replica, [](const InputShard&) { return first_numbers(9); },
                                 {.global_batch = 4, .reproducible = LogicalShards{}}));
  };
  check_refused(Layout::threads(2), per_replica, {"ConfigError", "cannot take a function of an InputShard"});
}

TEST_CASE("Philox gives the known answers of Random123, and skips at once") {
  static_assert(std::uniform_random_bit_generator<Philox>);
  using Block = std::array<std::uint32_t, 4>;
  CHECK(philox_block(0, 0, 0, 0) == Block{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox_block(UINT64_MAX, UINT64_MAX, UINT32_MAX, UINT32_MAX) ==
        Block{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox_block(0x299f31d0'a4093822, 0x03707344'13198a2e, 0x85a308d3, 0x243f6a88) ==
        Block{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
  CHECK(Philox{0, 0, 0}.uniform() == 0x6627e8p-24F);

  Philox walking{7, 8, 9};
  for (std::uint64_t place = 0; place < 11; ++place) {
    Philox skipping{7, 8, 9};
    if (place > 0) skipping();
    skipping.discard(place > 0 ? place - 1 : 0);
    CHECK(skipping() == walking());
  }
}

}  // namespace lockstep::test
