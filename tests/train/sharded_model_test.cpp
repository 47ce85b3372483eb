#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/load_tensors.hpp>
#include <lockstep/train/loss_scaler.hpp>
#include <lockstep/train/save_tensors.hpp>
#include <lockstep/train/sharded_model.hpp>
#include <span>
#include <string>
#include <vector>

#include "support/forwarding_replica.hpp"
#include "support/scratch.hpp"
#include "support/traffic.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using ZeroModel = ShardedModel<float>;

/// A tied unit, one that is too small for all replicas to have a part, an empty one, and two of one size.
const std::vector<ModelUnit> kUnits{{.tensors = {{"embedding", {30, 20}}}, .is_tied = true},
                                    {.tensors = {{"a", {7, 101}}, {"none", {0, 3}}, {"b", {299}}}},
                                    {.tensors = {{"scalar", {}}}},
                                    {.tensors = {}},
                                    {.tensors = {{"c", {500}}}},
                                    {.tensors = {{"d", {500}}}}};
const std::vector<std::size_t> kUnitStarts{0, 600, 1606, 1607, 1607, 2107, 2607};
const std::vector<std::size_t> kTensorStarts{0, 600, 1307, 1307, 1606, 1607, 2107};

float drawn(std::uint64_t seed, std::size_t place) {
  return static_cast<float>(detail::split_mix(seed, place) % 1000) / 777.0F;
}

std::vector<float> drawn_weights(std::uint64_t seed) {
  std::vector<float> weights(kUnitStarts.back());
  for (std::size_t place = 0; place < weights.size(); ++place) weights[place] = drawn(seed, place);
  return weights;
}

void draw_weights(ZeroModel& model, std::uint64_t seed) {
  model.initialise([&](const ZeroModel::Part& part) {
    for (std::size_t place = kTensorStarts[part.tensor] + part.offset; float& weight : part.weights)
      weight = drawn(seed, place++);
  });
}

std::span<float> unit_in(std::vector<float>& all, std::size_t unit) {
  return std::span{all}.subspan(kUnitStarts[unit], kUnitStarts[unit + 1] - kUnitStarts[unit]);
}

bool gathers(ZeroModel& model, std::size_t unit, std::vector<float> all) {
  const auto held = model.gather(unit);
  return std::ranges::equal(held.flat(), unit_in(all, unit));
}

/// Each gradient depends on another replica's weight, and their sum on its order.
void add_pass(std::span<const float> weights, std::span<float> gradients, int rank, int pass) {
  const auto seed = (static_cast<std::uint64_t>(pass) * 100) + static_cast<std::uint64_t>(rank);
  for (std::size_t index = 0; index < weights.size(); ++index)
    gradients[index] += drawn(seed, index) * weights[weights.size() - 1 - index];
}

void descend(std::span<float> weights, std::span<const float> gradients, float* velocity) {
  for (std::size_t index = 0; index < weights.size(); ++index) {
    velocity[index] = (velocity[index] / 2) + gradients[index];
    weights[index] -= velocity[index] / 8;
  }
}

/// With whole weights and all-reduces, in the order of the sums that a `ShardedModel` promises.
struct PlainTrainer {
  std::vector<float> weights = drawn_weights(1);
  std::vector<float> velocity = std::vector<float>(weights.size());

  double step(CpuReplica& replica, int number, int passes) {
    std::vector<float> total(weights.size());
    for (int pass = number * passes; pass < (number + 1) * passes; ++pass) {
      for (int use = 0; use < 2; ++use) add_pass(unit_in(weights, 0), unit_in(total, 0), replica.rank(), pass);
      std::vector<float> own(weights.size());
      for (std::size_t unit = 1; unit < kUnits.size(); ++unit)
        add_pass(unit_in(weights, unit), unit_in(own, unit), replica.rank(), pass);
      replica.all_reduce(own);
      for (std::size_t place = kUnitStarts[1]; place < own.size(); ++place) total[place] += own[place];
    }
    replica.all_reduce(unit_in(total, 0));
    const double norm = clip_by_global_norm(replica, total, 3);
    descend(weights, total, velocity.data());
    return norm;
  }
};

