// A training step's communication, as a user of bare collectives would write it. bench/run step starts it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <span>
#include <string>
#include <vector>

#include "common/contestant.hpp"
#include "common/step.hpp"

namespace bench {

/// The tensors lie end to end, and go in buckets that pay no heed to their bounds: some that fit a cache, and DDP's.
inline void run_steps(Contestant& peer, const StepTask& task) {
  const auto ranks = static_cast<std::size_t>(peer.size());
  std::vector<float> gradients(lockstep::detail::round_up(task.total(), ranks));
  std::vector<float> weights(gradients.size());
  std::vector<float> shard(gradients.size() / ranks);
  const DistanceProbe probe{peer};

  for (const std::size_t mebibytes : {1U, 25U}) {
    const std::size_t length = lockstep::detail::round_up((mebibytes << 20U) / sizeof(float), ranks);
    const auto bucket = [&](std::span<float> whole, std::size_t start) {
      return std::as_writable_bytes(whole.subspan(start, std::min(length, whole.size() - start)));
    };
    const auto plain = [&](bool /*is_checked*/) {
      for (std::size_t start = 0; start < gradients.size(); start += length) peer.all_reduce(bucket(gradients, start));
    };
    const auto sharded = [&](bool is_checked) {
      for (std::size_t start = 0; start < gradients.size(); start += length) {
        const Bytes input = bucket(gradients, start);
        const std::size_t bytes = input.size() / ranks;
        const Bytes own = peer.reduce_scatter(input, bucket(shard, start / ranks).first(bytes));
        const std::size_t place = static_cast<std::size_t>(peer.rank()) * bytes;
        if (is_checked) std::ranges::copy(own, bucket(weights, start).subspan(place).begin());
      }
      for (std::size_t start = 0; start < weights.size(); start += length) peer.all_gather(bucket(weights, start));
    };
    const std::string detail = std::to_string(mebibytes) + " MiB buckets";
    time_steps(peer, probe, {"plain", detail, gradients, gradients, plain}, task.steps);
    time_steps(peer, probe, {"sharded", detail, gradients, weights, sharded}, task.steps);
  }
}

}  // namespace bench
