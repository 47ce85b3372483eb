// Seeded scenarios over sources, sizes, policies, layouts and resume points.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "data/scenario.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

constexpr std::size_t kScenariosPerLayout = LOCKSTEP_DATA_SCENARIOS;

const std::vector<Layout>& property_layouts() {
  static const std::vector<Layout> layouts{{"single", {{}}}, Layout::threads(3), Layout::processes(2),
                                           Layout::tcp(3),   Layout::mixed(),    {"multi", {{4}, {3}}}};
  return layouts;
}

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : seed_{seed} {}
  /// From 0 to `count` - 1.
  int roll(std::size_t count) { return static_cast<int>(detail::split_mix(seed_, rolls_++) % count); }

 private:
  std::uint64_t seed_;
  std::uint64_t rolls_ = 0;
};

/// Two epochs that drain, of at least a global batch.
Scenario random_scenario(std::uint64_t seed, const Layout& layout, const Scratch& scratch) {
  Dice dice{seed};
  Scenario scenario{.given = static_cast<Given>(dice.roll(4)), .epochs = 2};
  const int batch = 1 + dice.roll(dice.roll(2) == 0 ? 5 : 16);
  for (int part = dice.roll(6); part >= 0; --part) scenario.parts.push_back(dice.roll(4) == 0 ? 0 : dice.roll(12));
  scenario.parts.front() += std::max(0, batch - scenario.size());
  scenario.options = {.global_batch = batch,
                      .drop_remainder = dice.roll(3) == 0,
                      .shuffle_buffer = 1 + dice.roll(20),
                      .prefetch = dice.roll(3),
                      .map_threads = 1 + dice.roll(2)};
  if (dice.roll(2) == 0) scenario.options.shuffle_seed = seed;
  if (scenario.given != Given::per_replica) scenario.options.sharding = static_cast<Sharding>(dice.roll(4));
  if (scenario.options.sharding == Sharding::file &&
      (scenario.given != Given::files || scenario.parts.size() < layout.workers.size())) {
    scenario.options.sharding = Sharding::data;
  }
  if (scenario.given == Given::files) scenario.write_files(scratch, detail::text(seed));
  return scenario;
}

bool has_one_stream(const Scenario& scenario, const Layout& layout) {
  const Sharding sharding = scenario.options.sharding;
  if (scenario.given == Given::per_replica) return false;
  if (layout.workers.size() == 1 || sharding == Sharding::data) return true;
  return sharding == Sharding::automatic &&
         (scenario.given != Given::files || scenario.parts.size() < layout.workers.size());
}

void check_delivery(const Scenario& scenario, const Layout& layout, const Trace& trace) {
  REQUIRE(trace.error == "");
  const std::size_t batch = scenario.options.global_batch;
  const std::size_t copies = scenario.options.sharding == Sharding::off ? layout.workers.size() : 1;
  for (const std::size_t epoch : {0U, 1U}) {
    std::map<int, std::size_t> times;
    for (const int id : trace.ids_of_epoch(epoch)) ++times[id];
    std::size_t missing = 0;
    for (const int id : first_ids(scenario.size())) {
      CHECK(times[id] <= copies);
      missing += copies - times[id];
    }
    CHECK(times.size() == static_cast<std::size_t>(scenario.size()));
    CHECK(missing <= (scenario.options.drop_remainder ? copies * (batch - 1) : 0));
  }
  for (const auto& step : trace.steps) {
    std::size_t total = 0;
    for (const Ids& part : step) {
      CHECK(part.size() * layout.replicas() < batch + layout.replicas());
      total += part.size();
    }
    CHECK(total <= batch);
    if (scenario.options.drop_remainder && has_one_stream(scenario, layout)) CHECK(total == batch);
  }
}

struct Played {
  std::vector<Scenario> scenarios;
  std::vector<Trace> whole;
  std::vector<Trace> stopped;  ///< At a random step.
};

Played play_random(std::size_t layout_number, const Scratch& scratch) {
  const Layout& layout = property_layouts()[layout_number];
  Played played;
  while (played.scenarios.size() < kScenariosPerLayout) {
    const std::size_t seed = (layout_number * kScenariosPerLayout) + played.scenarios.size();
    played.scenarios.push_back(random_scenario(seed, layout, scratch));
  }
  played.whole = play(layout, played.scenarios);
  std::vector<Scenario> stopping = played.scenarios;
  Dice dice{~layout_number};
  for (std::size_t index = 0; index < stopping.size(); ++index) {
    stopping[index].most_steps = dice.roll(played.whole[index].steps.size() + 1);
  }
  played.stopped = play(layout, stopping);
  return played;
}

