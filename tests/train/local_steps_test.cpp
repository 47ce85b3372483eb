// Local steps, on a model whose weights each island pulls towards a target of its own.
#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/local_steps.hpp>
#include <lockstep/train/metric.hpp>
#include <lockstep/train/recovery.hpp>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "support/scratch.hpp"
#include "support/traffic.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

double pull_target(int rank, std::size_t index) { return std::sin(static_cast<double>(index) * (rank + 1)) + rank; }

/// SGD with momentum on the mean squared distance to the targets of an island's replicas.
struct PulledModel {
  explicit PulledModel(std::size_t size) : weights(size, 1.0F), velocity(size) {}

  /// In two tensors, whose names are not in the order of their memory.
  [[nodiscard]] TensorList listed() {
    const std::span all{weights};
    return TensorList{}.replicated("b", all.first(7)).replicated("a", all.subspan(7));
  }

  void train(Group<Cpu>& island, int rank) {
    std::vector<float> gradients(weights.size());
    for (std::size_t index = 0; index < weights.size(); ++index)
      gradients[index] = weights[index] - static_cast<float>(pull_target(rank, index));
    island.all_reduce(gradients, mean);
    for (std::size_t index = 0; index < weights.size(); ++index) {
      velocity[index] = (0.5F * velocity[index]) + gradients[index];
      weights[index] -= 0.01F * velocity[index];
    }
  }

  [[nodiscard]] std::uint32_t checksum() const { return detail::crc32c(std::as_bytes(std::span{weights})); }

  std::vector<float> weights;
  std::vector<float> velocity;
};

using Islands = std::vector<std::vector<int>>;

/// One weight after 40 steps with `every` 12, worked out in doubles. Its fragment is the `fragment`th of three, and
/// replica `r` has `r + 1` examples a step.
double expected_weight(const Islands& islands, std::size_t index, int fragment) {
  struct Local {
    double target = 0, share = 0, weight = 1, velocity = 0, sent = 0;
  };
  std::vector<Local> all(islands.size());
  double examples = 0;
  for (std::size_t island = 0; island < all.size(); ++island) {
    for (const int rank : islands[island]) {
      all[island].target += pull_target(rank, index) / static_cast<double>(islands[island].size());
      all[island].share += rank + 1;
      examples += rank + 1;
    }
  }
  const auto mean_of = [&](double Local::* field) {
    double total = 0;
    for (const Local& local : all) total += local.*field * local.share / examples;
    return total;
  };
  double outer = 1;
  double momentum = 0;
  const auto merge = [&] {
    const double change = mean_of(&Local::sent) - outer;
    momentum = (0.8 * momentum) + change;
    outer += 0.6 * (change + (0.8 * momentum));
    for (Local& local : all) local.weight += outer - local.sent;
  };
  for (int step = 1, merge_at = 0; step <= 40; ++step) {
    const bool is_due = step % 12 == 4 * (fragment + 1) % 12;
    for (Local& local : all) {
      local.velocity = (0.5 * local.velocity) + local.weight - local.target;
      local.weight -= 0.01 * local.velocity;
      if (is_due) local.sent = local.weight;
    }
    if (is_due) merge_at = std::min(step + 4, 40);
    if (step == merge_at) merge();
  }
  return mean_of(&Local::weight);
}

