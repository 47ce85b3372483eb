// What a state follows and carries besides plain tensors: containers, the optimiser's order, residuals.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <functional>
#include <lockstep/core/allocate.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/commits.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/group.hpp>
#include <lockstep/train/load_tensors.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "support/scratch.hpp"
#include "train/checkpoint_files.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using Floats = std::vector<float>;

/// Saves, or else restores, optimiser state that equals its weights, which go to the update in that `order`.
Trial with_moments(const Scratch& scratch, std::array<std::size_t, 3> order, bool is_flat, bool lists_weights = true) {
  return [&scratch, order, is_flat, lists_weights](CpuReplica& replica) {
    constexpr std::array<std::size_t, 3> kCounts{7, 7, 300'001};
    Floats memory(kCounts[0] + kCounts[1] + kCounts[2]);
    std::vector<std::span<float>> weights;
    std::vector<std::size_t> sizes;
    TensorList tensors;
    for (std::size_t offset = 0; const std::size_t tensor : order) {
      const std::span<float> own = weights.emplace_back(&memory[offset], sizes.emplace_back(kCounts.at(tensor)));
      offset += own.size();
      std::iota(own.begin(), own.end(), static_cast<float>(tensor * 10));
      if (lists_weights) tensors.replicated(detail::text("w ", tensor, "\n"), own);
    }
    GradientBuckets<float> buckets{replica, sizes};
    std::optional<ShardedUpdate<float>> update;
    is_flat ? update.emplace(replica, memory, buckets) : update.emplace(replica, weights, buckets);
    Floats expected;
    for (const auto& part : update->parts()) expected.insert(expected.end(), part.weights.begin(), part.weights.end());
    Floats moments(expected.size());
    Checkpoints checkpoints{{replica, tensors.sliced("m", moments, update->slice())}, scratch.folder()};
    if (checkpoints.restore()) return expect(moments == expected);
    moments = expected;
    checkpoints.save(1);
  };
}

/// Two tensors of one size, which start as zeroes, under a sharded update.
struct TwoTensors {
  TwoTensors(CpuReplica& replica, bool is_swapped)
      : buckets{replica, {5, 5}},
        update{replica, std::vector<std::span<float>>{is_swapped ? b : a, is_swapped ? a : b}, buckets} {}

  [[nodiscard]] State optimiser(CpuReplica& replica) {
    return {replica, TensorList{}.sliced("m", moments, update.slice())};
  }

  [[nodiscard]] Floats right_moments() const {
    Floats right;
    for (const auto& part : update.parts())
      right.insert(right.end(), part.weights.size(), part.weights.data() == &a[part.offset] ? 3.0F : 4.0F);
    return right;
  }

  void set_weights() {
    std::ranges::fill(a, 1.0F);
    std::ranges::fill(b, 2.0F);
  }

  void train() {
    set_weights();
    moments = right_moments();
  }

  Floats a = Floats(5);
  Floats b = Floats(5);
  GradientBuckets<float> buckets;
  ShardedUpdate<float> update;
  Floats moments = Floats(update.shard_size());
};

/// How `with_changed_weights` comes by its weights and optimiser state.
struct WeightChanges {
  float change = 0;           ///< Each weight is off by this.
  std::size_t ones = 0;       ///< So many tensors are all ones, and the others random.
  std::size_t untrained = 0;  ///< So many have optimiser state of zeroes.
  bool loads_weights_first = true;
  bool starts_in_first_order = false;
  bool assumes_order = false;
};

/// Saves, or else restores and steps with, the optimiser state of four unlisted tensors of one size, in that `order`.
Trial with_changed_weights(const Scratch& scratch, std::array<std::size_t, 4> order, const WeightChanges& how = {}) {
  return [=, &scratch](CpuReplica& replica) {
    constexpr std::size_t kCount = 200;
    Floats weights(order.size() * kCount);
    const auto load_weights = [&](bool is_in_first_order = false) {
      for (std::size_t at = 0; at < weights.size(); ++at) {
        const std::size_t tensor = is_in_first_order ? at / kCount : order.at(at / kCount);
        const auto random = static_cast<float>(detail::split_mix(tensor, at % kCount) % 1000) - 499.5F;
        weights[at] = how.change + (tensor < how.ones ? 1 : random);
      }
    };
    if (how.loads_weights_first || how.starts_in_first_order) load_weights(how.starts_in_first_order);
    GradientBuckets<float> buckets{replica, std::vector(order.size(), kCount), {.allow_unused = true}};
    ShardedUpdate<float> update{replica, weights, buckets};
    if (how.assumes_order) update.assume_saved_order();
    Floats expected(update.shard_size());
    for (const auto& part : update.parts()) {
      const std::size_t tensor = order.at(part.tensor);
      if (tensor >= how.untrained) std::fill_n(&expected[part.place], part.weights.size(), static_cast<float>(tensor));
    }
    Floats moments(expected.size());
    Checkpoints checkpoints{{replica, TensorList{}.sliced("m", moments, update.slice())}, scratch.folder()};
    if (!checkpoints.restore()) {
      moments = expected;
      return checkpoints.save(1);
    }
    load_weights();
    update.reduce();
    expect(moments == expected);
  };
}

/// Takes steps `first` to `last` with int8 gradients.
void add_int8_sums(CpuReplica& replica, GradientBuckets<float>& buckets, Floats& weights, std::size_t first,
                   std::size_t last) {
  for (std::size_t step = first; step < last; ++step) {
    for (std::size_t at = 0; at < weights.size(); ++at)
      buckets[0][at] = std::sin(static_cast<float>(at + (7 * step)) + static_cast<float>(replica.rank()));
    buckets.ready(0);
    buckets.wait();
    for (std::size_t at = 0; at < weights.size(); ++at) weights[at] += buckets[0][at];
  }
}

GradientBuckets<float> int8_buckets(CpuReplica& replica) { return {replica, {4096}, {.wire = Wire::int8}}; }

Floats unbroken_int8_run(CpuReplica& replica) {
  Floats weights(4096);
  auto buckets = int8_buckets(replica);
  add_int8_sums(replica, buckets, weights, 0, 6);
  return weights;
}

}  // namespace

