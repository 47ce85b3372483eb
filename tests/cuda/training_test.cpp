// State, checkpoints, the sharded update and numerics in GPU memory.
#include <doctest/doctest.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <limits>
#include <lockstep/train/batch_statistics.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/commits.hpp>
#include <lockstep/train/device_loss_scaler.hpp>
#include <lockstep/train/loss_scaler.hpp>
#include <lockstep/train/metric.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <lockstep/train/sparse_rows.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {

TEST_CASE("a State in GPU memory is broadcast, compared, saved after its stream, and restored on one replica") {
  for (const GpuLayout& layout : pairs()) {
    const Scratch scratch;
    check_ok(layout, 2, [&](GpuReplica& replica) {
      const auto stream = detail::make_priority_stream();
      const Tensor<float> weights{5};
      auto column = upload(replica, std::vector{replica.rank(), replica.rank() + 2});
      std::vector<float> on_host(1);
      weights.fill(static_cast<float>(replica.rank() + 1), stream.get());
      TensorList tensors;
      tensors.replicated("weights", weights.span()).replicated("host", on_host);
      tensors.sliced("matrix", column, Slice::box({2, 2}, {0, replica.rank()}, {2, 1}));
      const State state{replica, tensors, stream.get()};
      must(weights.holds(1, replica, stream.get()));
      state.check_drift();
      delay(stream.get());
      weights.fill(static_cast<float>(7 + replica.rank()), stream.get());
      must(outcome_of([&] {
             return Checkpoints{state, scratch.folder(), {.background = true}}.save(3), "";
           }).starts_with("Drift"));
      must(outcome_of([&] { return state.check_drift(), ""; }).ends_with(R"("weights" differs on replica 1)"));
      must_refuse([&] { const State wrong{replica, TensorList{}.replicated("w", std::span{column.data(), 2})}; },
                  "\"w\"");
      return "ok";
    });
    check_ok(GpuLayout::single(), 1, [&](GpuReplica& replica) {
      std::vector<float> weights(5);
      auto on_gpu = upload(replica, std::vector<float>{9});
      auto matrix = allocate<int>(replica, 4);
      const State state{
          replica,
          TensorList{}.replicated("weights", weights).replicated("host", on_gpu).replicated("matrix", matrix, {2, 2})};
      must(Checkpoints{state, scratch.folder()}.restore().value().step == 3);
      must(weights == std::vector<float>(5, 7) && download(replica, on_gpu)[0] == 0);
      must(download(replica, matrix) == std::vector{0, 1, 2, 3});
      return "ok";
    });
  }
}

TEST_CASE("an elastic job on GPUs loses its chief inside a step, and goes on from its last commit") {
  GpuLayout layout = GpuLayout::processes(3);
  layout.strategy = "elastic";
  const auto train = [](GpuReplica& replica) {
    auto steps = allocate<float>(replica, 1);
    const Shard shard = replica.shard_of(6);
    auto slice = allocate<float>(replica, shard.count);
    const auto slice_at = [&](int step) {
      std::vector<float> values(shard.count);
      std::iota(values.begin(), values.end(), static_cast<float>(shard.offset) + static_cast<float>(10 * step));
      return values;
    };
    Commits commits{
        {replica, TensorList{}.replicated("steps", steps).sliced("slice", slice, Slice::runs({6}, {shard}))}};
    if (const auto resumed = commits.resume()) {
      must(download(replica, slice) == slice_at(3));
      return detail::text("step ", resumed->step, " holds ", static_cast<int>(download(replica, steps)[0]), " on ",
                          replica.size());
    }
    for (int step = 1;; ++step) {
      replica.device().copy(std::vector{static_cast<float>(step)}, steps);
      replica.device().copy(slice_at(step), slice);
      if (step == 5 && replica.is_chief()) static_cast<void>(std::raise(SIGKILL));
      replica.all_reduce(steps, max);
      if (step % 3 == 0) commits.commit(step);
    }
  };
  Job job = start_gpu_job(layout, train);
  for (const std::size_t worker : {1U, 2U}) CHECK(job.worker(worker).finish() == "step 3 holds 3 on 2\n");
}