void run_passes(ZeroModel& model, int rank, int number, int passes) {
  const auto backward = [&](std::size_t unit, int pass) {
    const auto weights = model.gather(unit);
    const auto gradients = model.gradients(unit);
    add_pass(weights.flat(), gradients.flat(), rank, pass);
  };
  for (int pass = number * passes; pass < (number + 1) * passes; ++pass) {
    model.accumulate(pass + 1 < (number + 1) * passes);
    for (std::size_t unit = 0; unit < model.size(); ++unit) static_cast<void>(model.gather(unit));
    backward(0, pass);
    for (std::size_t unit = model.size(); unit-- > 0;) backward(unit, pass);
  }
  model.reduce();
}

double sharded_step(CpuReplica& replica, ZeroModel& model, std::vector<float>& velocity, int number, int passes) {
  run_passes(model, replica.rank(), number, passes);
  const double norm = clip_by_global_norm(replica, model, 3);
  model.apply([&](const ZeroModel::Part& part) { descend(part.weights, part.gradients, &velocity.at(part.place)); });
  return norm;
}

void check_against_plain(CpuReplica& replica, const ShardOptions& options, int passes) {
  ZeroModel model{replica, kUnits, options};
  draw_weights(model, 1);
  std::vector<float> velocity(model.shard_size());
  const std::size_t copies = options.shards == 0 ? 1 : static_cast<std::size_t>(replica.size()) / options.shards;
  expect(replica.all_reduce(model.shard_size()) == copies * kUnitStarts.back());
  PlainTrainer plain;
  for (int step = 0; step < 3; ++step) {
    const double norm = plain.step(replica, step, passes);
    expect(norm > 3 && std::abs(sharded_step(replica, model, velocity, step, passes) - norm) < 1e-9);
  }
  for (std::size_t unit = 0; unit < model.size(); ++unit) expect(gathers(model, unit, plain.weights));
}

/// Notes the model's calls. Without a context, they run as they are started.
class UnitRecorder : public ForwardingReplica<UnitRecorder> {
 public:
  using ForwardingReplica::ForwardingReplica;

  void execute(const Request& request) {
    if (request.purpose == detail::Purpose::sharded_model)
      events += detail::text(request.kind == Collective::all_gather ? "g" : "s", request.label, " ");
    inner().execute(request);
  }

  std::string events;
};

std::string events_of_a_step(CpuReplica& replica, bool keeps_weights) {
  UnitRecorder recorder{replica};
  ZeroModel model{recorder, {{{{"a", {9}}}}, {{{"b", {9}}}}, {{{"c", {9}}}}, {{{"d", {9}}}}}, {keeps_weights}};
  for (std::size_t unit = 0; unit < 4; ++unit) {
    const auto weights = model.gather(unit);
    recorder.events += detail::text("F", unit, " ");
  }
  for (std::size_t unit = 4; unit-- > 0;) {
    const auto weights = model.gather(unit);
    const auto gradients = model.gradients(unit);
    recorder.events += detail::text("B", unit, " ");
  }
  model.reduce();
  model.apply([](const auto& /*part*/) {});
  return recorder.events;
}

}  // namespace

TEST_CASE("ZeRO-2 and ZeRO-3 give the plain update's bits, with tied weights, accumulation and clipping") {
  for (const Layout& layout : {Layout::threads(1), Layout::threads(3), Layout::mixed()}) {
    check_passes(layout, [](CpuReplica& replica) {
      for (const bool keeps_weights : {false, true}) {
        for (const int passes : {1, 3}) check_against_plain(replica, {.keep_weights = keeps_weights}, passes);
      }
    });
  }
}

TEST_CASE("a model that is sharded within each host and replicated between them has those bits too") {
  check_passes({"multi", {{2, Transport::tcp}, {2, Transport::tcp}}}, [](CpuReplica& replica) {
    check_against_plain(replica, {.shards = 2}, 1);
    check_against_plain(replica, {.keep_weights = true, .shards = 2}, 1);
    check_against_plain(replica, {.shards = 1}, 1);

    ZeroModel model{replica, {{{{"a", {700}}}}}, {.shards = 2}};
    for (const bool is_last : {false, true}) {
      model.accumulate(!is_last);
      const auto gradients = model.gradients(0);
      std::ranges::fill(gradients[0], static_cast<float>(replica.rank()));
    }
    model.reduce();
    model.apply(
        [](const auto& part) { expect(std::ranges::count(part.gradients, 12.0F) == std::ssize(part.weights)); });
  });
}

