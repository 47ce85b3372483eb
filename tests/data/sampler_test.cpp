#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/data/sampler.hpp>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace {

using lockstep::ConfigError;
using lockstep::Sampler;
using lockstep::SamplerOptions;
using Indices = std::vector<std::size_t>;
using Steps = std::vector<std::vector<Indices>>;  // by step, then by rank

/// A replica with a rank and a size, which fails the test if anything else is asked of it.
class Seat : public lockstep::ReplicaInterface<Seat> {
 public:
  using device_type = lockstep::Cpu;

  Seat(int rank, int size) : rank_{rank}, size_{size} {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[noreturn]] static int local_rank() { refuse(); }
  [[noreturn]] static int local_size() { refuse(); }
  [[noreturn]] static lockstep::Cpu& device() { refuse(); }
  [[noreturn]] static void execute(const lockstep::Request& /*request*/) { refuse(); }
  [[noreturn]] static std::shared_ptr<std::byte> allocate_bytes(std::size_t /*bytes*/) { refuse(); }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error{"a Sampler needs only the rank and the size"}; }

  int rank_;
  int size_;
};

using Epoch = decltype(std::declval<Sampler>().epoch(0));
static_assert(std::ranges::view<Epoch> && std::ranges::random_access_range<const Epoch> &&
              std::ranges::sized_range<const Epoch>);
static_assert(!std::is_assignable_v<decltype(SamplerOptions::size)&, double>);

/// What all replicas get in one epoch. Checks that they agree on the steps and on each step's global size.
Steps deal(int replicas, const SamplerOptions& options, int epoch = 0) {
  Steps steps(Sampler{Seat{0, replicas}, options}.steps_per_epoch());
  std::vector<Indices> global_sizes(steps.size());
  for (int rank = 0; rank < replicas; ++rank) {
    std::size_t step = 0;
    for (const auto& batch : Sampler{Seat{rank, replicas}, options}.epoch(epoch)) {  // outlives its sampler
      REQUIRE(batch.step == step);
      steps.at(step).push_back(batch.indices);
      global_sizes.at(step++).push_back(batch.global_size);
    }
    REQUIRE(step == steps.size());
  }
  for (std::size_t step = 0; step < steps.size(); ++step) {
    std::size_t total = 0;
    for (const Indices& part : steps[step]) total += part.size();
    CHECK(global_sizes[step] == Indices(steps[step].size(), total));
  }
  return steps;
}

