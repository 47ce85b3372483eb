#include <doctest/doctest.h>

#include <array>
#include <cstddef>
#include <lockstep/train/state.hpp>
#include <string>
#include <vector>

#include "train/sample_state.hpp"
#include "train/trials.hpp"

namespace lockstep::test {

TEST_CASE("a State gives all replicas the chief's replicated tensors, and leaves slices and own bytes alone") {
  for (const Layout& layout : {Layout{"single", {{1}}}, Layout::mixed()}) {
    check_passes(layout, [](CpuReplica& replica) {
      SampleState sample{replica, replica.rank() + 1};
      const State state{replica, sample.list()};
      expect(sample.weights == SampleState(replica, 1).weights && sample.scalar == 1.1);
      const SampleState own{replica, replica.rank() + 1};
      expect(sample.columns == own.columns && sample.generator == own.generator);
      state.check_drift();
    });
  }
}

TEST_CASE("the order of listing does not matter, and every difference is named on all replicas") {
  std::vector<float> six(6);
  std::vector<double> wide(6);
  check_passes(Layout::processes(2), [&](CpuReplica& replica) {
    six[0] = 5.0F - static_cast<float>(replica.rank());
    const State state{replica, replica.is_chief() ? TensorList{}.replicated("a", six).replicated("b", wide)
                                                  : TensorList{}.replicated("b", wide).replicated("a", six)};
    expect(six[0] == 5);
  });
  check_refused(
      Layout::processes(3),
      [&](CpuReplica& replica) {
        TensorList tensors;
        if (replica.rank() < 2) tensors.replicated("shape", six, {2, 3}).replicated("type", six).own("old", six);
        if (replica.rank() == 2)
          tensors.replicated("shape", six, {3, 2}).replicated("type", wide).replicated("new", six);
        const State state{replica, tensors};
      },
      {"ConfigError", R"("shape" is replicated F32[2, 3] on replica 0, but replicated F32[3, 2] on replica 2)",
       R"("type" is replicated F32[6] on replica 0, but replicated F64[6])",
       R"("new" is missing on replica 0, but replicated F32[6] on replica 2)",
       R"("old" is own bytes on replica 0, but missing on replica 2)", "must list the same tensors"});
}

TEST_CASE("a copy of a list is independent of it") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    int first = replica.rank() + 5;
    int second = first;
    TensorList original;
    original.replicated("first", first);
    TensorList copy = original;
    copy.replicated("second", second);
    const State smaller{replica, original};
    expect(first == 5 && second == replica.rank() + 5);
    original = copy;
    const State larger{replica, original};
    expect(second == 5);
  });
}

TEST_CASE("slices must cover their tensor once") {
  const auto with_slices = [](std::vector<Slice> slices, std::size_t held) {
    return [=](CpuReplica& replica) {
      std::vector<float> values(held);
      const State state{replica, TensorList{}.sliced("t", values, slices.at(static_cast<std::size_t>(replica.rank())))};
    };
  };
  const Layout two = Layout::threads(2);
  check_passes(two, with_slices({Slice::box({2, 4}, {0, 2}, {2, 2}), Slice::box({2, 4}, {0, 0}, {2, 2})}, 4));
  check_refused(two, with_slices({Slice::box({2, 4}, {0, 1}, {2, 2}), Slice::box({2, 4}, {0, 0}, {2, 2})}, 4),
                {"ConfigError", R"(slices of "t" on replicas 0 and 1 overlap)"});
  check_refused(two, with_slices({Slice::runs({8}, {{0, 2}, {5, 2}}), Slice::runs({8}, {{2, 4}})}, 4),
                {"ConfigError", "overlap"});
  check_refused(two, with_slices({Slice::runs({8}, {{0, 4}}), Slice::runs({8}, {{0, 4}})}, 4),
                {"ConfigError", "only 4 of its 8"});
  check_refused(two, with_slices({Slice::runs({8}, {{0, 4}}), Slice::box({8}, {4}, {4})}, 4),
                {"ConfigError", "a box of F32[8]"});
}

TEST_CASE("the runs of a box are its elements in row-major order") {
  for (std::size_t choice = 0; choice < 27; ++choice) {  // each axis whole, its inside, or its last place
    detail::SliceLayout box{.shape = {4, 5, 6}};
    for (std::size_t rest = choice; const std::size_t size : box.shape) {
      box.start.push_back(std::array<std::size_t, 3>{0, 1, size - 1}[rest % 3]);
      box.count.push_back(std::array<std::size_t, 3>{size, size - 2, 1}[rest % 3]);
      rest /= 3;
    }
    const auto holds = [&](std::size_t axis, std::size_t at) { return at - box.start[axis] < box.count[axis]; };
    std::vector<std::size_t> expected;
    for (std::size_t at = 0; at < 120; ++at) {
      if (holds(0, at / 30) && holds(1, at / 6 % 5) && holds(2, at % 6)) expected.push_back(at);
    }
    std::vector<std::size_t> found;
    for (std::size_t index = 0; found.size() < expected.size(); ++index) {
      for (std::size_t at = 0; at < box.run(index).count; ++at) found.push_back(box.run(index).offset + at);
    }
    CHECK(found == expected);
  }
}

TEST_CASE("a list refuses names, shapes and slices that cannot be meant") {
  std::vector<float> six(6);
  const auto refusal = [](const std::function<void()>& call) { return outcome_of([&] { return call(), "no error"; }); };
  for (const std::string& name : {std::string{}, std::string(1025, 'a'), std::string{"caf\xe9"},
                                  std::string{"__metadata__"}, std::string{"lockstep.own/0/a"}, std::string{"taken"}}) {
    check_message(refusal([&] { TensorList{}.own("taken", six).replicated(name, six); }),
                  {"ConfigError", "tensor name"});
  }
  check_message(refusal([&] { TensorList{}.replicated("a", six, {2, 4}); }),
                {"ConfigError", "6 elements", "[2, 4] has 8"});
  check_message(refusal([&] { TensorList{}.replicated("a", six, {-1, 6}); }), {"ConfigError", "is -1"});
  check_message(refusal([&] { TensorList{}.replicated("a", six, std::vector<int>(5, 1 << 30)); }),
                {"ConfigError", "2^56"});
  check_message(refusal([&] { TensorList{}.own("a", OwnBytes{}); }), {"ConfigError", "save and restore"});
  check_message(refusal([] { static_cast<void>(Slice::box({4, 4}, {0, 3}, {4, 2})); }), {"ConfigError", "no part"});
  check_message(refusal([] { static_cast<void>(Slice::runs({9}, {{4, 2}, {0, 2}})); }),
                {"ConfigError", "at 6 or later"});
  check_refused(Layout::threads(1),
                [&](CpuReplica& replica) {
                  const State state{replica, TensorList{}.replicated("a", device_span(six.data(), 6))};
                },
                {"ConfigError", R"("a": it is in GPU memory)"});
}

TEST_CASE("the drift check names each tensor and the replica that is alone, the chief too") {
  check_refused(Layout::mixed(),
                [](CpuReplica& replica) {
                  std::vector<float> large(600'000);
                  std::vector<float> small(3);
                  std::vector<float> same(3);
                  const State state{
                      replica,
                      TensorList{}.replicated("large", large).replicated("small", small).replicated("same", same)};
                  if (replica.rank() == 2) large[1] = 1e-40F;
                  if (replica.is_chief()) small[2] = -0.0F;
                  state.check_drift();
                },
                {"Drift", R"(machine:|  "large" differs on replica 2|  "small" differs on replica 0)"});
}

}  // namespace lockstep::test