TEST_CASE("the next unit is gathered before this one computes, and gradients are scattered during the backward pass") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    expect(events_of_a_step(replica, false) == "g0 g1 F0 g2 F1 g3 F2 F3 B3 s3 g1 B2 s2 g0 B1 s1 B0 s0 ");
    expect(events_of_a_step(replica, true) == "F0 F1 F2 F3 B3 s3 B2 s2 B1 s1 B0 s0 g0 g1 g2 g3 ");
  });
}

TEST_CASE("units can be gathered in any order and two at once, and none is left over from before a load") {
  const Scratch scratch;
  check_passes(Layout::processes(2), [&](CpuReplica& replica) {
    ZeroModel model{replica, kUnits};
    TensorList tensors;
    const State state{replica, model.list(tensors)};
    draw_weights(model, 0);
    save_tensors(state, scratch.folder());
    for (std::uint64_t round = 1; round <= 8; ++round) {
      const auto unit_at = [&](std::size_t turn) { return detail::split_mix(round, turn) % kUnits.size(); };
      draw_weights(model, round);
      std::vector<float> all = drawn_weights(round);
      for (std::size_t turn = 0; turn < 10; ++turn) {
        const auto held = model.gather(unit_at(turn + 100));
        expect(gathers(model, unit_at(turn), all) &&
               std::ranges::equal(held.flat(), unit_in(all, unit_at(turn + 100))));
      }
      load_tensors(state, scratch.folder());
      expect(gathers(model, unit_at(9), drawn_weights(0)) && gathers(model, unit_at(109), drawn_weights(0)));
    }
  });
}

TEST_CASE(
    "a sharded model's checkpoint resumes on other replicas, under another stage and with units in another order") {
  const Scratch scratch;
  const auto with_state = [&](CpuReplica& replica, const std::vector<ModelUnit>& units, ShardOptions options,
                              auto use) {
    ZeroModel model{replica, units, options};
    std::vector<float> flat(model.shard_size());
    std::vector<float> by_name(model.shard_size());
    TensorList tensors;
    model.list(model.list(tensors), "v.", by_name).sliced("flat", flat, model.slice());
    Checkpoints checkpoints{State{replica, tensors}, scratch.folder()};
    use(model, flat, by_name, checkpoints);
  };
  check_passes(Layout::processes(3), [&](CpuReplica& replica) {
    with_state(replica, kUnits, {}, [](ZeroModel& model, auto& flat, auto& by_name, Checkpoints& checkpoints) {
      draw_weights(model, 5);
      model.initialise([&](const ZeroModel::Part& part) {
        std::ranges::copy(part.weights, &flat[part.place]);
        std::ranges::copy(part.weights, &by_name[part.place]);
      });
      checkpoints.save(1);
    });
  });
  std::vector<float> saved = drawn_weights(5);
  const auto check_restores = [&](const Layout& layout, const std::vector<ModelUnit>& units, ShardOptions options) {
    check_passes(layout, [&](CpuReplica& replica) {
      with_state(replica, units, options, [&](ZeroModel& model, auto& flat, auto& by_name, Checkpoints& checkpoints) {
        expect(checkpoints.restore().has_value());
        model.initialise([&](const ZeroModel::Part& part) {
          expect(std::ranges::equal(part.weights, std::span{flat}.subspan(part.place, part.weights.size())));
          expect(std::ranges::equal(part.weights, std::span{by_name}.subspan(part.place, part.weights.size())));
        });
        for (std::size_t unit = 0; unit < model.size(); ++unit) {
          const auto held = model.gather(units.front().is_tied ? unit : model.size() - 1 - unit);
          expect(std::ranges::equal(held.flat(), unit_in(saved, unit)));
        }
      });
    });
  };
  check_restores(Layout::threads(1), kUnits, {});
  check_restores(Layout::tcp(2), kUnits, {.keep_weights = true});
  check_restores(Layout::mixed(), {kUnits.rbegin(), kUnits.rend()}, {.shards = 2});
}

