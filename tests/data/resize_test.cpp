// An epoch over record files that goes on with other workers than began it.
#include <doctest/doctest.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <lockstep/base/text.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <lockstep/train/commits.hpp>
#include <lockstep/train/state.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "data/loops.hpp"
#include "data/scenario.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

constexpr std::size_t kResizedScenarios = LOCKSTEP_DATA_SCENARIOS / 5;

/// A number below `count` that depends on both others.
int pick(std::uint64_t seed, std::uint64_t purpose, std::size_t count) {
  return static_cast<int>(detail::split_mix(seed, purpose) % count);
}

std::vector<Scenario> scenarios_of_files(const Scratch& scratch) {
  std::vector<Scenario> all;
  for (std::uint64_t seed = 0; seed < kResizedScenarios; ++seed) {
    Scenario& scenario = all.emplace_back(Scenario{.given = Given::files, .epochs = 2});
    for (int part = 1 + pick(seed, 0, 7); part >= 0; --part) {
      scenario.parts.push_back(pick(seed, 100 + scenario.parts.size(), 25));
    }
    scenario.parts.front() += 14;
    scenario.options = {.global_batch = 1 + pick(seed, 1, 14),
                        .drop_remainder = pick(seed, 2, 4) == 0,
                        .ending = pick(seed, 3, 6) == 0 ? Ending::shortest : Ending::drain,
                        .shuffle_buffer = 1 + pick(seed, 4, 9),
                        .prefetch = pick(seed, 5, 3)};
    if (pick(seed, 6, 3) != 0) scenario.options.shuffle_seed = seed;
    scenario.write_files(scratch, detail::text(seed));
  }
  return all;
}

/// Each step's examples over all replicas.
std::vector<Ids> global_batches(const Trace& trace, std::size_t epoch) {
  std::vector<Ids> batches;
  for (std::size_t step = 0; step < trace.steps.size(); ++step) {
    if (trace.epochs[step] != epoch) continue;
    Ids& batch = batches.emplace_back();
    for (const Ids& part : trace.steps[step]) batch.insert(batch.end(), part.begin(), part.end());
  }
  return batches;
}

/// Plays a few steps in each layout, and the rest in the last. Returns each scenario's steps, end to end.
std::vector<Trace> play_in_turn(const std::vector<Layout>& layouts, std::vector<Scenario> scenarios,
                                bool changes_batch) {
  std::vector<Trace> whole(scenarios.size());
  for (std::size_t turn = 0; turn < layouts.size(); ++turn) {
    for (std::size_t index = 0; index < scenarios.size(); ++index) {
      Scenario& scenario = scenarios[index];
      scenario.start = whole[index].position;
      scenario.most_steps = turn + 1 == layouts.size() ? PTRDIFF_MAX : 1 + pick(index, 200 + turn, 3);
      if (changes_batch) scenario.options.global_batch = 1 + pick(index, 300 + turn, 14);
    }
    for (std::size_t index = 0; const Trace& trace : play(layouts[turn], scenarios)) {
      INFO(layouts[turn].name(), ", seed ", index);
      REQUIRE(trace.error == "");
      const std::size_t batch = scenarios[index].options.global_batch;
      for (const auto& step : trace.steps) {
        for (const Ids& part : step) CHECK(part.size() * step.size() < batch + step.size());
      }
      Trace& all = whole[index++];
      all.steps.insert(all.steps.end(), trace.steps.begin(), trace.steps.end());
      all.epochs.insert(all.epochs.end(), trace.epochs.begin(), trace.epochs.end());
      all.position = trace.position;
    }
  }
  return whole;
}

void check_each_once(const Scenario& scenario, const Trace& trace) {
  for (const std::size_t epoch : {0U, 1U}) CHECK(sorted(trace.ids_of_epoch(epoch)) == first_ids(scenario.size()));
}

/// Counts each record, commits every other step, and says when it has been in a group for a while.
std::string count_records(CpuReplica& replica, const Scratch& scratch, const Scenario& ids) {
  std::vector<int> seen(static_cast<std::size_t>(ids.size()));
  const State state{replica, TensorList{}.replicated("seen", seen)};
  auto data = distribute(replica, tfrecord_files(ids.files), {.global_batch = 7, .shuffle_seed = 7},
                         [](const std::vector<std::byte>& record) { return static_cast<std::size_t>(record[0]); });
  Commits commits{state};
  if (const auto resumed = commits.resume()) data.restore(resumed->position);
  for (int steps = 0; !replica.broadcast(std::filesystem::exists(scratch.path("stop"))) || data.position().step != 0;) {
    for (const auto& batch : data) {
      for (const std::size_t id : replica.all_gather(batch.examples)) ++seen[id];
      if (batch.step % 2 == 0) commits.commit(data.position().global_step, data.position());
      if (++steps == 3) Process::say(detail::text("size ", replica.size()));
    }
  }
  const auto epochs = static_cast<int>(data.position().epoch);
  return epochs > 0 && std::ranges::count(seen, epochs) == ids.size() ? "each once an epoch" : "wrong counts";
}

}  // namespace