TEST_CASE("a sharded update on a GPU is unscaled, clipped and gathered in the order of its stream") {
  for (const GpuLayout& layout : pairs()) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      const auto stream = detail::make_priority_stream();
      const Tensor<float> weights{25};
      const Tensor<float> first{6};
      const Tensor<float> last{19};
      GradientBuckets<float, Cuda> buckets{replica, {first.span(), last.span()}, {.bucket_bytes = 80}, stream.get()};
      ShardedUpdate<float, Cuda> update{replica, weights.span(), buckets};
      LossScaler scaler{{.initial_scale = 4}};
      for (const bool is_spoilt : {true, false}) {
        delay(stream.get());
        last.fill(is_spoilt && replica.rank() == 1 ? std::numeric_limits<float>::infinity() : 2.0F, stream.get());
        scaler.inspect(replica, buckets[1], stream.get());
        buckets.ready(1);
        first.fill(2, stream.get());
        buckets.ready(0);
        update.reduce();
        must(scaler.unscale(replica, update).culprits == (is_spoilt ? std::vector{1} : std::vector<int>{}));
      }
      must(clip_by_global_norm(replica, update, 2.5) == 10);
      delay(stream.get());
      update.apply([&](const auto& part) { replica.device().copy(part.gradients, part.weights, stream.get()); });
      must(weights.holds(0.5F, replica, stream.get()));

      auto flat_weights = allocate<float>(replica, 1);  // fewer than the replicas
      auto flat_gradients = upload(replica, std::vector<float>{3});
      ShardedUpdate<float, Cuda> plain{replica, flat_weights, flat_gradients};
      plain.reduce();
      plain.apply([&](const auto& part) { replica.device().copy(part.gradients, part.weights); });
      must(clip_by_global_norm(replica, flat_weights, 3) == 6 && download(replica, flat_weights)[0] == 3);
      return "ok";
    });
  }
}

TEST_CASE("optimiser state that GPUs have saved holds no padding, and is restored with other replicas and buckets") {
  const Scratch scratch;
  const auto run = [&](const GpuLayout& layout, std::size_t replicas, std::size_t bucket_bytes, bool saves) {
    check_ok(layout, replicas, [&](GpuReplica& replica) {
      GradientBuckets<float, Cuda> buckets{replica, {3, 1000}, {.bucket_bytes = bucket_bytes}};
      auto weights = allocate<float>(replica, 1003);
      const ShardedUpdate<float, Cuda> update{replica, weights, buckets};
      std::vector<float> places;
      for (const auto& part : update.parts()) {
        for (std::size_t at = 0; at < part.weights.size(); ++at) {
          places.push_back(static_cast<float>((3 * part.tensor) + part.offset + at));
        }
      }
      auto momentum = upload(replica, saves ? places : std::vector<float>(places.size()));
      Checkpoints checkpoints{
          State{replica, TensorList{}.replicated("w", weights).sliced("m", momentum, update.slice())},
          scratch.folder()};
      saves ? checkpoints.save(1) : must(checkpoints.restore().has_value());
      must(download(replica, momentum) == places);
      return "ok";
    });
  };
  run(GpuLayout::mirror({.devices = {0, 0, 0}}), 3, 2000, true);
  run(GpuLayout::mirror({.devices = {0, 0}}), 2, 0, false);
}

TEST_CASE("optimiser state follows the values of unlisted weights on a GPU, and its first step can be captured") {
  const Scratch scratch;
  check_ok(GpuLayout::single(), 1, [&](GpuReplica& replica) {
    const auto stream = detail::make_priority_stream();
    GradientBuckets<float, Cuda> buckets{replica, {2, 2}, {}, stream.get()};
    auto weights = upload<float>(replica, {1, 2, 3, 4});
    ShardedUpdate<float, Cuda> update{replica, weights, buckets};
    auto momentum = upload<float>(replica, {5, 6, 7, 8});
    Checkpoints checkpoints{State{replica, TensorList{}.sliced("m", momentum, update.slice()), stream.get()},
                            scratch.folder()};
    checkpoints.save(1);
    const auto set_weights = [&](const std::vector<float>& values) {
      replica.device().copy(values, weights, stream.get());
    };
    const auto reduce = [&] {
      for (const std::size_t tensor : {0U, 1U}) buckets.ready(tensor);
      update.reduce();
    };
    set_weights({3, 4, 1, 2});
    must(checkpoints.restore() && download(replica, momentum) == std::vector<float>{7, 8, 5, 6});

    set_weights({0, 0, 0, 0});
    must(checkpoints.restore() && download(replica, momentum) == std::vector<float>{5, 6, 7, 8});
    set_weights({3, 4, 1, 2});
    must(outcome_of([&] { return reduce(), ""; }).find("another order") != std::string::npos);

    set_weights({0, 0, 0, 0});
    must(checkpoints.restore().has_value());
    const auto capture = [&] { return replica.device().capture(stream.get(), reduce).replay(stream.get()), ""; };
    must(outcome_of(capture).find("cannot be checked in a capture") != std::string::npos);

    set_weights({1, 2, 3, 4});
    must(checkpoints.restore().has_value());
    capture();
    replica.synchronize(stream.get());
    return "ok";
  });
}

