// One training step that names no device, for the tests on the CPU, on a user's own device and on a GPU.
#pragma once

#include <array>
#include <lockstep/core/allocate.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/loss_scaler.hpp>
#include <lockstep/train/reproducible_sum.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <lockstep/train/sparse_rows.hpp>
#include <string>
#include <vector>

namespace lockstep::test {

/// For two replicas. Returns "ok", or the helper that gave a wrong result.
template <Replica R>
std::string use_helpers_on_own_device(R& replica) {
  using Floats = std::vector<float>;
  auto&& device = detail::operations_of(replica.device());
  const auto holds = [&](const auto& memory, const Floats& expected) {
    Floats values(memory.size());
    device.copy(memory, values);
    return values == expected;
  };

  auto weights = allocate<float>(replica, 4);
  auto gradients = make_gradient_buckets<float>(replica, {1, 3});
  auto update = make_sharded_update(replica, weights, gradients);
  device.copy(Floats{1, 2, 2, 4}, gradients.flat());
  gradients.ready(1);
  gradients.ready(0);
  update.reduce();
  if (!LossScaler{{.initial_scale = 1}}.judge(replica, update)) return "LossScaler";
  if (global_norm(replica, update) != 10) return "global_norm";
  if (clip_by_global_norm(replica, update, 20) != 10) return "clip_by_global_norm";
  auto norms = allocate<double>(replica, 2);
  using Norm = detail::SpanOn<typename R::device_type, double>;
  clip_by_global_norm(replica, update, 5, Norm{norms.data(), 1});
  global_norm(replica, update, Norm{norms.data() + 1, 1});
  std::vector<double> found(2);
  device.copy(norms, found);
  if (found != std::vector{10.0, 5.0}) return "the norm on the device";
  update.apply([&](const auto& part) { device.copy(part.gradients, part.weights); });
  if (!holds(weights, {1, 2, 2, 4})) return "ShardedUpdate";

  auto sparse = make_sparse_rows(replica, weights, 2);
  sparse.all_reduce(std::array{1});
  if (!holds(weights, {1, 2, 4, 8})) return "SparseRows::all_reduce";
  sparse.clear();
  if (!holds(weights, {1, 2, 0, 0})) return "SparseRows::clear";

  GradientBuckets adopted{replica, std::array{gradients[1]}, {.op = max}};
  device.copy(Floats{static_cast<float>(replica.rank()), 5, 6}, adopted[0]);
  adopted.ready(0);
  adopted.wait();
  if (!holds(gradients[1], {1, 5, 6})) return "GradientBuckets";

  auto total = make_reproducible_sum<float>(replica, 2, {4});
  for (const int shard : {2 * replica.rank(), (2 * replica.rank()) + 1}) {
    device.copy(Floats{static_cast<float>(shard), 1}, total.term(shard));
  }
  return holds(total.all_reduce(), {6, 4}) ? "ok" : "ReproducibleSum";
}

}  // namespace lockstep::test
