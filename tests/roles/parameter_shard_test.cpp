// How the model is split, and what one ps does with its part.
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/roles/detail/ps/parameter_shard.hpp>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/process.hpp"

namespace lockstep::detail {
namespace {

void add_gradients(const ParameterUpdate& part) {
  for (std::size_t index = 0; index < part.weights.size(); ++index) part.weights[index] += part.gradients[index];
}

using Rows = std::vector<std::uint64_t>;

}  // namespace

TEST_CASE("ps tasks hold equal shares, to within a row, however unequal the tensors are") {
  const ServerOptions options{.tensors = {{"bias", {3}}, {"table", {1000, 16}}, {"scalar", {}}, {"head", {16, 2}}},
                              .update = add_gradients};
  for (const std::size_t servers : {1U, 2U, 3U, 7U, 4096U}) {
    const ModelMap map{options, servers};
    std::size_t next = 0;
    for (std::size_t server = 0; server < servers; ++server) {
      const Shard share = map.share_of(server);
      CHECK(std::exchange(next, share.offset + share.count) == share.offset);
      CHECK(std::max(share.count, map.size() / servers) - std::min(share.count, map.size() / servers) <= 16);
      CHECK(map.share_of(server, map.tensors()[1]).count % 16 == 0);
    }
    CHECK(next == 3 + 16'000 + 1 + 32);
  }
}

TEST_CASE("a model that cannot be served is refused") {
  const auto check = [](const ServerOptions& options, const char* words) {
    test::check_message(test::outcome_of([&] { return text(ModelMap{options, 2}.size()); }), {"ConfigError", words});
  };
  check({.update = add_gradients}, "tensors is empty");
  check({.tensors = {{"w", {2}}}}, "update is not set");
  check({.tensors = {{"w", {2}}}, .slots = {"w"}, .update = add_gradients}, "is listed twice");
  check({.tensors = {{"w", {2, 0}}}, .update = add_gradients}, "none may be empty");
  check({.tensors = {{"w", {1 << 30, 1 << 30}}}, .update = add_gradients}, "weights at most");
  check({.tensors = {{"w", {2}}}, .update = add_gradients, .gradients_per_step = 0}, "gradients_per_step is 0");
  check({.tensors = {{"w", {2}}}, .update = add_gradients, .gradients_per_step = 2, .max_staleness = 1},
        "leave out one");
}

TEST_CASE("a ps takes the weighted mean of dense and sparse gradients, and nothing of a malformed push") {
  const ServerOptions options{.tensors = {{"table", {6, 2}}}, .update = add_gradients};
  const ModelMap map{options, 2};
  ParameterShard share{map, 1, options.update};  // rows 3 to 5
  const std::vector<TensorSlice> all{{.tensor = 0}};
  CHECK_FALSE(share.version());
  share.assign(7, std::vector<float>(6));
  CHECK(share.version() == 7);

  share.stage({1, {{0, Rows{5, 3, 5}}}}, {4, 4, 8, 8, 12, 12});
  share.stage({2, all}, {4, 8, 4, 8, 4, 8});
  share.stage({3, all}, std::vector<float>(6, 1000));  // it will be stale
  const auto refuses = [&](const TensorSlice& slice, std::size_t values) {
    CHECK_THROWS_AS(share.stage({1, {slice}}, std::vector<float>(values, 9)), MalformedMessage);
  };
  refuses({.tensor = 0}, 5);
  refuses({.tensor = 1}, 6);
  refuses({0, Rows{6}}, 2);
  refuses({0, Rows{2}}, 2);

  share.apply({.version = 8, .last_serial = 3, .terms = {{1, 10}, {2, 30}}});
  REQUIRE(share.version() == 8);
  const std::vector<float> expected{5, 8, 3, 6, 7, 10};
  CHECK(share.pull(all) == expected);
  share.apply({.version = 9, .last_serial = 3, .terms = {{3, 1}}});
  CHECK(share.pull(all) == expected);
}

TEST_CASE("a ps request that is cut short, or has bytes to spare, is malformed") {
  const PsMessage whole = make_message(PsMessageType::push, PushRequest{1, {{0, Rows{3, 4}}}});
  CHECK(record_of<PushRequest>(whole).slices.at(0).rows == Rows{3, 4});
  for (std::size_t size = 0; size <= whole.body.size() + 1; ++size) {
    PsMessage other = whole;
    other.body.resize(size);
    if (size != whole.body.size()) CHECK_THROWS_AS(static_cast<void>(record_of<PushRequest>(other)), MalformedMessage);
  }
}

}  // namespace lockstep::detail