TEST_CASE("the norm and the clipping of many tensors stay on the GPU, and match the forms that wait") {
  for (const GpuLayout& layout : pairs()) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      auto whole = upload(replica, std::vector(160'000, 0.5F));
      std::vector<DeviceSpan<float>> tensors{{}};  // more than one launch takes, and some not aligned
      for (std::size_t tensor = 0; tensor < 100; ++tensor) tensors.push_back(device_span(whole).subspan(tensor * 7, 7));
      tensors.push_back(device_span(whole).subspan(700, 159'300));
      auto norm = allocate<double>(replica, 1);
      const auto read_norm = [&] { return download(replica, norm)[0]; };
      const auto all_are = [&](float value) { return download(replica, whole) == std::vector(160'000, value); };
      must(global_norm(replica, tensors) == 200);
      global_norm(replica, tensors, norm);
      must(read_norm() == 200 && all_are(0.5F));
      clip_by_global_norm(replica, tensors, 300, norm);
      must(read_norm() == 200 && all_are(0.5F));
      clip_by_global_norm(replica, tensors, 100, norm);
      must(read_norm() == 200 && all_are(0.25F));
      must(clip_by_global_norm(replica, tensors, 50) == 100 && all_are(0.125F));

      auto spoilt = upload(replica, std::vector{fp16{4}, fp16{std::numeric_limits<float>::infinity()}});
      clip_by_global_norm(replica, spoilt, 1, norm);
      must(!detail::is_finite(read_norm()) && static_cast<float>(download(replica, spoilt)[0]) == 4);
      double on_host = 0;
      must_refuse([&] { global_norm(replica, tensors, device_span(&on_host, 1)); }, "points to host memory");
      must_refuse([&] { global_norm(replica, tensors, DeviceSpan<double>{}); }, "one double, but its buffer has 0");
      must_refuse([&] { clip_by_global_norm(replica, tensors, 0, norm); }, "max_norm above 0");
      return "ok";
    });
  }
}

TEST_CASE("a DeviceLossScaler gives the verdicts and scales of a LossScaler") {
  for (const GpuLayout& layout : pairs()) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      const LossScaleOptions options{.initial_scale = 2, .growth_interval = 2};
      LossScaler expected{options};
      DeviceLossScaler scaler{replica, options};
      auto loss = allocate<float>(replica, 1);
      auto gradients = allocate<float>(replica, 3);
      for (const char step : std::string{"..g.lgg...l"}) {  // on replica 1, a bad gradient or loss
        const auto value = [&](char fault) {
          return step == fault && replica.rank() == 1 ? std::numeric_limits<float>::quiet_NaN() : 8.0F;
        };
        std::vector<float> on_host{8, value('g'), 8};
        replica.device().copy(std::vector{value('l')}, loss);
        replica.device().copy(on_host, gradients);
        expected.inspect(replica, value('l'));
        const Verdict verdict = expected.unscale(replica, on_host);
        scaler.inspect(replica, loss);
        scaler.unscale(replica, gradients);
        const LossScaleStatus status = download(replica, scaler.status())[0];
        must((status.apply != 0) == verdict.apply && verdict.apply == (step == '.'));
        must(status.judged_scale == verdict.scale && download(replica, gradients)[2] == on_host[2]);
        must(std::ranges::equal(download(replica, scaler.state()), expected.state()));
      }
      const LossScaleStatus status = download(replica, scaler.status())[0];
      must(status.skipped_steps == 5 && status.own_faults == (replica.is_chief() ? 0 : 2));
      must_refuse([&] { const DeviceLossScaler wrong{replica, {.initial_scale = 0}}; }, "initial_scale");
      return "ok";
    });
  }
}

TEST_CASE("sparse rows, batch statistics and metrics work on a GPU replica") {
  for (const GpuLayout& layout : pairs()) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      const bool is_chief = replica.is_chief();
      auto table = upload(
          replica, is_chief ? std::vector<float>{1, 2, 3, 4, 9, 9, 0, 0} : std::vector<float>{0, 0, 1, 1, 9, 9, 5, 6});
      SparseRows<float, Cuda> sparse{replica, table, 2};
      must(std::ranges::equal(sparse.all_reduce(std::vector{1, is_chief ? 0 : 3}), std::vector{0U, 1U, 3U}));
      must(download(replica, table) == std::vector<float>{1, 2, 4, 5, 9, 9, 5, 6});
      sparse.clear();
      must(download(replica, table) == std::vector<float>{0, 0, 0, 0, 9, 9, 0, 0});
      const auto step = [&] { return sparse.all_reduce(std::vector{1}), ""; };
      must(outcome_of(step).empty() && outcome_of(step).empty());
      must(outcome_of(step).find("row 2 of a SparseRows has a gradient") != std::string::npos);
      const auto shift = [&] {
        return replica.device().copy(device_span(table).subspan(0, 2), device_span(table).subspan(1, 2)), "";
      };
      must(outcome_of(shift).find("of copy overlap") != std::string::npos);

      auto means = upload(replica, std::vector{is_chief ? 1.0F : 5.0F});
      auto variances = upload(replica, std::vector{is_chief ? 4.0F : 0.0F});
      must(batch_statistics(replica, means, variances, is_chief ? 3 : 1) == 4);
      must(download(replica, means)[0] == 2 && download(replica, variances)[0] == 6);
      Metric most{max};
      most.add(replica.rank());
      must(most.read(replica) == 1);
      return "ok";
    });
  }
}

}  // namespace lockstep::test
