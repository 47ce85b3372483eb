// What the peers' programs share. compare-peers starts them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "common/contestant.hpp"
#include "common/measurement.hpp"
#include "common/report.hpp"

namespace bench {

/// Measures a sum of floats at each of `sizes`, which are in bytes and must not be empty. Rank 0 prints the JSON of
/// `all_reduce_bench --json`. Returns the exit status.
[[nodiscard]] inline int run_peer(Contestant& peer, std::span<const std::string> sizes) {
  std::vector<std::size_t> counts(sizes.size());
  std::ranges::transform(sizes, counts.begin(), [](const auto& bytes) { return std::stoul(bytes) / sizeof(float); });
  std::vector<float> memory(std::ranges::max(counts));

  std::vector<Measurement> measurements(counts.size());
  std::ranges::transform(counts, measurements.begin(), [&](std::size_t count) {
    return measure(peer, {kFloat, kSum}, std::as_writable_bytes(std::span{memory}.first(count)));
  });
  if (peer.rank() == 0) print_json(std::cout, measurements);
  const int status = exit_status(measurements);
  if (status != 0) std::cerr << "some results were wrong\n";
  peer.barrier();  // no rank closes its connections while another still reads
  return status;
}

}  // namespace bench
