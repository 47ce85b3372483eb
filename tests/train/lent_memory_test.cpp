// Containers that are swapped, assigned or moved after a helper has been given them, and gradients from many threads.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <lockstep/core/allocate.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <lockstep/train/sparse_rows.hpp>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using Tensor = std::vector<float>;

void check_notices_move(const Trial& trial, const std::string& which) {
  check_refused(Layout::threads(2), trial, {"ConfigError", which + " is no longer where it was", "Copy new values"});
}

}  // namespace

TEST_CASE("buckets name a gradient whose container has other memory now") {
  using Change = void (*)(std::vector<Tensor>&);
  const std::array<Change, 6> changes{[](auto& all) { all[1].swap(all[2]); },
                                      [](auto& all) { all[1] = Tensor(9); },
                                      [](auto& all) { const Tensor taken = std::move(all[1]); },
                                      [](auto& all) { all[1].pop_back(); },
                                      [](auto& all) { all.resize(1); },
                                      [](auto& all) { all = std::vector<Tensor>{all}; }};
  for (const Change change : changes) {
    check_notices_move(
        [&](CpuReplica& replica) {
          std::vector<Tensor> gradients(3, Tensor(9));
          GradientBuckets buckets{replica, gradients};
          change(gradients);
          buckets.ready(1);
        },
        "tensor 1 of the gradients");
  }
  for (const int use : {0, 1, 2, 3}) {
    check_notices_move(
        [&](CpuReplica& replica) {
          Tensor first(9);
          auto second = allocate<float>(replica, 9);
          GradientBuckets<float> buckets{replica, {first, second}, {.allow_unused = true}};
          if (use == 0) buckets.ready(1);
          second = allocate<float>(replica, 9);
          if (use == 0) buckets.ready(0);
          if (use == 1) buckets.wait();
          if (use == 2) static_cast<void>(buckets[1]);
          if (use == 3) clip_by_global_norm(replica, buckets, 1);
        },
        "tensor 1 of the gradients");
  }
}

TEST_CASE("a copy into a container, a list that grows and a list of spans that ends are no moves") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    std::vector<Tensor> gradients(1, Tensor(3));
    GradientBuckets whole{replica, gradients};
    auto spans = std::make_unique<std::vector<std::span<float>>>(1, gradients[0]);
    GradientBuckets viewed{replica, *spans};
    spans.reset();
    GradientBuckets<float> braced{replica, {{gradients[0].data(), std::size_t{3}}}};
    gradients.resize(100);
    const Tensor ones(3, 1);
    gradients[0] = ones;
    for (GradientBuckets<float>* const buckets : {&whole, &viewed, &braced}) {
      buckets->ready(0);
      buckets->wait();
    }
    expect(gradients[0] == Tensor(3, 8));
  });
}

TEST_CASE("a sharded update and sparse rows name a container that has other memory now") {
  for (const int moved : {0, 1, 2}) {
    check_notices_move(
        [&](CpuReplica& replica) {
          std::array<Tensor, 3> tensors{Tensor(9), Tensor(9), Tensor(9)};
          auto update = make_sharded_update(replica, tensors[0], tensors[1]);
          if (moved < 2) tensors[2].swap(tensors[moved == 0 ? 0 : 1]);
          update.reduce();
          if (moved == 2) tensors[2].swap(tensors[1]);
          update.apply([](const auto& /*part*/) {});
        },
        moved == 0 ? "tensor 0 of the weights" : "tensor 0 of the gradients");
  }
  check_notices_move(
      [](CpuReplica& replica) {
        std::vector<Tensor> weights(2, Tensor(9));
        GradientBuckets<float> buckets{replica, {9, 9}, {.allow_unused = true}};
        ShardedUpdate update{replica, weights, buckets};
        weights[1] = Tensor(9);
        update.reduce();
        update.apply([](const auto& /*part*/) {});
      },
      "tensor 1 of the weights");
  check_notices_move(
      [](CpuReplica& replica) {
        Tensor table(8);
        auto sparse = make_sparse_rows(replica, table, 2);
        table = Tensor(8);
        sparse.all_reduce(std::array{1});
      },
      "tensor 0 of a SparseRows");
}

TEST_CASE("several threads mark gradients ready at once") {
  constexpr std::size_t kThreads = 4;
  for (const Layout& layout : {Layout{"single", {{1}}}, Layout::threads(2), Layout::tcp(2)}) {
    check_passes(layout, [](CpuReplica& replica) {
      GradientBuckets<float> buckets{replica, std::vector<std::size_t>(64, 100), {.bucket_bytes = 800}};
      for (int step = 1; step <= 20; ++step) {
        std::array<std::jthread, kThreads> threads;
        for (std::size_t first = 0; first < kThreads; ++first) {
          threads[first] = std::jthread{[&, first] {
            for (std::size_t done = first; done < buckets.size(); done += kThreads) {
              std::ranges::fill(buckets[buckets.size() - 1 - done], static_cast<float>(step));
              buckets.ready(buckets.size() - 1 - done);
            }
          }};
        }
        threads = {};
        buckets.wait();
        expect(std::ranges::count(buckets.flat(), static_cast<float>(step * replica.size())) == 6400);
      }
    });
  }
}

}  // namespace lockstep::test