TEST_CASE("an epoch of files keeps its global batches on any other workers, and the next is split anew") {
  const Scratch scratch;
  std::vector<Scenario> scenarios = scenarios_of_files(scratch);
  std::erase_if(scenarios, [](const Scenario& scenario) {  // where an epoch could be empty
    return scenario.options.ending == Ending::shortest && std::ranges::min(scenario.parts) < 14;
  });
  const std::vector<std::vector<Layout>> rows{
      {Layout::processes(3), Layout::processes(2), Layout::threads(4), {"multi", {{2}, {2}}}},
      {{"multi", {{2}, {2}}}, {"single", {{}}}, Layout::processes(5)},
      {{"elastic", {{2}, {1}, {1}}}, Layout::threads(1), {"elastic", {{2}, {2}, {2}}}, Layout::mixed()},
      {Layout::threads(2), {"elastic", {{}, {}, {}}}}};
  for (const std::vector<Layout>& layouts : rows) {
    const std::vector<Trace> unbroken = play(layouts.front(), scenarios);
    const std::vector<Trace> resized = play_in_turn(layouts, scenarios, false);
    for (std::size_t index = 0; index < scenarios.size(); ++index) {
      INFO("from ", layouts.front().name(), ", scenario ", index);
      CHECK(global_batches(resized[index], 0) == global_batches(unbroken[index], 0));
      const DataOptions& options = scenarios[index].options;
      if (!options.drop_remainder && options.ending == Ending::drain) check_each_once(scenarios[index], resized[index]);
    }
  }
}

TEST_CASE("an elastic job's epoch of files goes on with another global batch too") {
  const Scratch scratch;
  std::vector<Scenario> scenarios = scenarios_of_files(scratch);
  for (Scenario& scenario : scenarios) {
    scenario.options.drop_remainder = false;
    scenario.options.ending = Ending::drain;
  }
  const std::vector<Layout> layouts{
      {"elastic", {{}, {}, {}}}, {"elastic", {{}, {}}}, {"elastic", {{3}, {}}}, {"elastic", {{}, {}, {}, {}}}};
  for (std::size_t index = 0; const Trace& trace : play_in_turn(layouts, scenarios, true)) {
    CAPTURE(index);
    check_each_once(scenarios[index++], trace);
  }
}

TEST_CASE("a position of the first release goes on with fewer workers, and each opens only the files that it needs") {
  const Scratch scratch;
  Scenario ids{.given = Given::files,
               .parts = {2, 2, 2, 2, 2},
               .options = {.global_batch = 4, .shuffle_seed = 7, .shuffle_buffer = 4},
               .start = {0, 2, 2, 8, 2, 0xc72b0f0f337046c3U, 0xc9a72e67603a8d3aU}};
  ids.write_files(scratch, "part");
  for (const Layout& layout : {Layout::threads(1), Layout{"elastic", {{}, {}}}}) {
    CHECK(sorted(play(layout, {ids})[0].ids()) == Ids{5, 8});
  }
  const auto lines = on_threads(2, [&](CpuReplica& replica) {
    std::string opened;
    const auto open = [&](const std::string& path) {
      opened += path.back();
      return Ids{0, 0};
    };
    auto data = distribute(replica, record_files(ids.files, open), ids.options);
    data.restore(ids.start);
    static_cast<void>(batches_of(data));
    std::ranges::sort(opened);
    return opened;
  });
  CHECK(lines == Lines{"024", "13"});
}

TEST_CASE("replicas that go on with an epoch of files notice that their copies differ") {
  const Scratch scratch;
  Scenario ids{.given = Given::files, .parts = {9, 9}, .options = {.global_batch = 6}, .most_steps = 1};
  ids.write_files(scratch, "part");
  const auto dataset = [&](CpuReplica& replica, const Ids& records) {
    return distribute(replica, record_files(ids.files, [records](const std::string& /*path*/) { return records; }),
                      ids.options);
  };
  const std::string saved = scratch.path("position");
  static_cast<void>(Job{
      Layout::processes(2), [&](CpuReplica& replica) {
        auto data = dataset(replica, Ids(9));
        static_cast<void>(batches_of(data | std::views::take(1)));
        const DataPosition position = data.position();
        if (replica.is_chief()) std::ofstream{saved}.write(reinterpret_cast<const char*>(&position), sizeof position);
        return "ok";
      }}.finish());
  DataPosition position;
  REQUIRE(std::ifstream{saved}.read(reinterpret_cast<char*>(&position), sizeof position));
  for (const Ids& odd : {Ids(8), Ids{0, 0, 0, 0, 0, 0, 0, 0, 1}}) {
    const auto lines = on_threads(3, [&](CpuReplica& replica) {
      auto data = dataset(replica, replica.rank() == 1 ? odd : Ids(9));
      data.restore(position);
      return outcome_of([&] { return batches_of(data); });
    });
    REQUIRE(lines.size() == 3);
    for (const std::string& line : lines) check_message(line, {"DataError: ", "given different ones: in step 2"});
  }
}

TEST_CASE("an elastic job over record files sees each record once through losses and joins") {
  const Scratch scratch;
  Scenario ids{.parts = {50, 40, 30, 60, 20, 50}};
  ids.write_files(scratch, "ids");
  const Ports ports{3};
  std::vector<std::optional<Process>> workers(3);
  const auto start = [&](std::size_t rank) {
    workers[rank].emplace([&] {
      return run_elastic(ports.addresses(), rank, true, {1, 3}, {.log = ignore_log},
                         [&](CpuReplica& replica) { return count_records(replica, scratch, ids); });
    });
  };
  for (const std::size_t rank : {0U, 1U, 2U}) start(rank);
  REQUIRE(workers[1]->next_line() == "size 3");
  for (const std::size_t lost : {2U, 0U}) {
    workers[lost]->signal(SIGKILL);
    REQUIRE(workers[1]->next_line() == "size 2");
    start(lost);
    REQUIRE(workers[1]->next_line() == "size 3");
  }
  scratch.write("stop", "");
  for (std::optional<Process>& worker : workers) CHECK(lines_of(worker->finish()).back() == "each once an epoch");
}

}  // namespace lockstep::test