TEST_CASE("models on two groups are saved as one only if they are equal, and neither overwrites the other") {
  check_passes(Layout::threads(4), [](CpuReplica& replica) {
    auto group = replica.split(replica.rank() / 2);
    ZeroModel model{group, kUnits};
    const auto seed = static_cast<std::uint64_t>(replica.rank() / 2);
    draw_weights(model, seed);
    TensorList tensors;
    const State state{replica, model.list(tensors)};
    expect(gathers(model, 0, drawn_weights(seed)) && gathers(model, 1, drawn_weights(seed)));
    expect(outcome_of([&] { return state.check_drift(), ""; }).starts_with("Drift"));
    draw_weights(model, 7);
    state.check_drift();
  });
}

TEST_CASE("groups save different models under different names") {
  const Scratch scratch;
  check_passes(Layout::threads(4), [&](CpuReplica& replica) {
    const int color = replica.rank() / 2;
    auto group = replica.split(color);
    ZeroModel model{group, {{{{detail::text("part", color), {700}}}}}};
    const auto fill = [&](int value) {
      model.initialise([&](const auto& part) { std::ranges::fill(part.weights, static_cast<float>(value)); });
    };
    TensorList tensors;
    model.list(tensors).sliced(detail::text("part", 1 - color), std::span<float>{}, Slice::runs({700}, {}));
    Checkpoints checkpoints{{replica, tensors}, scratch.folder()};
    fill(color);
    checkpoints.save(1);
    fill(9);
    expect(checkpoints.restore().has_value());
    const auto weights = model.gather(0);
    expect(std::ranges::count(weights.flat(), static_cast<float>(color)) == 700);
  });
}

TEST_CASE("a sharded model's wire saves bytes, and its error feedback between copies is saved with it") {
  const Scratch scratch;
  check_passes(Layout::tcp(2), [&](CpuReplica& replica) {
    constexpr std::size_t kCount = 64'000;
    const auto sum_on = [&](ZeroModel& model) {
      for (std::size_t unit = 2; unit-- > 0;) {
        const auto gradients = model.gradients(unit);
        for (std::size_t place = 0; float& value : gradients.flat()) value = drawn(unit, place++);
      }
      model.reduce();
      std::vector<float> errors;
      model.apply([&](const ZeroModel::Part& part) {
        for (std::size_t place = part.offset; const float value : part.gradients)
          errors.push_back(value - (2 * drawn(part.tensor, place++)));
      });
      return errors;
    };
    const std::vector<ModelUnit> units{{{{"a", {kCount}}}, true}, {{{"b", {kCount}}}}};
    const auto percent_of = [&](const ShardOptions& options, float most) {
      ZeroModel model{replica, units, options};
      const double bytes = bytes_received_in(replica, [&] {
        expect(std::ranges::all_of(sum_on(model), [&](float error) { return std::abs(error) <= most; }));
      });
      return static_cast<int>(100 * bytes / (2 * kCount * sizeof(float)));
    };
    // Half of the gradients, and a quarter for the tied weights.
    expect(percent_of({}, 0) == 75);
    for (const Wire wire : {Wire::bf16, Wire::int8}) expect(percent_of({.wire = wire}, 0.02F) == 50);
    expect(percent_of({.shards = 1}, 0) == 100);
    expect(percent_of({.shards = 1, .wire = Wire::bf16}, 0.02F) == 50);
    expect(percent_of({.shards = 1, .wire = Wire::int8}, 0.06F) == 25);

    ZeroModel model{replica, units, {.shards = 1, .wire = Wire::int4}};
    TensorList tensors;
    Checkpoints checkpoints{{replica, model.list(tensors)}, scratch.folder()};
    std::vector<float> total = sum_on(model);
    checkpoints.save(1);
    const std::vector<float> second = sum_on(model);
    expect(second != total && checkpoints.restore() && sum_on(model) == second);
    std::ranges::transform(total, second, total.begin(), std::plus{});
    for (int step = 2; step < 10; ++step) std::ranges::transform(total, sum_on(model), total.begin(), std::plus{});
    expect(std::ranges::all_of(total, [](float error) { return std::abs(error) < 1; }));  // not ten times a step's
  });
  check_refused(Layout::threads(2),
                [](CpuReplica& replica) { ShardedModel<double>{replica, kUnits, {.wire = Wire::bf16}}; },
                {"ConfigError", "only float gradients can be compressed"});
}

