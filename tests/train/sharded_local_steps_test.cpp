// A sharded model in each island of local steps, against the same training on whole weights.
#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/train/local_steps.hpp>
#include <lockstep/train/recovery.hpp>
#include <lockstep/train/sharded_model.hpp>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "support/scratch.hpp"
#include "support/traffic.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

/// Three units of a tensor each, whose names are not in their order. The first is tied.
class IslandModel {
 public:
  static constexpr std::size_t kUnit = 7'001;

  IslandModel(CpuReplica& replica, const LocalStepsOptions& options, const ShardOptions& shards = {}, float first = 1)
      : island_{split_by_island(replica, options)},
        model_{island_, {{{{"c", {kUnit}}}, true}, {{{"a", {kUnit}}}}, {{{"b", {kUnit}}}}}, shards},
        velocity_(model_.shard_size()) {
    model_.initialise([&](const auto& part) { std::ranges::fill(part.weights, first); });
  }

  /// The same on all replicas of an island, so that its sum is exact however it is sharded.
  [[nodiscard]] static float gradient(float weight, std::size_t index, int target) {
    return weight - static_cast<float>((index * static_cast<std::size_t>(target + 2)) % 97) / 32;
  }

  static void update(float& weight, float& velocity, float gradient) {
    velocity = (0.5F * velocity) + gradient;
    weight -= 0.03125F * velocity;
  }

  void train(int target) {
    for (std::size_t unit = model_.size(); unit-- > 0;) {
      const auto weights = model_.gather(unit);
      const auto gradients = model_.gradients(unit);
      for (std::size_t index = 0; index < kUnit && island_.is_chief(); ++index)
        gradients.flat()[index] = gradient(weights.flat()[index], (unit * kUnit) + index, target);
    }
    model_.reduce();
    model_.apply([&](const auto& part) {
      for (std::size_t index = 0; index < part.weights.size(); ++index)
        update(part.weights[index], velocity_[part.place + index], part.gradients[index]);
    });
    static_cast<void>(model_.gather(1));  // which a merge must not leave in the model's cache
  }

  [[nodiscard]] TensorList listed() {
    TensorList tensors;
    return model_.list(tensors);
  }
  [[nodiscard]] TensorList with_velocity() { return listed().sliced("velocity", velocity_, model_.slice()); }

  [[nodiscard]] std::vector<float> weights() {
    std::vector<float> all;
    for (std::size_t unit = 0; unit < model_.size(); ++unit) {
      const auto held = model_.gather(unit);
      all.insert(all.end(), held.flat().begin(), held.flat().end());
    }
    return all;
  }

  [[nodiscard]] std::uint32_t checksum() {
    const std::vector<float> all = weights();
    return detail::crc32c(std::as_bytes(std::span{all}));
  }

 private:
  Group<Cpu> island_;
  ShardedModel<float> model_;
  std::vector<float> velocity_;
};

/// The same with replicated tensors.
struct UnshardedIslandModel {
  static constexpr std::size_t kUnit = IslandModel::kUnit;

  void train(int target) {
    for (std::size_t index = 0; index < weights.size(); ++index)
      IslandModel::update(weights[index], velocity[index], IslandModel::gradient(weights[index], index, target));
  }

  [[nodiscard]] TensorList listed() {
    const std::span all{weights};
    return TensorList{}
        .replicated("c", all.first(kUnit))
        .replicated("a", all.subspan(kUnit, kUnit))
        .replicated("b", all.last(kUnit));
  }
  [[nodiscard]] TensorList with_velocity() { return listed().replicated("velocity", velocity); }

  std::vector<float> weights = std::vector<float>(3 * kUnit, 1.0F);
  std::vector<float> velocity = std::vector<float>(3 * kUnit);
};

constexpr double kIslandModelBytes = 3 * IslandModel::kUnit * sizeof(float);

/// Each island has the target of its first rank. Only that counts examples, so both ways to share them round alike.
void take_local_steps(CpuReplica& replica, auto& model, LocalSteps<Cpu>& outer, int steps) {
  const int target = outer.island().broadcast(replica.rank());
  for (int step = 0; step < steps; ++step) {
    model.train(target);
    outer.step(outer.island().is_chief() ? target + 1 : 0);
  }
}

bool are_within_rounding(const std::vector<float>& one, const std::vector<float>& other, float bound = 1e-5F) {
  return std::ranges::equal(one, other, [bound](float left, float right) { return std::abs(left - right) < bound; });
}

void expect_result_of_whole_weights(CpuReplica& replica, LocalStepsOptions options, const ShardOptions& shards,
                                    float bound = 1e-5F) {
  options.every = 4;
  options.fragments = 2;
  const auto train = [&](auto& model) {
    LocalSteps outer{replica, model.listed(), options};
    return bytes_received_in(replica, [&] {
      take_local_steps(replica, model, outer, 9);
      outer.finish();
    });
  };
  UnshardedIslandModel whole;
  const double bytes = train(whole);
  IslandModel sharded{replica, options, shards};
  expect(train(sharded) <= (1.1 * bytes) + 4'000);
  expect(are_within_rounding(sharded.weights(), whole.weights, bound) && whole.weights[5] != 1);
  expect(replica.all_reduce(sharded.checksum(), min) == replica.all_reduce(sharded.checksum(), max));
}

}  // namespace

