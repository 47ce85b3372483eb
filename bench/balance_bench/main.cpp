// What the data option balance costs equal replicas. Short turns with and without it alternate, so that both meet the
// same noise.
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <lockstep/core/allocate.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/strategy/mirrored.hpp>
#include <ranges>
#include <span>
#include <vector>

#include "common/binding.hpp"
#include "common/flags.hpp"
#include "common/main_status.hpp"
#include "model.hpp"
#include "sgd.hpp"
#include "weights.hpp"

namespace {

using namespace fashion_mnist;
using Strategy = lockstep::Mirrored<lockstep::Cpu>;

struct Settings {
  int replicas = 2;
  double seconds = 75;
  std::size_t steps = 64;
  std::size_t global_batch = 256;
};

/// The seconds of two neighbouring turns.
struct Turns {
  double plain = 0;
  double balanced = 0;
};

std::vector<Turns> take_turns(Strategy::replica_type& replica, const Settings& settings) {
  constexpr std::size_t kImages = 1024;
  std::vector<std::uint8_t> pixels(kImages * kPixels);
  for (std::size_t at = 0; at < pixels.size(); ++at)
    pixels[at] = static_cast<std::uint8_t>(lockstep::detail::split_mix(1, at));
  const auto example = [&](std::size_t index) {
    return Example{std::span{pixels}.subspan(index % kImages * kPixels, kPixels),
                   static_cast<std::uint8_t>(index % kClasses)};
  };
  const auto data_set = [&](bool balance) {
    return lockstep::distribute(replica, std::views::iota(std::size_t{0}, settings.steps * settings.global_batch),
                                {.global_batch = settings.global_batch, .balance = balance}, example);
  };
  auto plain = data_set(false);
  auto balanced = data_set(true);

  Model model{initial_weights(0)};
  Sgd optimiser{kWeightCount};
  std::vector<float> updated(kWeightCount);  // not the model's, so that every step has the same work
  auto gradients = lockstep::allocate<float>(replica, kWeightCount);
  const auto turn = [&](auto& data) {
    const auto begin = std::chrono::steady_clock::now();
    for (const auto& batch : data) {
      model.backward(batch.examples, 1.0F / static_cast<float>(batch.global_size), gradients);
      replica.all_reduce(gradients);
      optimiser.update(updated, gradients);
    }
    return replica.broadcast(std::chrono::duration<double>{std::chrono::steady_clock::now() - begin}.count());
  };

  turn(plain);
  std::vector<Turns> all;
  for (double spent = 0; spent < settings.seconds || all.size() < 2;) {
    Turns& turns = all.emplace_back();
    const bool is_first = all.size() % 2 == 0;
    if (is_first) turns.balanced = turn(balanced);
    turns.plain = turn(plain);
    if (!is_first) turns.balanced = turn(balanced);
    spent += turns.plain + turns.balanced;
  }
  return all;
}

/// The ratio is of the totals, since a median would hide rare losses. Its interval is two standard errors.
void report(const std::vector<Turns>& all, const Settings& settings) {
  Turns total;
  for (const Turns& turns : all) total = {total.plain + turns.plain, total.balanced + turns.balanced};
  const double speed = total.plain / total.balanced;
  double squares = 0;
  for (const Turns& turns : all) squares += std::pow(turns.plain - (speed * turns.balanced), 2);
  const auto pairs = static_cast<double>(all.size());
  std::printf("%zu pairs of %zu steps on %d replicas, at %.2f ms a step\n", all.size(), settings.steps,
              settings.replicas, 1e3 * total.plain / pairs / static_cast<double>(settings.steps));
  std::printf("speed with balance: %.3fx +- %.3f\n", speed,
              2 * std::sqrt(squares * pairs / (pairs - 1)) / total.balanced);
}

}  // namespace

int main(int argc, char** argv) {
  return common::main_status("bench/run balance", [&] {
    Settings settings;
    common::Flags flags{"Times steps of fashion_mnist's network on equal replicas, with and without balancing."};
    flags.add_number("--replicas", settings.replicas, 2, 256, "Threads, each on a core of its own");
    flags.add_real("--seconds", settings.seconds, 0, 86'400, "How long turns are taken");
    flags.add_number("--steps", settings.steps, 1, 1'000'000, "Steps in a turn");
    flags.add_number("--global-batch", settings.global_batch, 1, 1'000'000, "Examples a step, over all replicas");
    if (!flags.parse(argc, argv)) return 0;
    const bench::Cores cores;
    Strategy strategy{{.replicas = settings.replicas}};
    const auto results = strategy.run([&](Strategy::replica_type& replica) {
      cores.bind_this_thread(replica.rank());
      return take_turns(replica, settings);
    });
    report(results.front(), settings);
    return 0;
  });
}