template <class T>
std::vector<T> followed_by(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

TEST_CASE("each example comes once an epoch, and a restore or a seek goes on as if nothing had stopped") {
  const Scratch scratch;
  for (std::size_t number = 0; number < property_layouts().size(); ++number) {
    const Layout& layout = property_layouts()[number];
    const Played played = play_random(number, scratch);
    std::vector<Scenario> restoring = played.scenarios;
    std::vector<Scenario> seeking = played.scenarios;
    for (std::size_t index = 0; index < kScenariosPerLayout; ++index) {
      restoring[index].start = played.stopped[index].position;
      seeking[index].seek = played.stopped[index].steps.size();
    }
    const std::vector<Trace> restored = play(layout, restoring);
    const std::vector<Trace> sought = play(layout, seeking);
    for (std::size_t index = 0; index < kScenariosPerLayout; ++index) {
      INFO(layout.name(), ", seed ", (number * kScenariosPerLayout) + index);
      check_delivery(played.scenarios[index], layout, played.whole[index]);
      for (const Trace& rest : {restored[index], sought[index]}) {
        CHECK(followed_by(played.stopped[index].steps, rest.steps) == played.whole[index].steps);
        CHECK(rest.position == played.whole[index].position);
      }
    }
  }
}

TEST_CASE(
    "one stream resumes on other replicas with another batch size, and other streams than files say that they cannot") {
  const Scratch scratch;
  std::map<bool, std::size_t> outcomes;
  for (std::size_t number = 0; number < property_layouts().size(); ++number) {
    const Layout& before = property_layouts()[number];
    const Layout& after = property_layouts()[(number + 1) % property_layouts().size()];
    const Played played = play_random(number, scratch);
    std::vector<Scenario> restoring = played.scenarios;
    for (std::size_t index = 0; index < kScenariosPerLayout; ++index) {
      DataOptions& options = restoring[index].options;
      restoring[index].start = played.stopped[index].position;
      if (options.sharding == Sharding::file) options.sharding = Sharding::automatic;  // there may be too few files now
      if (!options.drop_remainder) options.global_batch = options.global_batch + (index % 3);
    }
    const std::vector<Trace> restored = play(after, restoring);
    for (std::size_t index = 0; index < kScenariosPerLayout; ++index) {
      INFO(before.name(), " then ", after.name(), ", seed ", (number * kScenariosPerLayout) + index);
      if (restoring[index].start.examples == 0) continue;
      const Scenario& scenario = played.scenarios[index];
      const bool is_by_file = scenario.given == Given::files && scenario.options.sharding != Sharding::off &&
                              !(has_one_stream(scenario, before) && has_one_stream(restoring[index], after));
      if (is_by_file) continue;  // resize_test.cpp has those
      const bool can = has_one_stream(played.scenarios[index], before) && has_one_stream(restoring[index], after);
      ++outcomes[can];
      if (can) {
        CHECK(followed_by(played.stopped[index].ids(), restored[index].ids()) == played.whole[index].ids());
      } else {
        check_message(restored[index].error, {"ConfigError: ", "split another way", "Sharding::data"});
      }
    }
  }
  CHECK(outcomes[true] > kScenariosPerLayout);
  CHECK(outcomes[false] > kScenariosPerLayout / 2);
}

TEST_CASE("uneven streams drain, or end with the shortest") {
  Scenario uneven{.given = Given::per_replica, .parts = {7, 3}, .options = {.global_batch = 4}};
  Scenario shortest = uneven;
  shortest.options.ending = Ending::shortest;
  Scenario full = shortest;
  full.options.drop_remainder = true;
  const auto traces = play(Layout::processes(2), {uneven, shortest, full});
  using Steps = decltype(Trace::steps);
  CHECK(traces[0].steps == Steps{{{0, 1}, {7, 8}}, {{2, 3}, {9}}, {{4, 5}, {}}, {{6}, {}}});
  CHECK(traces[1].steps == Steps{{{0, 1}, {7, 8}}, {{2, 3}, {9}}});
  CHECK(traces[2].steps == Steps{{{0, 1}, {7, 8}}});
}

TEST_CASE("workers of several replicas together drop less than a global batch, wherever their files end") {
  const Scratch scratch;
  std::vector<Scenario> scenarios;
  for (int first = 12; first < 26; ++first) {
    for (int second = 0; second < 14; ++second) {
      scenarios.push_back(
          {.given = Given::files, .parts = {first, second}, .options = {.global_batch = 12, .drop_remainder = true}});
      scenarios.back().write_files(scratch, detail::text(first, "-", second));
    }
  }
  for (std::size_t index = 0; const Trace& trace : play({"multi", {{4}, {4}}}, scenarios)) {
    CHECK(scenarios[index++].size() - std::ssize(trace.ids()) < 12);
  }
}

TEST_CASE("the orders and the positions that users have stored stay as they are") {
  const Scratch scratch;
  const DataOptions options{.global_batch = 4, .shuffle_seed = 7, .shuffle_buffer = 4};
  const Scenario indexed{.parts = {10}, .options = options, .epochs = 2};
  const Scenario stream{.given = Given::generator, .parts = {10}, .options = options, .epochs = 2};
  Scenario files{.given = Given::files, .parts = {2, 2, 2, 2, 2}, .options = options, .most_steps = 2};
  files.write_files(scratch, "part");
  Scenario unsharded = indexed;
  unsharded.options.sharding = Sharding::off;
  const auto traces = play(Layout::processes(2), {indexed, stream, files, unsharded});
  CHECK(traces[0].ids_of_epoch(0) == Ids{5, 3, 9, 0, 6, 7, 2, 1, 4, 8});  // the Sampler's
  CHECK(traces[0].ids_of_epoch(1) != traces[0].ids_of_epoch(0));
  CHECK(traces[1].ids_of_epoch(0) == Ids{3, 2, 0, 1, 4, 6, 9, 5, 8, 7});
  CHECK(traces[1].ids_of_epoch(1) == Ids{0, 3, 2, 4, 6, 7, 8, 5, 1, 9});
  CHECK(traces[2].ids() == Ids{1, 0, 3, 7, 4, 9, 6, 2});
  constexpr std::uint64_t kExamples = 0xf980d4f0U;  // worked out from docs/dev/formats.md
  CHECK(traces[2].position == DataPosition{0, 2, 2, 8, 2, 0xc72b0f0f337046c3U ^ kExamples, 0xc9a72e67603a8d3aU});
  CHECK(traces[3].steps.at(0).at(0) != traces[3].steps.at(0).at(1));
}

}  // namespace lockstep::test