Indices joined(const Steps& steps) {
  Indices all;
  for (const auto& step : steps) {
    for (const Indices& part : step) all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Sampler lone(const SamplerOptions& options) { return {Seat{0, 1}, options}; }

}  // namespace

TEST_CASE("replicas get the ids that TensorFlow's DATA policy gives them") {
  std::ifstream file{LOCKSTEP_TEST_DATA "/oracle/distribute_dataset.jsonl"};
  int cases = 0;
  for (std::string line; std::getline(file, line);) {
    const auto recorded = nlohmann::json::parse(line);
    if (recorded.at("policy").get<std::string>() != "DATA") continue;
    CAPTURE(line);
    const SamplerOptions options{.size = recorded.at("n").get<int>(),
                                 .global_batch = recorded.at("global_batch").get<int>(),
                                 .drop_remainder = recorded.at("drop_remainder").get<bool>()};
    CHECK(deal(recorded.at("replicas").get<int>(), options) == recorded.at("steps").get<Steps>());
    ++cases;
  }
  CHECK(cases == 170);
}

TEST_CASE("a shuffled epoch holds each example once, in an order that replicas and batch size do not change") {
  for (const std::size_t size : {0U, 1U, 5U, 64U, 301U}) {
    CAPTURE(size);
    const Indices order = joined(deal(1, {.size = size, .global_batch = 1000, .shuffle_seed = 7}, 2));
    Indices all(size);
    std::iota(all.begin(), all.end(), 0U);
    CHECK(std::ranges::is_permutation(order, all));

    for (const int replicas : {1, 2, 3, 8}) {
      for (const std::size_t batch : {1U, 4U, 7U, 64U}) {
        CAPTURE(replicas);
        CAPTURE(batch);
        SamplerOptions options{.size = size, .global_batch = batch, .shuffle_seed = 7};
        CHECK(joined(deal(replicas, options, 2)) == order);

        options.drop_remainder = true;
        Indices kept = order;
        kept.resize(size - (size % batch));
        CHECK(joined(deal(replicas, options, 2)) == kept);
      }
    }
  }
}

TEST_CASE("the seed and the epoch choose the order, and without a seed there is no shuffle") {
  const Sampler sampler = lone({.size = 10, .global_batch = 4, .shuffle_seed = 7});
  CHECK(sampler.epoch(0).front().indices == Indices{5, 3, 9, 0});
  CHECK(sampler.epoch(1).front().indices == Indices{6, 2, 5, 8});
  CHECK(sampler.epoch(0).front().indices == Indices{5, 3, 9, 0});
  CHECK(lone({.size = 257, .global_batch = 2, .shuffle_seed = 0}).epoch(0).front().indices != Indices{0, 1});
  CHECK(lone({.size = 257, .global_batch = 2}).epoch(9).front().indices == Indices{0, 1});
}

TEST_CASE("an epoch can start at any step") {
  Indices steps;
  Indices indices;
  for (const auto& batch : lone({.size = 10, .global_batch = 4, .shuffle_seed = 7}).epoch(0) | std::views::drop(1)) {
    steps.push_back(batch.step);
    indices.insert(indices.end(), batch.indices.begin(), batch.indices.end());
  }
  CHECK(steps == Indices{1, 2});
  CHECK(indices == Indices{6, 7, 2, 1, 4, 8});
}

TEST_CASE("2^63 examples overflow nothing") {
  constexpr std::size_t size = std::size_t{1} << 63U;
  const auto epoch = Sampler{Seat{1, 2}, {.size = size, .global_batch = 5}}.epoch(0);
  CHECK(epoch.size() == 1844674407370955162U);
  CHECK(epoch.back().global_size == 3);
  CHECK(epoch.back().indices == Indices{size - 1});

  const auto singles = lone({.size = size, .global_batch = 1}).epoch(0);
  CHECK(singles.size() == size);
  CHECK(singles.back().indices == Indices{size - 1});
}

TEST_CASE("options take variables of any integer type") {
  const auto steps = [](auto size, auto batch, auto seed) {
    return lone({.size = size, .global_batch = batch, .shuffle_seed = seed}).epoch(seed).size();
  };
  CHECK(steps(10, 4, 1) == 3);
  CHECK(steps(std::ptrdiff_t{10}, 4U, std::uint64_t{1}) == 3);
}

TEST_CASE("a value that cannot be meant is refused by name") {
  CHECK_THROWS_WITH_AS(lone({.size = 10}),
                       "lockstep: the Sampler option global_batch is 0, but must be from 1 to 2147483647", ConfigError);
  CHECK_THROWS_WITH_AS(lone({.size = 10, .global_batch = -4}), doctest::Contains("global_batch is -4, but"),
                       ConfigError);
  CHECK_THROWS_WITH_AS(lone({.size = 10, .global_batch = static_cast<unsigned>(-4)}),
                       doctest::Contains("global_batch is 4294967292 (-4 cast to an unsigned type?)"), ConfigError);
  CHECK_THROWS_WITH_AS(lone({.size = static_cast<std::size_t>(-1), .global_batch = 4}),
                       doctest::Contains("size is 18446744073709551615 (-1 cast to an unsigned type?)"), ConfigError);
  CHECK_THROWS_WITH_AS(lone({.size = INT64_MIN, .global_batch = 4}), doctest::Contains("size is -9223372036854775808"),
                       ConfigError);
  CHECK_THROWS_WITH_AS(static_cast<void>(lone({.size = 10, .global_batch = 4}).epoch(-1)),
                       doctest::Contains("the epoch is -1, but must be from 0"), ConfigError);
}