/// Returns the checksum of the weights.
std::string check_against_doubles(CpuReplica& replica, const Islands& islands, LocalStepsOptions options,
                                  double tolerance) {
  PulledModel model{3'600};
  if (!replica.is_chief()) model.weights[5] = 9;
  options.every = 12;
  options.fragments = 3;
  options.learning_rate = 0.6F;
  options.momentum = 0.8F;
  LocalSteps outer{replica, model.listed(), options};
  for (int step = 0; step < 40; ++step) {
    model.train(outer.island(), replica.rank());
    outer.step(replica.rank() + 1);
  }
  outer.finish();
  for (const std::size_t index : {0U, 5U, 7U, 1206U, 1207U, 2406U, 2407U, 3599U}) {
    const auto fragment = static_cast<int>((index + 3593) % 3600 / 1200);
    expect(std::abs(static_cast<double>(model.weights[index]) - expected_weight(islands, index, fragment)) < tolerance);
  }
  return detail::text("ends with ", model.checksum());
}

std::string result_of_all(const Layout& layout, const Body& body) {
  const std::vector<std::string> all = Job{layout, body, {.log = ignore_log}}.finish();
  check_message(all.at(0), {"ends with "});
  check_all(all, layout.replicas(), all[0]);
  return all[0];
}

void await_file(const std::string& path) {
  for (int tries = 0; !std::filesystem::exists(path); ++tries) {
    expect(tries < 4000);
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
  }
}

}  // namespace

TEST_CASE("local steps follow the algorithm, weight islands by their examples, and end with the same bits") {
  const auto run = [](const Layout& layout, const Islands& islands, Wire wire, double tolerance) {
    INFO(layout.name(), " ", detail::name_of(wire));
    return result_of_all(layout, [&](CpuReplica& replica) {
      return check_against_doubles(replica, islands, {.wire = wire}, tolerance);
    });
  };
  run({"single", {{1}}}, {{0}}, Wire::int4, 1e-5);
  run(Layout::processes(2), {{0, 1}}, Wire::int4, 1e-5);
  const Islands mixed{{0, 1, 3}, {2}};
  const std::string exact = run(Layout::mixed(), mixed, Wire::exact, 1e-5);
  const std::string rounded = run(Layout::mixed(), mixed, Wire::int4, 0.1);
  CHECK(rounded != exact);
  CHECK(run(Layout::mixed(), mixed, Wire::int4, 0.1) == rounded);
  result_of_all(Layout::threads(3), [](CpuReplica& replica) {
    return check_against_doubles(replica, {{0, 2}, {1}}, {.island = replica.rank() % 2}, 1e-5);
  });
}