TEST_CASE("a State follows a container that is swapped or assigned, and names one that was moved from") {
  const Scratch scratch;
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    Floats weights(1000, 1);
    Floats own(3);
    auto buffer = allocate<int>(replica, 2);
    const State state{replica, TensorList{}.replicated("w", weights).own("o", own).replicated("b", buffer)};
    Checkpoints checkpoints{state, scratch.folder()};
    const auto replace_all = [&](int value) {
      Floats next(1000, static_cast<float>(value));
      weights.swap(next);
      own = Floats(3, static_cast<float>(value + replica.rank()));
      buffer = allocate<int>(replica, 2);
      buffer[1] = value;
    };
    replace_all(5);
    checkpoints.save(1);
    replace_all(9);
    expect(checkpoints.restore() && weights == Floats(1000, 5) && buffer[1] == 5);
    expect(own == Floats(3, static_cast<float>(5 + replica.rank())));

    Floats taken;
    if (replica.rank() == 1) taken = std::move(weights);
    const std::array<std::function<void()>, 4> uses{
        [&] { checkpoints.save(2); }, [&] { static_cast<void>(checkpoints.restore()); }, [&] { state.check_drift(); },
        [&] { load_tensors(state, scratch.path(kFirstFile)); }};
    for (const auto& use : uses) {
      expect(has(outcome_of([&] { return use(), ""; }),
                 R"(replica 1: "w" was listed with 1000 elements, but its container now has 0)"));
    }
  });
}

TEST_CASE("optimiser state goes to its own weights, in whatever order the update has them") {
  const Scratch scratch;
  check_passes(Layout::threads(2), with_moments(scratch, {0, 1, 2}, false));
  check_passes(Layout::threads(3), with_moments(scratch, {1, 0, 2}, false));
  check_passes(Layout::processes(2), with_moments(scratch, {2, 1, 0}, true));
}

TEST_CASE("optimiser state of weights that are not listed follows their values") {
  const Scratch scratch;
  check_passes(Layout::threads(2), with_moments(scratch, {0, 1, 2}, true, false));
  check_passes(Layout::threads(3), with_moments(scratch, {0, 1, 2}, false, false));
  check_passes(Layout::threads(2), with_moments(scratch, {1, 0, 2}, true, false));
  check_passes(Layout::processes(2), with_moments(scratch, {2, 1, 0}, false, false));
}

TEST_CASE("optimiser state follows the names that another State has for its weights, whatever their values") {
  const Scratch scratch;
  for (const bool is_swapped : {false, true}) {
    check_passes(Layout::threads(2), [&](CpuReplica& replica) {
      TwoTensors model{replica, is_swapped};
      Checkpoints optimiser{model.optimiser(replica), scratch.folder()};
      const State weights{replica, TensorList{}.replicated("a", model.a).replicated("b", model.b)};
      if (optimiser.restore()) return expect(model.moments == model.right_moments());
      model.train();
      optimiser.save(1);
    });
  }
}

