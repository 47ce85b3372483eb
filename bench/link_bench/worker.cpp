// One worker of link_bench: `link_bench_worker wires|sizes|overlap|layouts MEBIBYTES ROUNDS`. The chief prints a JSON
// object of median times in seconds. The variants of a task take turns, and a time is that of the slowest worker.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <functional>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "common/timing.hpp"

namespace {

using Strategy = lockstep::MultiWorkerMirrored<lockstep::Cpu>;
using Replica = Strategy::replica_type;
using lockstep::Wire;

constexpr std::size_t kFloatsInAMebibyte = std::size_t{1} << 18U;

struct Variant {
  std::string name;
  std::function<void()> step;
  std::function<void()> prepare = [] {};
  std::function<void()> check = [] {};
};

double seconds_of(Replica& replica, const Variant& variant) {
  variant.prepare();
  replica.barrier();
  const auto start = std::chrono::steady_clock::now();
  variant.step();
  const double own = std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
  const double slowest = replica.all_reduce(own, lockstep::max);
  variant.check();
  return slowest;
}

void compare(Replica& replica, const std::vector<Variant>& variants, int rounds) {
  std::vector<std::vector<double>> times(variants.size());
  for (int round = -1; round < rounds; ++round) {  // the first warms up
    for (std::size_t index = 0; index < variants.size(); ++index) {
      const double seconds = seconds_of(replica, variants[index]);
      if (round >= 0) times[index].push_back(seconds);
    }
  }
  for (std::size_t index = 0; replica.is_chief() && index < variants.size(); ++index) {
    std::printf("%s\"%s\": %.9f%s", index == 0 ? "{" : ", ", variants[index].name.c_str(), bench::median(times[index]),
                index + 1 == variants.size() ? "}\n" : "");
  }
}

float value_at(std::size_t index) { return static_cast<float>(index % 251) / 256; }

void fill(std::span<float> values) {
  for (std::size_t index = 0; index < values.size(); ++index) values[index] = value_at(index);
}

/// All replicas gave what `fill` writes. int8 may be a step off for each of them, and as much again for the sum.
void require_sum(const Replica& replica, std::span<const float> values, float tolerance) {
  const auto size = static_cast<float>(replica.size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (!(std::abs(values[index] - (size * value_at(index))) <= size * tolerance))
      throw std::runtime_error{"a sum is wrong"};
  }
}

void reduce_all(auto& buckets) {
  for (std::size_t tensor = buckets.size(); tensor-- > 0;) buckets.ready(tensor);
  buckets.wait();
}

void time_wires(Replica& replica, std::size_t mebibytes, int rounds) {
  std::vector<float> values(mebibytes * kFloatsInAMebibyte);
  lockstep::GradientBuckets<float, lockstep::Cpu, Wire::bf16> as_bf16{replica, {values}};
  lockstep::GradientBuckets<float, lockstep::Cpu, Wire::int8> as_int8{replica, {values}};
  const auto variant = [&](std::string name, std::function<void()> step, float tolerance) {
    return Variant{std::move(name), std::move(step), [&] { fill(values); },
                   [&, tolerance] { require_sum(replica, values, tolerance); }};
  };
  compare(replica,
          {variant(
               "fp32", [&] { replica.all_reduce(values); }, 0),
           variant(
               "bf16", [&] { reduce_all(as_bf16); }, 0.01F),
           variant(
               "int8", [&] { reduce_all(as_int8); }, 0.04F)},
          rounds);
}

/// One large call, and a thousand of one float.
void time_sizes(Replica& replica, std::size_t mebibytes, int rounds) {
  std::vector<float> values(mebibytes * kFloatsInAMebibyte);
  const auto reduce_one_float = [&] {
    for (int call = 0; call < 1000; ++call) {
      if (replica.all_reduce(1.0F) != static_cast<float>(replica.size())) throw std::runtime_error{"a sum is wrong"};
    }
  };
  const Variant large{"large", [&] { replica.all_reduce(values); }, [&] { fill(values); },
                      [&] { require_sum(replica, values, 0); }};
  compare(replica, {large, {"1000 small", reduce_one_float}}, rounds);
}

/// Keeps a core busy for a fixed amount of work, so that time lost to the background thread shows.
void compute(std::span<float> gradient, std::size_t turns) {
  for (std::size_t turn = 0, state = 1; turn < turns; ++turn) {
    state = (state * state) + turn;
    asm volatile("" : "+r"(state));
  }
  fill(gradient);
}

/// Layers of 1 MiB in default buckets, with a backward pass that is made as long as their all-reduce.
void time_overlap(Replica& replica, std::size_t mebibytes, int rounds) {
  lockstep::GradientBuckets<float> buckets{replica, std::vector(mebibytes, kFloatsInAMebibyte)};
  std::size_t turns = 100'000;
  const auto backward = [&](bool sends) {
    for (std::size_t layer = buckets.size(); layer-- > 0;) {
      compute(buckets[layer], turns);
      if (sends) buckets.ready(layer);
    }
    if (sends) buckets.wait();
  };
  const Variant computing{"backward", [&] { backward(false); }};
  const Variant sending{"communication", [&] { reduce_all(buckets); }};
  const Variant both{"both", [&] { backward(true); }, [] {}, [&] { require_sum(replica, buckets[0], 0); }};
  const double goal = std::min(seconds_of(replica, sending), seconds_of(replica, sending));
  for (int attempt = 0; attempt < 5; ++attempt) {
    turns = 1 + static_cast<std::size_t>(static_cast<double>(turns) * goal / seconds_of(replica, computing));
  }
  compare(replica, {computing, sending, both}, rounds);
}

/// For each MiB, a matrix and three small vectors.
void time_layouts(Replica& replica, std::size_t mebibytes, int rounds) {
  std::vector<std::size_t> sizes;
  while (sizes.size() < 4 * mebibytes) sizes.insert(sizes.end(), {kFloatsInAMebibyte - 1536, 512, 512, 512});
  std::vector<std::vector<float>> own(sizes.begin(), sizes.end());
  lockstep::GradientBuckets<float> allocated{replica, sizes};
  lockstep::GradientBuckets<float> adopted{replica, own};
  const auto variant = [&](std::string name, std::function<void()> step, lockstep::GradientBuckets<float>& buckets) {
    const auto fill_all = [&buckets] {
      for (std::size_t tensor = 0; tensor < buckets.size(); ++tensor) fill(buckets[tensor]);
    };
    return Variant{std::move(name), std::move(step), fill_all, [&] { require_sum(replica, buckets[0], 0); }};
  };
  const auto one_by_one = [&] {
    for (std::vector<float>& tensor : own) replica.all_reduce(tensor);
  };
  compare(replica,
          {variant(
               "allocated", [&] { reduce_all(allocated); }, allocated),
           variant(
               "adopted", [&] { reduce_all(adopted); }, adopted),
           variant("a call for each tensor", one_by_one, adopted)},
          rounds);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string task = arguments.size() == 3 ? arguments[0] : "";
  const auto time = task == "wires"     ? time_wires
                    : task == "sizes"   ? time_sizes
                    : task == "overlap" ? time_overlap
                    : task == "layouts" ? time_layouts
                                        : nullptr;
  if (time == nullptr)
    throw std::runtime_error{"usage: link_bench_worker wires|sizes|overlap|layouts MEBIBYTES ROUNDS"};
  Strategy strategy{lockstep::Cluster::from_env()};
  strategy.run([&](Replica& replica) { time(replica, std::stoul(arguments[1]), std::stoi(arguments[2])); });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
