// What the peers' programs share. bench/run peers starts them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <iostream>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "common/contestant.hpp"
#include "common/measurement.hpp"
#include "common/report.hpp"

namespace bench {

/// Reads `[--batches N] [--warmup_iters N]`, which mean what they do to all_reduce_bench, and removes them.
[[nodiscard]] inline Repetitions take_repetitions(std::span<const std::string>& arguments) {
  const auto take = [&](std::string_view flag) -> std::optional<int> {
    if (arguments.size() < 2 || arguments[0] != flag) return std::nullopt;
    const int number = std::stoi(arguments[1]);
    if (number < 1) throw std::runtime_error{arguments[0] + " must be 1 or more"};
    arguments = arguments.subspan(2);
    return number;
  };
  return {.batches = take("--batches"), .warmup_calls = take("--warmup_iters")};
}

/// Measures a sum of floats. `arguments` are `[--batches N] [--warmup_iters N] BYTES...`. After each size rank 0 prints
/// a line in the form of `all_reduce_bench --json`, so a job that is stopped keeps what it finished. Returns the exit
/// status.
[[nodiscard]] inline int run_peer(Contestant& peer, std::span<const std::string> arguments) {
  const Repetitions repetitions = take_repetitions(arguments);
  if (arguments.empty()) throw std::runtime_error{"no size is given"};
  std::vector<std::size_t> counts(arguments.size());
  std::ranges::transform(arguments, counts.begin(), [](const auto& size) { return std::stoul(size) / sizeof(float); });
  std::vector<float> memory(std::ranges::max(counts));
  const auto floats = [&](std::size_t count) { return std::as_writable_bytes(std::span{memory}.first(count)); };

  // MPICH turns to its shared-memory algorithm at the fifth call, which a large size's own warm-up would not reach.
  for (int call = 0; call < 10; ++call) peer.all_reduce(floats(std::min<std::size_t>(memory.size(), 2)));

  int status = 0;
  for (const std::size_t count : counts) {
    const std::array row{measure(peer, {kFloat, kSum}, floats(count), repetitions)};
    if (peer.rank() == 0) print_json(std::cout, row);
    status = std::max(status, exit_status(row));
  }
  if (status != 0) std::cerr << "some results were wrong\n";
  peer.barrier();  // no rank closes its connections while another still reads
  return status;
}

}  // namespace bench