TEST_CASE("a step with gradients that are not finite is skipped by all, and the next is not harmed") {
  check_passes(Layout::threads(3), [](CpuReplica& replica) {
    auto model = make_sharded_model<bf16, float>(replica, {{{{"a", {400}}}}});
    LossScaler scaler{{.initial_scale = 4}};
    for (const bool is_finite : {false, true}) {
      {
        const auto gradients = model.gradients(0);
        std::ranges::fill(gradients.flat(), static_cast<float>(scaler.scale()));
        if (!is_finite && replica.rank() == 2) gradients[0][0] = INFINITY;
      }
      model.reduce();
      expect(scaler.unscale(replica, model).apply == is_finite);
      const auto assign = [](const auto& part) { Cpu::cast(part.gradients, part.weights); };
      expect(has(outcome_of([&] { return model.apply(assign), "applied"; }), is_finite ? "applied" : "must follow"));
    }
    const auto weights = model.gather(0);
    expect(std::ranges::all_of(weights.flat(), [](bf16 weight) { return static_cast<float>(weight) == 3; }));
  });
}

TEST_CASE("misuse of a sharded model is an error that names it, and the model can go on") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    const auto refuses = [](std::string_view message, const auto& call) {
      const std::string outcome = outcome_of([&] { return static_cast<void>(call()), ""; });
      if (!outcome.starts_with("ConfigError") || !has(outcome, message)) throw std::runtime_error{"got: " + outcome};
    };
    const auto nothing = [](const auto& /*part*/) {};
    refuses("shards is -1", [&] { return ZeroModel{replica, kUnits, {.shards = -1}}; });
    refuses("keep_weights", [&] { return ZeroModel{replica, kUnits, {.keep_weights = replica.is_chief()}}; });
    refuses("tensor 0 of unit 0", [&] { return ZeroModel{replica, {{{{"a", {1 + replica.rank()}}}}}}; });
    refuses("only float and double", [&] { ShardedModel<bf16>{replica, kUnits}.accumulate(true); });

    ZeroModel model{replica, kUnits};
    refuses("there is no unit -1 in a ShardedModel of 6", [&] { return model.gather(-1); });
    refuses("apply must follow", [&] { model.apply(nothing); });
    refuses("global_norm must follow", [&] { return global_norm(replica, model); });
    refuses("unit 0 has had no gradients", [&] { model.reduce(); });
    {
      const auto one = model.gather(1);
      const auto other = model.gather(2);
      refuses("there is no tensor 3 in a unit of 3", [&] { return one[3]; });
      refuses("cannot gather unit 4 while the weights of units 1 and 2 are held", [&] { return model.gather(4); });
      refuses("those of unit 1 are still held", [&] { model.initialise(nothing); });
    }
    {
      const auto tied = model.gradients(0);
      const auto one = model.gradients(1);
      const auto other = model.gradients(2);
      refuses("no room for the gradients of unit 4", [&] { return model.gradients(4); });
      refuses("unit 0 are still held at reduce()", [&] { model.reduce(); });
    }
    refuses("unit 1 were asked for twice", [&] { return model.gradients(1); });
    for (const int unit : {3, 4, 5}) static_cast<void>(model.gradients(unit));
    model.reduce();
    model.apply(nothing);
    refuses("apply must follow", [&] { model.apply(nothing); });

    TensorList tensors;
    std::vector<float> moments(model.shard_size() + 1);
    refuses("shard_size() is", [&] { model.list(tensors, "m.", moments); });
    moments.pop_back();
    const State state{replica, model.list(tensors, "m.", moments)};
    std::vector<float> others(moments.size());
    moments.swap(others);
    refuses("no longer where it was", [&] { state.check_drift(); });
  });
  check_refused(Layout::threads(3), [](CpuReplica& replica) { const ZeroModel model{replica, kUnits, {.shards = 2}}; },
                {"ConfigError", "does not divide the 3 replicas"});
}

TEST_CASE("replicas that gather different units of one size get a Mismatch") {
  const auto body = [](CpuReplica& replica) {
    ZeroModel model{replica, kUnits};
    static_cast<void>(model.gather(4 + replica.rank()));
    return std::string{};
  };
  for (const std::string& outcome : Job{Layout::processes(2), body}.finish())
    check_message(outcome, {"Mismatch", "of unit 4 of a ShardedModel", "of unit 5 of a ShardedModel"});
}

}  // namespace lockstep::test