TEST_CASE("optimiser state that is restored before its unlisted weights is checked once they are there") {
  const Scratch scratch;
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    TwoTensors model{replica, false};
    model.train();
    Checkpoints{model.optimiser(replica), scratch.folder()}.save(1);
  });
  const auto resuming = [&](bool is_swapped, bool loads_weights, bool saves) {
    return [&, is_swapped, loads_weights, saves](CpuReplica& replica) {
      TwoTensors model{replica, is_swapped};
      Checkpoints checkpoints{model.optimiser(replica), scratch.folder()};
      expect(checkpoints.restore().has_value());
      if (loads_weights) model.set_weights();
      if (saves) return checkpoints.save(2);
      model.buckets.ready(0);
      model.buckets.ready(1);
      model.update.reduce();
      expect(model.moments == model.right_moments());
    };
  };
  check_passes(Layout::threads(3), resuming(false, true, false));
  for (const bool saves : {false, true}) {
    check_refused(Layout::threads(2), resuming(true, true, saves),
                  {"DataError", R"(optimiser state "m")", "another order", "Load the weights first"});
    check_refused(
        Layout::threads(2), resuming(true, false, saves),
        {"DataError", "neither names nor values tell 2 tensors of 5 elements apart", "Load the weights that"});
  }
}

TEST_CASE("optimiser state follows unlisted weights that have changed a little since it was saved") {
  const Scratch scratch;
  check_passes(Layout::threads(2), with_changed_weights(scratch, {0, 1, 2, 3}));
  check_passes(Layout::threads(3), with_changed_weights(scratch, {2, 0, 3, 1}, {.change = 20}));
  WeightChanges late{.change = 20, .loads_weights_first = false};
  check_passes(Layout::threads(2), with_changed_weights(scratch, {0, 1, 2, 3}, late));
  for (const bool both : {false, true}) {
    late.starts_in_first_order = late.assumes_order = both;
    check_refused(Layout::threads(2), with_changed_weights(scratch, {1, 0, 2, 3}, late),
                  {"DataError", "Load the weights first"});
  }
}

TEST_CASE("optimiser state of weights that nothing tells apart is refused, unless the user knows their order") {
  const Scratch scratch;
  check_passes(Layout::threads(2), with_changed_weights(scratch, {0, 1, 2, 3}, {.ones = 2}));
  for (const std::array<std::size_t, 4> order : {std::array<std::size_t, 4>{1, 0, 2, 3}, {3, 2, 1, 0}}) {
    check_refused(Layout::threads(2), with_changed_weights(scratch, order, {.ones = 2}),
                  {"DataError", "may have gone to the wrong weights", "assume_saved_order()"});
  }
  check_passes(Layout::threads(3), with_changed_weights(scratch, {3, 0, 1, 2}, {.ones = 2, .assumes_order = true}));
}

TEST_CASE("weights whose optimiser state is the same may come in any order") {
  for (const std::size_t ones : {0U, 2U}) {
    const Scratch scratch;
    WeightChanges how{.ones = ones, .untrained = 2};
    check_passes(Layout::threads(2), with_changed_weights(scratch, {0, 1, 2, 3}, how));
    check_passes(Layout::threads(3), with_changed_weights(scratch, {3, 1, 2, 0}, how));
    how.loads_weights_first = false;
    check_passes(Layout::threads(2), with_changed_weights(scratch, {1, 0, 2, 3}, how));
  }
}

TEST_CASE("optimiser state restores into tensors that are cut finer or coarser, but not into other ones") {
  const Scratch scratch;
  const auto cut_into = [&](const std::vector<std::size_t>& sizes) {
    return [&, sizes](CpuReplica& replica) {
      Floats weights(6);
      GradientBuckets<float> buckets{replica, sizes};
      const ShardedUpdate<float> update{replica, weights, buckets};
      const Floats expected{1, 2, 3, 4, 5, 6};
      Floats moments(6);
      Checkpoints checkpoints{{replica, TensorList{}.sliced("m", moments, update.slice())}, scratch.folder()};
      if (checkpoints.restore()) return expect(moments == expected);
      moments = expected;
      checkpoints.save(1);
    };
  };
  check_passes(Layout::threads(1), cut_into({2, 4}));
  check_passes(Layout::threads(1), cut_into({6}));
  check_passes(Layout::threads(1), cut_into({2, 1, 3}));
  check_refused(Layout::threads(1), cut_into({3, 3}), {"DataError", "is of other weights"});
}

