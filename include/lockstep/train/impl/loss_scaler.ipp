// The bodies of train/loss_scaler.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/train/loss_scaler.hpp>
#include <string>
#include <utility>

namespace lockstep {

namespace detail {

/// Which of a replica's values were not finite in a step.
struct Overflows {
  bool in_inspected, in_judged;
};

[[nodiscard]] inline std::string describe_skip(const Verdict& verdict, double next_scale) {
  return text("a step is skipped: ",
              verdict.culprits.empty() ? "the gradients are not finite"
                                       : "values are not finite on " + name_replicas(verdict.culprits),
              verdict.scale <= 1 ? ". The loss scale is 1 already, so look at the data and the learning rate"
                                 : text(". The loss scale is now ", static_cast<std::uint64_t>(next_scale)));
}

}  // namespace detail

LossScaler::LossScaler(const LossScaleOptions& options)
    : state_{options.initial_scale, 0},
      growth_interval_{
          static_cast<double>(options.growth_interval.checked("the option growth_interval", 0, INT64_MAX))} {
  if (detail::is_finite(scale()) && scale() >= 1 && scale() <= detail::kMaxLossScale) return;
  throw ConfigError{"the option initial_scale must be from 1 to 2^64"};
}

Verdict LossScaler::decide(const detail::ErasedReplica& replica, bool is_finite, bool* is_reduced) {
  using detail::Overflows;
  const std::vector<Overflows> all = replica.gather(
      Overflows{.in_inspected = std::exchange(is_culprit_, false), .in_judged = !is_finite}, detail::Purpose::as_named);
  // Sums are the same everywhere, so whole tensors that are bad on only some replicas are still their own.
  const bool judged_own =
      all.size() == 1 || (is_reduced == nullptr && !std::ranges::all_of(all, &Overflows::in_judged));
  Verdict verdict{.scale = scale()};
  for (int rank = 0; const Overflows overflows : all) {
    if (overflows.in_inspected || overflows.in_judged) verdict.apply = false;
    if (overflows.in_inspected || (overflows.in_judged && judged_own)) verdict.culprits.push_back(rank);
    ++rank;
  }
  if (!verdict) {
    state_ = {std::max(scale() / 2, 1.0), 0};
    if (is_reduced != nullptr) *is_reduced = false;
    replica.log(LogLevel::warning, detail::describe_skip(verdict, scale()));
  } else if (++state_[1] >= growth_interval_ && growth_interval_ > 0) {
    state_ = {std::min(scale() * 2, detail::kMaxLossScale), 0};
  }
  return verdict;
}

}  // namespace lockstep
