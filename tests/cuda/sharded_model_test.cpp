// A sharded model in GPU memory.
#include <doctest/doctest.h>

#include <cstddef>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/sharded_model.hpp>
#include <string>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {
namespace {

/// Each replica's gradient is the gathered weights, in each of two micro-batches, and the update takes the sum for the
/// new weights. So on two replicas a step multiplies them by 4, and a tied unit's, which are written over, by 2.
std::string step_sharded_model(GpuReplica& replica, const ShardOptions& options, const std::string& folder) {
  const auto owned = detail::make_priority_stream();
  cudaStream_t stream = owned.get();
  const std::vector<std::size_t> sizes{300, 1000, 1000, 5};
  std::vector<ModelUnit> units;
  units.reserve(sizes.size());
  for (const std::size_t size : sizes) units.push_back({{{detail::text(units.size()), {size}}}, units.empty()});
  auto model = make_sharded_model<float>(replica, units, options, stream);
  const auto first_weights = [&](std::size_t unit, float factor) {
    std::vector<float> values(sizes[unit]);
    for (std::size_t index = 0; index < values.size(); ++index)
      values[index] = factor * static_cast<float>(index + unit);
    return values;
  };
  model.initialise([&](const auto& part) {
    const std::vector<float> all = first_weights(part.tensor, 1);
    replica.device().copy(std::span{all}.subspan(part.offset, part.weights.size()), part.weights, stream);
  });

  const auto step = [&] {
    for (const bool is_last : {false, true}) {
      model.accumulate(!is_last);
      for (std::size_t unit = model.size(); unit-- > 0;) {
        const auto weights = model.gather(unit);
        const auto gradients = model.gradients(unit);
        if (unit == 2 && replica.is_chief()) delay(stream);
        replica.device().copy(weights[0], gradients[0], stream);
      }
    }
    model.reduce();
    must(clip_by_global_norm(replica, model, 1e30) > 0);
    model.apply([&](const auto& part) { replica.device().copy(part.gradients, part.weights, stream); });
  };
  const auto sent = [&](std::vector<float> values) {
    for (float& value : values) value = options.wire == Wire::bf16 ? static_cast<float>(bf16{value}) : value;
    return values;
  };
  const auto must_have = [&](float tied, float others) {
    for (std::size_t unit = 0; unit < model.size(); ++unit) {
      const auto weights = model.gather(unit);
      std::vector<float> found(sizes[unit]);
      replica.device().copy(weights.flat(), found, stream);
      must(found == sent(first_weights(unit, unit == 0 ? tied : others)), detail::text("for unit ", unit));
    }
  };
  TensorList tensors;
  Checkpoints checkpoints{State{replica, model.list(tensors), stream}, folder};
  step();
  checkpoints.save(1);
  step();
  must_have(4, 16);
  must(checkpoints.restore().has_value());
  must_have(2, 4);
  return "ok";
}

}  // namespace

TEST_CASE("a sharded model is gathered, summed, updated and saved on its stream") {
  for (const GpuLayout& layout : pairs()) {
    const Scratch scratch;
    check_ok(layout, 2, [&](GpuReplica& replica) {
      static_cast<void>(step_sharded_model(replica, {.keep_weights = true}, scratch.path("2")));
      return step_sharded_model(replica, {}, scratch.path("3"));
    });
  }
}

TEST_CASE("a sharded model's gradients go as bf16, within a copy and between copies") {
  const Scratch scratch;
  check_ok(GpuLayout::processes(2), 2, [&](GpuReplica& replica) {
    static_cast<void>(step_sharded_model(replica, {.shards = 1, .wire = Wire::bf16}, scratch.path("1")));
    return step_sharded_model(replica, {.wire = Wire::bf16}, scratch.path("2"));
  });
}

TEST_CASE("a model with a copy on each GPU sums its gradients between them") {
  const Scratch scratch;
  check_ok(GpuLayout::processes(2), 2,
           [&](GpuReplica& replica) { return step_sharded_model(replica, {.shards = 1}, scratch.folder()); });
}

}  // namespace lockstep::test