TEST_CASE("a resumed int8 run has the bits of an unbroken one, whenever its buckets are made") {
  for (const bool makes_buckets_first : {false, true}) {
    const Scratch scratch;
    const auto train_to = [&](std::size_t last, bool compares) {
      return [&, last, compares](CpuReplica& replica) {
        const Floats expected = unbroken_int8_run(replica);
        Floats weights(4096);
        std::optional<GradientBuckets<float>> buckets;
        const auto make = [&] { buckets.emplace(replica, std::vector{4096}, BucketOptions{.wire = Wire::int8}); };
        if (makes_buckets_first) make();
        Checkpoints checkpoints{{replica, TensorList{}.replicated("w", weights)}, scratch.folder()};
        const std::size_t first = checkpoints.restore().value_or(Restored{}).step;
        Checkpoints rarely_saved{{replica, TensorList{}}, scratch.path("other")};
        if (!rarely_saved.restore()) {
          const auto unused = int8_buckets(replica);
          rarely_saved.save(0);
        }
        if (last > first && !buckets) make();
        if (buckets) add_int8_sums(replica, *buckets, weights, first, last);
        checkpoints.save(last);
        expect(!compares || weights == expected);
      };
    };
    check_passes(Layout::mixed(), train_to(3, false));
    check_passes(Layout::mixed(), train_to(3, false));  // with no step, and so perhaps no buckets
    check_passes(Layout::mixed(), train_to(6, true));
    check_passes(Layout::tcp(2), train_to(7, false));
  }
}

TEST_CASE("a job's checkpoint has the residuals of buckets on a group, also one without the chief") {
  const Scratch scratch;
  for (const std::size_t last : {3U, 6U}) {
    check_passes(Layout::tcp(3), [&](CpuReplica& replica) {
      auto split = replica.split(replica.is_chief() ? 0 : 1);
      CpuReplica group{split};
      const Floats expected = unbroken_int8_run(group);
      Floats weights(4096);
      Checkpoints checkpoints{{replica, TensorList{}.own("w", weights)}, scratch.folder()};
      const std::size_t first = checkpoints.restore().value_or(Restored{}).step;
      if (replica.is_chief()) return checkpoints.save(last);
      auto buckets = int8_buckets(group);
      add_int8_sums(group, buckets, weights, first, last);
      checkpoints.save(last);
      expect(last == 3 || weights == expected);
    });
  }
}

TEST_CASE("a commit keeps int8's residuals, and refuses replicas that have drifted") {
  const Body body = [](CpuReplica& replica) {
    const Floats expected = unbroken_int8_run(replica);
    Floats weights(4096);
    Commits commits{{replica, TensorList{}.replicated("w", weights)}};
    auto buckets = int8_buckets(replica);
    expect(!commits.resume());
    add_int8_sums(replica, buckets, weights, 0, 3);
    commits.commit(3);
    add_int8_sums(replica, buckets, weights, 3, 5);
    weights[9] += static_cast<float>(replica.rank());
    const std::string refusal = outcome_of([&] { return commits.commit(5), ""; });
    expect(refusal.starts_with("Drift") && has(refusal, R"("w" differs on replica 1)"));
    expect(commits.resume().value().step == 3);
    add_int8_sums(replica, buckets, weights, 3, 6);
    return weights == expected ? "same bits" : "other bits";
  };
  Job job{2, [&](const std::vector<std::string>& addresses, std::size_t rank) {
            return run_elastic(addresses, rank, true, {1, 256}, {.transport = Transport::tcp, .log = ignore_log}, body);
          }};
  check_all(job.finish(), 2, "same bits");
}

TEST_CASE("an elastic job that has lost steps for want of a commit says so") {
  for (const bool has_commit : {false, true}) {
    std::string warnings;
    const Body body = [&](CpuReplica& replica) {
      Commits commits{{replica, TensorList{}}};
      if (has_commit && !commits.resume()) commits.commit(1);
      if (replica.rank() == 2) static_cast<void>(::raise(SIGKILL));
      replica.barrier();
      return has(warnings, "starts over") ? "starts over" : "goes on";
    };
    Job job{3, [&](const std::vector<std::string>& addresses, std::size_t rank) {
              return run_elastic(addresses, rank, true, {1, 256}, noting_warnings(warnings), body);
            }};
    CHECK(lines_of(job.worker(0).finish()) == Names{has_commit ? "goes on" : "starts over"});
  }
}

}  // namespace lockstep::test