TEST_CASE("sharded islands of any sizes end as those with whole weights do, and send no more") {
  check_passes(Layout::mixed(), [](CpuReplica& replica) {
    expect_result_of_whole_weights(replica, {.wire = Wire::exact}, {.keep_weights = true});
    expect_result_of_whole_weights(replica, {.wire = Wire::int4}, {}, 0.1F);  // its blocks begin elsewhere
    expect_result_of_whole_weights(replica, {.wire = Wire::exact, .sparsity = 16}, {});
  });
  check_passes(Layout::threads(6), [](CpuReplica& replica) {
    const int island = replica.rank() % 3 == 1 ? 1 : 0;
    expect_result_of_whole_weights(replica, {.island = island}, {.shards = 2});
    expect_result_of_whole_weights(replica, {.sparsity = 16, .island = island}, {.shards = 2});
  });
}

TEST_CASE("a checkpoint of sharded islands is that of whole weights, and goes on in any other islands") {
  const Scratch scratch;
  // Trains on for five steps, and leaves a checkpoint of each kind of model.
  const auto go_on = [&](const std::vector<int>& islands, std::uint64_t first, const ShardOptions& shards) {
    check_passes(Layout::threads(static_cast<int>(islands.size())), [&](CpuReplica& replica) {
      const LocalStepsOptions options{.every = 2, .island = islands[static_cast<std::size_t>(replica.rank())]};
      const auto train = [&](auto& model, const std::string& folder) {
        LocalSteps outer{replica, model.listed(), options};
        Recovery recovery{replica, outer.added_to(model.with_velocity()), {.folder = scratch.path(folder)}};
        expect(recovery.start().step == first);
        take_local_steps(replica, model, outer, 5);
        recovery.state().check_drift();
        recovery.save(first + 5);
      };
      UnshardedIslandModel whole;
      train(whole, first == 10 ? "second" : "first");
      IslandModel sharded{replica, options, shards};
      train(sharded, first == 10 ? "first" : "second");
      expect(are_within_rounding(sharded.weights(), whole.weights));
    });
  };
  go_on({0, 1, 1, 0}, 0, {});
  go_on({0, 1, 1, 0, 1}, 5, {});
  go_on({0, 1, 1}, 10, {.keep_weights = true});
  go_on({0}, 15, {});
}

TEST_CASE("weights that are sharded across islands are refused") {
  const Trial across = [](CpuReplica& replica) {
    ShardedModel<float> model{replica, {{{{"w", {1000}}}}}};
    TensorList tensors;
    const LocalSteps outer{replica, model.list(tensors), {.island = replica.rank()}};
  };
  check_refused(Layout::threads(2), across, {"ConfigError", R"("w" is sliced across islands)"});
}

TEST_CASE("sharded islands start from the chief's weights, which LocalSteps or else Recovery sends") {
  check_passes(Layout::threads(5), [](CpuReplica& replica) {
    for (const bool sends : {true, false}) {
      const LocalStepsOptions options{.island = replica.rank() % 2, .send_first_weights = sends};
      const float own = replica.rank() % 2 == 0 ? 1 : 2;
      IslandModel model{replica, options, {}, own};
      LocalSteps outer{replica, model.listed(), options};
      expect(model.weights() == std::vector(3 * IslandModel::kUnit, sends ? 1 : own));
      const Recovery recovery{replica, outer.added_to(model.with_velocity())};
      expect(model.weights() == std::vector(3 * IslandModel::kUnit, 1.0F));
      take_local_steps(replica, model, outer, 1);
    }
  });
}

TEST_CASE("a checkpoint of sharded islands sends nothing but the last changes, and drift between islands is named") {
  const Scratch scratch;
  check_passes(Layout::mixed(), [&](CpuReplica& replica) {
    IslandModel model{replica, {}};
    LocalSteps outer{replica, model.listed()};
    Recovery recovery{replica, outer.added_to(model.with_velocity()), {.folder = scratch.path("saved")}};
    const State only_weights{replica, model.listed()};
    take_local_steps(replica, model, outer, 1);
    expect(has(outcome_of([&] { return only_weights.check_drift(), "ok"; }), R"("a" differs on replica 2)"));
    outer.finish();
    only_weights.check_drift();
    const double bytes = bytes_received_in(replica, [&] { recovery.save(1); });
    expect(outer.island().size() > 1 || bytes < kIslandModelBytes / 4);
  });
}