TEST_CASE("by default, local steps move 220 times fewer bytes than an all-reduce at each step") {
  check_passes(Layout::tcp(3), [](CpuReplica& replica) {
    std::vector<float> weights(240'000);
    const double plain = bytes_received_in(replica, [&] { replica.all_reduce(weights); });
    LocalSteps outer{replica, TensorList{}.replicated("weights", weights)};
    const double local = bytes_received_in(replica, [&] {
      for (int step = 0; step < 30; ++step) {
        weights[static_cast<std::size_t>(step)] += 1;
        outer.step();
      }
      outer.finish();  // which sends as much as another 60 steps
    });
    expect(local > 0 && plain * 90 > local * 220);
  });
}

TEST_CASE("finishing keeps changes that int4 would round off, or has rounded off") {
  check_passes(Layout::tcp(2), [](CpuReplica& replica) {
    for (const int every : {30, 1}) {
      std::vector<float> weights(24'000);
      LocalSteps outer{
          replica, TensorList{}.replicated("weights", weights), {.every = every, .learning_rate = 1, .momentum = 0}};
      const auto change = [](std::size_t index) { return index % 8 == 0 ? 1.0F : 1.0F / 32; };
      for (int save = 0; save < 4; ++save) {
        for (std::size_t index = 0; index < weights.size(); ++index) weights[index] += change(index);
        outer.step();
        outer.finish();
      }
      for (std::size_t index = 0; index < weights.size(); ++index) expect(weights[index] == 4 * change(index));
    }
  });
}

TEST_CASE("with sparsity, the largest changes go first, weighted by examples, and none is lost or counted twice") {
  result_of_all(Layout::mixed(), [](CpuReplica& replica) {
    PulledModel model{5'000};
    LocalSteps outer{
        replica, model.listed(), {.every = 1, .wire = Wire::exact, .sparsity = 16, .learning_rate = 1, .momentum = 0}};
    const bool is_alone = outer.island().size() == 1;  // and has half of the examples
    const auto own = [is_alone](auto alone, auto together) { return is_alone ? alone : together; };
    for (float& weight : model.weights) weight += own(0.25F, -0.125F);
    model.weights[own(100U, 4'200U)] += own(7.75F, -3.875F);
    for (int step = 0; step < 2; ++step) outer.step(own(3, 1));
    // An island has half of the other's largest change, and of its own only what has not been sent.
    expect(std::abs(model.weights[own(4'200U, 100U)] - own(-0.75F, 4.875F)) < 1e-5F);
    expect(model.weights[50] == own(1.25F, 0.875F));
    for (int step = 0; step < 5; ++step) outer.step(own(3, 1));
    outer.finish();
    std::vector<float> expected(model.weights.size(), 1.0625F);
    expected[100] = 4.9375F;
    expected[4'200] = -0.875F;
    for (std::size_t index = 0; index < expected.size(); ++index)
      expect(std::abs(model.weights[index] - expected[index]) < 1e-5F);
    return detail::text("ends with ", model.checksum());
  });
}

TEST_CASE("with sparsity, runs repeat, and an island sends two bytes for each change that it keeps") {
  const Body body = [](CpuReplica& replica) {
    PulledModel model{50'000};
    LocalSteps outer{replica, model.listed(), {.every = 1, .sparsity = 16}};
    model.train(outer.island(), replica.rank());
    const auto bytes_of = [&](int steps) {
      return bytes_received_in(replica, [&] {
        for (int step = 0; step < steps; ++step) outer.step();
        outer.finish();
      });
    };
    static_cast<void>(bytes_of(1));  // it opens the links
    const double round = (bytes_of(11) - bytes_of(1)) / 10;
    expect(round > 2 * 6'000 && round < 2 * 6'800);
    return detail::text("ends with ", model.checksum());
  };
  CHECK(result_of_all(Layout::tcp(3), body) == result_of_all(Layout::tcp(3), body));
}

TEST_CASE("between exchanges nothing in the loop waits for another island, and a signal to one stops all") {
  const Scratch scratch;
  const Body body = [&](CpuReplica& replica) {
    PulledModel model{100};
    LocalSteps outer{replica, model.listed(), {.every = 20, .fragments = 2}};
    auto data = distribute(replica, std::views::iota(0, 21), {.global_batch = 4, .shuffle_seed = 3});
    const State state{replica, outer.added_to(model.listed().replicated("velocity", model.velocity))};
    Recovery recovery{state, {.folder = scratch.path("saved"), .commit_every = 1}};
    const Preemption preemption;
    Metric seen{sum};
    for (const auto& batch : data.repeat()) {
      model.train(outer.island(), replica.rank());
      static_cast<void>(clip_by_global_norm(outer.island(), model.velocity, 100.0));
      seen.add(static_cast<double>(batch.valid));
      expect(seen.read(outer.island()) > 0);
      outer.step(batch.valid);
      const DataPosition position = data.position();
      const bool is_asked = preemption.requested(replica);
      if (recovery.stops_after(position.global_step, position)) {
        expect(is_asked && seen.read(replica) == 105);  // five epochs
        return detail::text("ends with ", position.global_step, " ", model.checksum());
      }
      // The first fragment leaves after step 10, and is needed after step 20.
      if (position.global_step == 19 && replica.is_chief()) scratch.write("ahead", "");
      if (position.global_step == 1 && !replica.is_chief()) await_file(scratch.path("ahead"));
      if (position.global_step == 15 && !replica.is_chief()) static_cast<void>(std::raise(SIGTERM));
    }
    return std::string{};
  };
  check_message(result_of_all(Layout::tcp(2), body), {"ends with 30 "});
}

TEST_CASE("a checkpoint between local steps has all islands' work, and with own optimiser state resumes exactly") {
  const Scratch scratch;
  const auto train_to = [&](const std::string& folder, std::uint64_t last, bool is_own) -> Body {
    return [&scratch, folder, last, is_own](CpuReplica& replica) {
      PulledModel model{2'500};
      LocalSteps outer{replica, model.listed(), {.every = 8, .fragments = 2}};
      TensorList tensors = model.listed();
      is_own ? tensors.own("velocity", model.velocity) : tensors.replicated("velocity", model.velocity);
      Recovery recovery{{replica, outer.added_to(tensors)}, {.folder = scratch.path(folder), .save_every = 13}};
      for (std::uint64_t step = recovery.start().step; step < last;) {
        model.train(outer.island(), replica.rank());
        outer.step();
        expect(!recovery.stops_after(++step));
      }
      return detail::text("ends with ", model.checksum());  // saving has made them equal
    };
  };
  const std::string unbroken = result_of_all(Layout::tcp(2), train_to("whole", 26, true));
  const std::string half = result_of_all(Layout::tcp(2), train_to("parts", 13, true));
  CHECK(result_of_all(Layout::tcp(2), train_to("parts", 26, true)) == unbroken);
  CHECK(result_of_all(Layout::tcp(2), train_to("chiefs", 13, false)) == half);
  CHECK(result_of_all(Layout::threads(1), train_to("chiefs", 13, false)) == half);
}

TEST_CASE("with local steps, the drift check lets islands differ, but not the replicas of one") {
  check_passes(Layout::threads(4), [](CpuReplica& replica) {
    PulledModel model{100};
    LocalSteps outer{replica, model.listed(), {.every = 4, .island = replica.rank() == 0 ? 0 : 1}};
    const State state{replica, outer.added_to(model.listed().replicated("velocity", model.velocity))};
    for (int step = 0; step < 7; ++step) {
      model.train(outer.island(), replica.rank());
      outer.step();
    }
    expect(replica.all_reduce(model.checksum(), min) != replica.all_reduce(model.checksum(), max));
    state.check_drift();
    if (replica.rank() == 2) model.velocity[3] += 1;
    const std::string outcome = outcome_of([&] { return state.check_drift(), "ok"; });
    expect(outcome.starts_with("Drift") && outcome.ends_with("\"velocity\" differs on replica 2"));
  });
}

TEST_CASE("an elastic job goes on with its local steps when a worker is lost, and takes a new one into an island") {
  const Scratch scratch;
  const Body body = [&](CpuReplica& replica) {
    PulledModel model{2'500};
    const int island = replica.rank() == 0 ? 0 : 1;
    LocalSteps outer{replica, model.listed(), {.every = 6, .fragments = 2, .island = island}};
    const State state{replica, outer.added_to(model.listed().replicated("velocity", model.velocity))};
    Recovery recovery{state, {.commit_every = 1}};
    const std::uint64_t first = recovery.start().step;
    expect(first % 6 == 0 && (first == 0) == (model.weights[0] == 1));
    state.check_drift();
    for (std::uint64_t step = first; replica.size() < 3 || first == 0 || step < first + 200;) {
      model.train(outer.island(), 2 * island);
      outer.step();
      expect(!recovery.stops_after(++step));
      if (first == 0 && step == 20 && replica.rank() == 2) static_cast<void>(std::raise(SIGKILL));
      if (replica.size() == 2 && step == first + 1) scratch.write("two", "");
      if (replica.size() == 2) std::this_thread::sleep_for(std::chrono::milliseconds{2});
    }
    outer.finish();
    const double best = (pull_target(0, 9) + (2 * pull_target(2, 9))) / 3;
    expect(std::abs(static_cast<double>(model.weights[9]) - best) < 0.1);
    return detail::text("ends with ", model.checksum());
  };
  const Ports ports{3};
  const auto worker = [&](std::size_t rank) {
    return [&, rank] {
      return run_elastic(ports.addresses(), rank, true, {1, 256}, {.transport = Transport::tcp, .log = ignore_log},
                         body);
    };
  };
  Process chief{worker(0)};
  Process second{worker(1)};
  static_cast<void>(Process{worker(2)}.finish());
  await_file(scratch.path("two"));
  const std::string result = Process{worker(2)}.finish();
  check_message(result, {"ends with "});
  CHECK(chief.finish() == result);
  CHECK(second.finish() == result);
}

TEST_CASE("between hosts, the summary says what keeps the replicas busy, with local steps and without") {
  const Options options{.summary = true, .log = [](LogLevel /*level*/, std::string_view line) {
                          if (has(line, "busy")) Process::say(std::string{line});
                        }};
  const Body synchronous = [](CpuReplica& replica) {
    std::vector<float> gradients(5'000);
    replica.all_reduce(gradients);
    return "ok";
  };
  const Body local = [](CpuReplica& replica) { return check_against_doubles(replica, {{0}, {1}}, {}, 0.1); };
  for (const Body& body : {synchronous, local}) {
    check_message(Job{Layout::tcp(2), body, options}.finish().at(0),
                  {"lockstep: exact sums at every step would need the links for ", "Wire::"});
  }
  check_all(Job{Layout::processes(2), synchronous, options}.finish(), 2, "ok");
}

TEST_CASE("LocalSteps refuses bad options and tensors, uneven steps and different data") {
  const auto with_options = [](const LocalStepsOptions& options, const std::string& words) {
    const Trial trial = [&](CpuReplica& replica) {
      PulledModel model{10};
      const LocalSteps outer{replica, model.listed(), options};
    };
    check_refused(Layout::threads(2), trial, {"ConfigError: ", words});
  };
  with_options({.every = 0}, "the option every");
  with_options({.fragments = -1}, "the option fragments");
  with_options({.sparsity = 0}, "the option sparsity");
  with_options({.sparsity = 4097}, "the option sparsity");
  with_options({.learning_rate = NAN}, "the option learning_rate is nan");
  with_options({.momentum = 1}, "the option momentum is 1,");

  const auto refused = [](const std::string& kind, const std::string& words, const Trial& trial) {
    check_refused(Layout::threads(2), trial, {kind, words});
  };
  refused("ConfigError", R"("every" is 1 on replica 0, but 2 on replica 1)", [](CpuReplica& replica) {
    PulledModel model{10};
    const LocalSteps outer{replica, model.listed(), {.every = replica.rank() + 1}};
  });
  refused("ConfigError", R"("count" holds I32)", [](CpuReplica& replica) {
    int count = 0;
    const LocalSteps outer{replica, TensorList{}.replicated("count", count)};
  });
  refused("ConfigError", "was given no weights", [](CpuReplica& replica) { const LocalSteps outer{replica, {}}; });
  refused("ConfigError", "has a LocalSteps already", [](CpuReplica& replica) {
    PulledModel model{10};
    const LocalSteps outer{replica, model.listed()};
    const LocalSteps again{replica, model.listed()};
  });
  refused("ConfigError", "replica 0 has finished after 4 local steps, but replica 1 goes on after 5 local steps",
          [](CpuReplica& replica) {
            PulledModel model{10};
            LocalSteps outer{replica, model.listed()};
            for (int step = 0; step < 4 + replica.rank(); ++step) outer.step();
            outer.finish();
          });
  refused("DataError", "replicas 0 and 1 have not split the same batches", [](CpuReplica& replica) {
    PulledModel model{10};
    LocalSteps outer{replica, model.listed()};
    const auto examples = [rank = replica.rank(), next = 0]() mutable {
      return ++next > 99 ? std::nullopt : std::optional{next < 5 ? next : next + rank};
    };
    for (const auto& batch : distribute(replica, examples, {.global_batch = 2})) outer.step(batch.valid);
  });
}

}  // namespace lockstep::test
