// Reproducible sums in GPU memory.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/data/distribute.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/reproducible_sum.hpp>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "train/shard_terms.hpp"

namespace lockstep::test {
namespace {

template <class T>
void check_gpu_tree_sum(GpuReplica& replica, std::size_t shards, std::size_t count, bool overlaps = false) {
  const auto stream = detail::make_priority_stream();
  ReproducibleSum<T, Cuda> on_gpu{replica, count, {shards}, stream.get()};
  ReproducibleSum<T> on_host{replica, count, {shards}};
  if (overlaps) on_gpu.overlap(2048);
  const auto inputs = upload(replica, [&] {
    std::vector<T> all;
    for (std::size_t index = 0; index < 2 * shards; ++index) {
      for (const T value : term_of<T>(index / shards, index % shards, count)) all.push_back(value);
    }
    return all;
  }());
  const Shard own = replica.shard_of(shards);
  for (std::size_t step = 0; step < 2; ++step) {
    for (std::size_t shard = own.offset; shard < own.offset + own.count; ++shard) {
      const DeviceSpan<T> term = on_gpu.term(shard);
      must(reinterpret_cast<std::uintptr_t>(term.data()) % 256 == 0, "a term is aligned as cudaMalloc's memory is");
      std::vector<T> found(count, 1);
      if (step == 1) replica.device().copy(term, found, stream.get());
      must(step == 0 || same_bits<T>(found, std::vector<T>(count)));
      for (std::size_t first = count; first != 0;) {
        const std::size_t length = std::min<std::size_t>(first, 700);
        first -= length;
        replica.device().copy(device_span(inputs).subspan((((step * shards) + shard) * count) + first, length),
                              term.subspan(first, length), stream.get());
        if (overlaps) on_gpu.ready(first);
      }
      std::ranges::copy(term_of<T>(step, shard, count), on_host.term(shard).begin());
    }
    std::vector<T> total(count);
    replica.device().copy(on_gpu.all_reduce(), total, stream.get());
    must(same_bits<T>(total, on_host.all_reduce()) && same_bits<T>(total, tree_sum<T>(step, 0, shards, count)),
         detail::text("for ", shards, " shards of ", count));
  }
}

void check_gpu_clipping(GpuReplica& replica) {
  auto total = make_reproducible_sum<float>(replica, 2, {1});
  const std::vector<float> term{6, 8};
  if (replica.is_chief()) replica.device().copy(term, total.term(0), {});
  const DeviceSpan<float> summed = total.all_reduce();
  auto norm = upload(replica, std::vector{0.0});
  must(global_norm(replica, total) == 10);
  clip_by_global_norm(replica, total, 5, device_span(norm));
  must(download(replica, summed) == std::vector<float>{3, 4} && download(replica, device_span(norm)).at(0) == 10);
}

}  // namespace

TEST_CASE("a reproducible sum on GPUs has the CPU's bits, by NCCL and by the peer kernel") {
  const auto body = [](GpuReplica& replica) {
    for (const std::size_t shards : {1U, 2U, 8U}) check_gpu_tree_sum<float>(replica, shards, 203);
    check_gpu_tree_sum<double>(replica, 13, 21);
    check_gpu_tree_sum<float>(replica, 3, 0);
    for (const std::size_t shards : {2U, 7U}) check_gpu_tree_sum<float>(replica, shards, 1701, true);
    check_gpu_clipping(replica);
    return "ok";
  };
  check_ok(GpuLayout::single(), 1, body);
  check_ok(GpuLayout::mirror({.devices = {0, 0, 0}}), 3, body);
  check_ok(GpuLayout::processes(3), 3, body);
}

TEST_CASE("logical shards are prefetched to the GPU, and a spare replica has none") {
  check_ok(GpuLayout::mirror({.devices = {0, 0, 0}}), 3, [](GpuReplica& replica) {
    auto data = distribute(replica, std::vector{0, 1, 2, 3, 4}, {.global_batch = 3, .reproducible = LogicalShards{2}});
    data.prefetch_to_device(replica);
    std::vector<int> seen;
    for (const auto& batch : data) {
      for (const auto& micro : batch.micro_batches()) {
        for (const int value : download(replica, micro.on_device)) seen.push_back(value);
      }
    }
    must(replica.all_gather(seen) == std::vector{0, 1, 3, 4, 2});
    return "ok";
  });
}

}  // namespace lockstep::test
