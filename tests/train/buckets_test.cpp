#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/train/detail/buckets/layout.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <memory>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "support/checks.hpp"
#include "support/forwarding_replica.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

using Sizes = std::vector<std::size_t>;
using Buckets = GradientBuckets<float>;

const Sizes kSizes{10, 0, 30'000, 7, 7, 9'000, 1, 50'001, 300};

/// Values whose sum depends on its order.
void fill_gradient(std::span<float> tensor, std::uint64_t seed) {
  for (std::size_t index = 0; index < tensor.size(); ++index) {
    tensor[index] = static_cast<float>(detail::split_mix(seed, index) % 100'000) / 777.0F;
  }
}

/// Three steps, with tensors ready in an order of each replica's own.
std::string reduces_like_all_reduce(CpuReplica& replica, Buckets& buckets, Op op) {
  const auto rank = static_cast<std::uint64_t>(replica.rank());
  for (std::uint64_t step = 0; step < 3; ++step) {
    const auto seed_of = [&](std::size_t tensor) { return (((step * 100) + rank) * 100) + tensor; };
    const detail::Permutation order{buckets.size(), rank, step};
    for (std::size_t place = 0; place < buckets.size(); ++place) {
      fill_gradient(buckets[order[place]], seed_of(order[place]));
      buckets.ready(order[place]);
    }
    buckets.wait();
    for (std::size_t tensor = 0; tensor < buckets.size(); ++tensor) {
      std::vector<float> expected(kSizes[tensor]);
      fill_gradient(expected, seed_of(tensor));
      replica.all_reduce(expected, op);
      if (!std::ranges::equal(buckets[tensor], expected)) return detail::text("tensor ", tensor, " is wrong; ");
    }
  }
  return "";
}

std::uint64_t calls_so_far(CpuReplica& replica) {
  return replica.context()->health->calls(replica.local_rank()).load();
}

std::string refusal_in(const std::function<void()>& call) {
  return outcome_of([&] {
    call();
    return "no error";
  });
}

}  // namespace

TEST_CASE("buckets are cut from the first tensor on, go from the last, and end with a small one") {
  using Cuts = std::vector<Shard>;
  CHECK(detail::cut_buckets(Sizes{10, 10, 10, 40, 50, 500, 1}, 100) == Cuts{{6, 1}, {5, 1}, {2, 3}, {0, 2}});
  CHECK(detail::cut_buckets(Sizes{}, 100).empty());
}

TEST_CASE("allocated and adopted buckets give the bits of all_reduce, whatever order tensors become ready in") {
  for (const Layout& layout :
       {Layout{"single", {{}}}, Layout::threads(3), Layout::processes(2), Layout::tcp(3), Layout::mixed()}) {
    INFO(layout.name());
    Job job{layout, [](CpuReplica& replica) {
              std::string faults;
              for (const std::size_t bytes : {1U, 200'000U, 10'000'000U}) {
                Buckets allocated{replica, kSizes, {.bucket_bytes = bytes}};
                faults += reduces_like_all_reduce(replica, allocated, sum);
                if (allocated.flat().size() != 89'326 || allocated[8].data() != &allocated.flat()[89'026])
                  faults += "not flat; ";

                // The chief's lie end to end, and the others' apart.
                std::vector<std::vector<float>> separate;
                std::vector<std::span<float>> spans;
                spans.reserve(kSizes.size());
                for (std::size_t tensor = 0; tensor < kSizes.size(); ++tensor) {
                  spans.push_back(replica.is_chief() ? allocated[tensor] : separate.emplace_back(kSizes[tensor]));
                }
                Buckets adopted{replica, spans, {.bucket_bytes = bytes, .op = mean}};
                faults += reduces_like_all_reduce(replica, adopted, mean);
                if (adopted[7].data() != spans[7].data() || !adopted.flat().empty()) faults += "moved; ";
              }
              return faults + "ok";
            }};
    check_all(job.finish(), layout.replicas(), "ok");
  }
}

TEST_CASE("a full bucket starts before wait, in its turn, and accumulating sends nothing") {
  Job job{Layout::threads(2), [](CpuReplica& replica) {
            Buckets buckets{replica, {100, 100, 100}, {.bucket_bytes = 400}};
            const std::uint64_t before = calls_so_far(replica);
            const auto sent = [&] {
              replica.barrier();  // waits for what has started
              return calls_so_far(replica) - before;
            };
            std::string counts;
            buckets.accumulate(true);
            for (int micro = 0; micro < 3; ++micro) {
              if (micro == 2) {
                counts += detail::text(sent() - 1);
                buckets.accumulate(false);
              }
              for (const int tensor : {1, 2}) {
                buckets[tensor][0] += 1;
                buckets.ready(tensor);
                if (micro == 2) counts += detail::text(sent() - 1 - static_cast<std::uint64_t>(tensor));
              }
              if (micro == 0) {  // and not in the last micro-batch
                buckets[0][0] = 5;
                buckets.ready(0);
              }
            }
            buckets.wait();
            return detail::text(counts, " ", static_cast<int>(buckets[0][0]), " ", static_cast<int>(buckets[1][0]));
          }};
  check_all(job.finish(), 2, "002 10 6");
}

TEST_CASE("an unused tensor counts as zeroes if that is allowed, and is otherwise named") {
  Job job{Layout::processes(2), [](CpuReplica& replica) {
            Buckets buckets{replica, {2, 2, 2}, {.bucket_bytes = 8, .allow_unused = true}};
            std::ranges::fill(buckets.flat(), 7.0F);  // left from the step before
            buckets.ready(0);
            if (replica.is_chief()) buckets.ready(2);
            buckets.wait();
            if (!std::ranges::equal(buckets.flat(), std::vector<float>{14, 14, 0, 0, 7, 7}))
              return std::string{"wrong"};

            Buckets strict{replica, {2, 2}};
            strict.ready(0);
            std::string all = refusal_in([&] { strict.wait(); }) + refusal_in([&] { strict.ready(0); });
            all += refusal_in([&] { strict.ready(-1); }) + refusal_in([&] { static_cast<void>(strict[2]); });
            strict.ready(1);
            strict.wait();
            return all;
          }};
  check_message(job.finish().at(1),
                {"ConfigError: lockstep: tensor 1 was not marked ready", "tensor 0 was marked ready twice",
                 "no tensor -1 in a GradientBuckets of 2", "no tensor 2 in"});
}

TEST_CASE("layouts that differ, overlap or cannot be meant are refused on all replicas") {
  Job job{Layout::mixed(), [](CpuReplica& replica) {
            const bool is_odd = replica.rank() == 2;
            std::vector<float> tied(10);
            const auto make = [&](const Sizes& sizes, const BucketOptions& options) {
              return refusal_in([&] { const Buckets buckets{replica, sizes, options}; });
            };
            std::string all = make(is_odd ? Sizes{3} : Sizes{3, 4}, {});
            all += make(is_odd ? Sizes{3, 5, 4} : Sizes{3, 4, 5}, {});
            all += make({3}, {.bucket_bytes = is_odd ? 8 : 16});
            all += make({3}, {.bucket_bytes = -1});
            all += make({3, SIZE_MAX}, {});
            all += refusal_in([&] { const Buckets buckets{replica, {tied, std::span{tied}.last(1)}}; });
            std::ranges::replace(all, '\n', '|');
            return all;
          }};
  const auto lines = job.finish();
  CHECK(lines.size() == 4);
  for (const std::string& line : lines) {
    check_message(line, {"ConfigError: ", R"("number of tensors" is 2 on replica 0, but 1 on replica 2)",
                         R"("elements of tensor 1" is 4 on replica 0, but 5 on replica 2)",
                         R"("bucket_bytes" is 16 on replica 0)", "bucket_bytes is -1, but must be",
                         "is the size negative?", "tensors 0 and 1 overlap"});
  }
}

TEST_CASE("buckets take any range of sizes or tensors, and a replica that was passed by value") {
  struct Layer {
    std::vector<float> gradient = std::vector<float>(3, 1);
  };
  struct Trainer {
    explicit Trainer(CpuReplica replica) : adopted{replica, layers | std::views::transform(&Layer::gradient)} {}
    std::array<Layer, 2> layers;
    Buckets adopted;
  };
  static_assert(std::is_constructible_v<Buckets, CpuReplica&, std::span<std::vector<float>>> &&
                !std::is_constructible_v<Buckets, CpuReplica&, std::vector<std::vector<float>>>);
  Job job{Layout::threads(2), [](CpuReplica& replica) {
            const auto trainer = std::make_unique<Trainer>(replica);
            Buckets from_ints{replica, std::array{3, 4}};
            for (const int tensor : {1, 0}) trainer->adopted.ready(tensor);
            trainer->adopted.wait();
            return detail::text(from_ints.flat().size(), " ", static_cast<int>(trainer->layers[1].gradient[2]));
          }};
  check_all(job.finish(), 2, "7 2");
}

TEST_CASE("a bucket is never summed with another call of its size") {
  for (const bool is_of_other_buckets : {false, true}) {
    const Body body = [=](CpuReplica& replica) {
      Buckets buckets{replica, {5}};
      Buckets others{replica, {5}};
      if (replica.is_chief()) buckets.ready(0);
      is_of_other_buckets ? others.ready(0) : replica.all_reduce(others[0]);
      if (!replica.is_chief()) buckets.ready(0);
      buckets.wait();
      return "ok";
    };
    for (const std::string& outcome : Job{Layout::processes(2), body}.finish()) {
      check_message(outcome, {"Mismatch", "all_reduce(float x 5, sum) of GradientBuckets",
                              is_of_other_buckets ? "of GradientBuckets in layout 1" : "all_reduce(float x 5, sum)."});
    }
  }
}

TEST_CASE("buckets are told apart on a user's own replica that has no context") {
  struct Wrapper : ForwardingReplica<Wrapper> {
    using ForwardingReplica::ForwardingReplica;
    void execute(const Request& request) { inner().execute(request); }
  };
  const Body body = [](CpuReplica& inner) {
    Wrapper replica{inner};
    Buckets one{replica, {5}};
    Buckets other{replica, {5}};
    (replica.is_chief() ? one : other).ready(0);
    (replica.is_chief() ? other : one).ready(0);
    one.wait();
    return "ok";
  };
  for (const std::string& outcome : Job{Layout::processes(2), body}.finish()) {
    check_message(outcome, {"Mismatch", "of GradientBuckets in layout"});
  }
}

TEST_CASE("an exception in backward ends the job while buckets are under way") {
  Job job{Layout::threads(2), [](CpuReplica& replica) {
            Buckets buckets{replica, {500'000, 500'000}, {.bucket_bytes = 1000}};
            buckets.ready(1);
            if (replica.is_chief()) throw std::runtime_error{"bad layer"};
            buckets.ready(0);
            buckets.wait();
            return "ok";
          }};
  CHECK(job.finish().at(0) == "exception: bad layer");
}

}  // namespace lockstep::test
