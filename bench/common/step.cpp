#include "common/step.hpp"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <stdexcept>

#include "common/report.hpp"
#include "common/timing.hpp"
#include "common/verification.hpp"

namespace bench {

StepTask StepTask::parse(std::span<const std::string> arguments) {
  if (arguments.size() < 2 || std::stoi(arguments[0]) < 1) throw std::runtime_error{"expected STEPS SIZE..."};
  StepTask task{.steps = std::stoi(arguments[0])};
  for (const std::string& size : arguments.subspan(1)) task.sizes.push_back(std::stoul(size));
  return task;
}

std::size_t StepTask::total() const { return std::accumulate(sizes.begin(), sizes.end(), std::size_t{0}); }

void time_steps(Contestant& contestant, const DistanceProbe& probe, const StepVariant& variant, int steps) {
  const KnownAnswer answer{{}, contestant.rank(), contestant.size(), 0};
  const auto run = [&](bool is_checked) {
    answer.write_input(std::as_writable_bytes(variant.gradients));
    contestant.barrier();
    const auto start = std::chrono::steady_clock::now();
    variant.step(is_checked);
    contestant.barrier();
    return std::chrono::duration<double, std::milli>{std::chrono::steady_clock::now() - start}.count();
  };

  std::ranges::fill(variant.result, 0.0F);
  run(true);
  const auto wrong = answer.count_wrong(std::as_bytes(variant.result));
  if (contestant.total(wrong) != 0 || wrong != 0) throw std::runtime_error{"a " + variant.mode + " step was wrong"};

  const auto before = probe.read(contestant);
  std::vector<double> times(static_cast<std::size_t>(steps));
  for (double& time : times) time = run(false);
  const auto after = probe.read(contestant);
  if (contestant.rank() != 0) return;
  std::cout << R"({"mode": ")" << variant.mode << R"(", "detail": ")" << variant.detail << R"(", "ranks": )"
            << contestant.size() << R"(, "ms": )" << median(times) << R"(, "ping_ns": [)" << ping_or(before, "null")
            << ", " << ping_or(after, "null") << "]}\n"
            << std::flush;
}

}  // namespace bench
