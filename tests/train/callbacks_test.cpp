// What a user's callbacks may not do.
#include <doctest/doctest.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/sharded_model.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {

TEST_CASE("a collective from the function that updates a replica's parts is refused") {
  const Trial on_update = [](CpuReplica& replica) {
    std::vector<float> weights(8);
    std::vector<float> gradients(8);
    auto update = make_sharded_update(replica, weights, gradients);
    update.reduce();
    update.apply([&](const auto& part) { part.weights[0] = replica.all_reduce(part.gradients[0]); });
  };
  check_refused(Layout::threads(2), on_update, {"ConfigError", "a ShardedUpdate applies made a collective call"});

  const Trial on_model = [](CpuReplica& replica) {
    auto model = make_sharded_model<float>(replica, std::vector<ModelUnit>{{.tensors = {{"w", {1024}}}}});
    model.initialise([&](const auto& /*part*/) { replica.start(CallGroup{}).wait(); });
  };
  check_refused(Layout::threads(2), on_model, {"ConfigError", "a ShardedModel's weights made a collective call"});
}

TEST_CASE("a collective from a function that saves or restores own bytes is refused") {
  const Scratch scratch;
  const auto with_call = [&](bool is_in_save) {
    return [&, is_in_save](CpuReplica& replica) {
      const OwnBytes bytes{.save = [&] { return std::to_string(is_in_save ? replica.all_reduce(1) : 0); },
                           .restore = [&](const std::string& /*saved*/) { replica.barrier(); }};
      Checkpoints checkpoints{{replica, TensorList{}.own("bytes", bytes)}, scratch.folder()};
      checkpoints.save(1);
      static_cast<void>(checkpoints.restore());
    };
  };
  check_refused(Layout::threads(2), with_call(true), {"ConfigError", "that saves own bytes made a collective call"});
  check_refused(Layout::threads(2), with_call(false), {"ConfigError", "restores own bytes made a collective call"});
}

TEST_CASE("a log sink that makes a collective, and so throws, loses no line and stops nothing") {
  const Scratch scratch;
  const std::string errors = scratch.path("errors");
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    if (!replica.is_chief()) return;
    expect(std::freopen(errors.c_str(), "w", stderr) != nullptr);
    const Context context{{.log = [&](LogLevel /*level*/, std::string_view /*line*/) { replica.barrier(); }}};
    context.log(LogLevel::info, "a line");
    expect(std::fflush(stderr) == 0);
  });
  std::ifstream file{errors};
  check_message({std::istreambuf_iterator<char>{file}, {}},
                {"lockstep: a line\n", "the option log threw", "a log sink made a collective call"});
}

}  // namespace lockstep::test
