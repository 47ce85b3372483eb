// The aims for speed on a GPU, and whether a run has met them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "all_reduce_bench/cuda/results.hpp"

namespace bench {

enum class Verdict : std::uint8_t { met, missed, not_judged };

struct Judgement {
  std::string_view aim;
  Verdict verdict;
  std::string reason;  ///< The worst figure, or why the run cannot tell.
};

[[nodiscard]] Judgement judge_all_reduce(const GpuResults& results);
[[nodiscard]] Judgement judge_host_cost(const GpuResults& results);
[[nodiscard]] Judgement judge_kernels(const GpuResults& results);

}  // namespace bench