TEST_CASE("sharded islands commit without sending, and a broken or new one goes on from another") {
  const Scratch scratch;
  const Body body = [&](CpuReplica& replica) {
    const LocalStepsOptions options{.every = 4, .fragments = 2, .island = replica.rank() < 2 ? 0 : 1};
    IslandModel model{replica, options};
    LocalSteps outer{replica, model.listed(), options};
    Recovery recovery{replica, outer.added_to(model.with_velocity()), {.commit_every = 1}};
    const std::string own = detail::text("island ", *options.island);
    if (!recovery.has_resumed()) {
      take_local_steps(replica, model, outer, 4);
      outer.finish();
      take_local_steps(replica, model, outer, 1);  // so the islands differ, and no fragment travels
      expect(bytes_received_in(replica, [&] { expect(!recovery.stops_after(5)); }) < kIslandModelBytes / 10);
      const std::uint32_t checksum = model.checksum();
      if (outer.island().is_chief()) scratch.write(detail::text(own, " ", checksum), "");
      replica.barrier();
      if (replica.rank() == 4) static_cast<void>(std::raise(SIGKILL));
      for (;; std::this_thread::sleep_for(std::chrono::milliseconds{1})) replica.barrier();
    }
    expect(recovery.start().step == 5 && replica.size() == 4);
    expect(std::filesystem::exists(scratch.path(detail::text("island 0 ", model.checksum()))));
    recovery.state().check_drift();
    take_local_steps(replica, model, outer, 5);
    outer.finish();
    return detail::text("ends with ", model.checksum());
  };
  const Ports ports{5};
  const auto worker = [&](std::size_t rank) {
    return [&, rank] {
      return run_elastic(ports.addresses(), rank, true, {1, 256}, {.transport = Transport::tcp, .log = ignore_log},
                         body);
    };
  };
  Process all[] = {Process{worker(0)}, Process{worker(1)}, Process{worker(2)}, Process{worker(3)}};
  static_cast<void>(Process{worker(4)}.finish());
  const std::string result = all[0].finish();
  check_message(result, {"ends with "});
  for (Process& other : std::span{all}.subspan(1)) CHECK(other.finish() == result);
}

TEST_CASE("sharded islands keep their own weights when a new one joins") {
  const Scratch scratch;
  const Body body = [&](CpuReplica& replica) {
    const LocalStepsOptions options{.every = 2, .fragments = 1};
    IslandModel model{replica, options};
    LocalSteps outer{replica, model.listed(), options};
    Recovery recovery{replica, outer.added_to(model.with_velocity()), {.commit_every = 1}};
    const auto note = [&](int rank, std::uint64_t step) {
      return detail::text(rank, " ", step, " ", model.checksum());
    };
    const std::uint64_t first = recovery.start().step;
    expect(replica.size() == 2 || std::filesystem::exists(scratch.path(note(replica.rank() % 2, first))));
    if (replica.is_chief() && first == 0) Process::say("training");
    for (std::uint64_t step = first; replica.size() == 2;) {
      take_local_steps(replica, model, outer, 2);
      scratch.write(note(replica.rank(), step += 2), "");
      expect(!recovery.stops_after(step));
    }
    outer.finish();
    return detail::text("ends with ", model.checksum());
  };
  const Ports ports{1};
  const auto worker = [&](std::size_t rank, std::size_t workers) {
    return [&, rank, workers] {
      return run_elastic(std::vector(workers, ports.addresses()[0]), rank, false, {1, 256},
                         {.transport = Transport::tcp, .log = ignore_log}, body);
    };
  };
  Process chief{worker(0, 2)};
  Process second{worker(1, 2)};
  REQUIRE(chief.next_line() == "training");
  const std::string result = Process{worker(2, 3)}.finish();
  check_message(result, {"ends with "});
  CHECK(chief.finish() == result);
  CHECK(second.finish() == result);
}

TEST_CASE("without send_first_weights, a start or a restart of local steps costs one copy of what a replica lacks") {
  const Scratch scratch;
  const auto start = [&](double copies) {
    check_passes(Layout::tcp(2), [&](CpuReplica& replica) {
      UnshardedIslandModel model;
      std::ranges::fill(model.weights, static_cast<float>(replica.rank() + 1));
      std::optional<LocalSteps<Cpu>> outer;
      std::optional<Recovery> recovery;
      const double bytes = bytes_received_in(replica, [&] {
        outer.emplace(replica, model.listed(), LocalStepsOptions{.every = 2, .send_first_weights = false});
        recovery.emplace(replica, outer->added_to(model.listed()), RecoveryOptions{.folder = scratch.path("saved")});
      });
      expect(replica.is_chief() || std::abs((bytes / kIslandModelBytes) - copies) < 0.2);
      expect(replica.broadcast(model.weights[9]) == model.weights[9]);
      take_local_steps(replica, model, *outer, 4);
      recovery->save(recovery->start().step + 4);
    });
  };
  start(1);  // the weights
  start(2);  // and the outer momentum

  const Trial forgetful = [](CpuReplica& replica) {
    std::vector<float> weights(3, static_cast<float>(replica.rank()));
    LocalSteps outer{replica, TensorList{}.replicated("weights", weights), {.send_first_weights = false}};
    outer.step();
  };
  check_refused(Layout::threads(2), forgetful, {"Drift", "make the Recovery before the first step"});
}

}  // namespace lockstep::test
