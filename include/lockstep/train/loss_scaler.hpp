// Dynamic loss scaling, with one verdict for all replicas.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/dataset/peers.hpp>
#include <lockstep/train/gradient_views.hpp>
#include <lockstep/train/state/differences.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {

/// How a `LossScaler` moves its scale. The same on all replicas.
struct LossScaleOptions {
  /// From 1 to 2^64, which also bound it later. With a power of two, scaling rounds nothing.
  double initial_scale = 65536;

  /// After this many finite steps in a row the scale doubles; with 0, never. Any other step halves it.
  detail::Count growth_interval = 2000;
};

/// What all replicas are to do with a step. It is the same on all.
struct Verdict {
  bool apply = true;  ///< If not, skip the update.
  double scale = 1;   ///< What the step's loss was multiplied by.

  /// The replicas whose own values were not finite. For a skipped step it is empty if nobody can tell: only the sum
  /// overflowed, or the fault was in values that were reduced without `inspect`.
  std::vector<int> culprits{};

  /// `apply`.
  explicit operator bool() const noexcept { return apply; }
};

/// Keeps 16-bit gradients from underflowing, and a step with an infinity or a NaN from reaching the weights:
///
///     backward(scaler.scale() / batch.global_size, gradients);
///     scaler.inspect(replica, gradients);
///     replica.all_reduce(gradients);
///     if (scaler.unscale(replica, gradients)) update(weights, gradients);
///
/// `gradients` is what `clip_by_global_norm` takes. A tensor counts as not finite if its squared norm is not. On a GPU,
/// each call makes the host wait for `stream`, or for that of the buckets or the update.
class LossScaler {
 public:
  /// @throws ConfigError if an option is out of range.
  explicit LossScaler(const LossScaleOptions& options = {})
      : state_{options.initial_scale, 0},
        growth_interval_{
            static_cast<double>(options.growth_interval.checked("the option growth_interval", 0, INT64_MAX))} {
    if (detail::is_finite(scale()) && scale() >= 1 && scale() <= kMostScale) return;
    throw ConfigError{"the option initial_scale must be from 1 to 2^64"};
  }

  /// What to multiply this step's loss by.
  [[nodiscard]] double scale() const noexcept { return state_[0]; }

  /// The scale and the finite steps since it changed, for `TensorList::replicated`.
  [[nodiscard]] std::span<double, 2> state() noexcept { return state_; }

  /// Notes whether this replica's own `values`, a loss or gradients, are finite, before a sum hides whose they were.
  /// Call it any number of times in a step: with buckets, on a tensor before its `ready`. It is not collective.
  template <Replica R, class Values>
  void inspect(R& replica, Values&& values, [[maybe_unused]] detail::StreamOf<R> stream = {}) {
    if constexpr (detail::FloatElement<std::remove_cvref_t<Values>>) {
      is_culprit_ |=
          !detail::is_finite(static_cast<double>(static_cast<detail::Computed<std::remove_cvref_t<Values>>>(values)));
    } else {
      is_culprit_ |=
          !are_finite(replica, detail::GradientAccess::views_of<detail::Stage::own>(values, stream, "inspect"));
    }
  }

  /// Collective, once a step: skips the step if `gradients`, or anything inspected, is not finite on any replica, and
  /// moves the scale. The chief logs a skipped step. The gradients stay scaled, as 16-bit ones must until the update.
  template <Replica R, class Gradients>
  [[nodiscard]] Verdict judge(R& replica, Gradients&& gradients, detail::StreamOf<R> stream = {}) {
    const auto views = detail::GradientAccess::views_of<detail::Stage::reduced>(gradients, stream, "a LossScaler");
    const Finding own{.inspected = std::exchange(is_culprit_, false), .judged = !are_finite(replica, views)};
    Verdict verdict = conclude(replica.all_gather(own), views.is_sharded);
    if (verdict) return verdict;
    detail::GradientAccess::skip_step(gradients);
    detail::DataPeers{replica}.log(LogLevel::warning, describe_skip(verdict));
    return verdict;
  }

  /// `judge`, and then, unless the step is skipped, divides `gradients` by the scale that they had.
  template <Replica R, class Gradients>
  [[nodiscard]] Verdict unscale(R& replica, Gradients&& gradients, detail::StreamOf<R> stream = {}) {
    Verdict verdict = judge(replica, gradients, stream);
    if (verdict)
      detail::scale_all(replica, detail::GradientAccess::views_of<detail::Stage::reduced>(gradients, stream, ""),
                        1 / verdict.scale);
    return verdict;
  }

 private:
  static constexpr double kMostScale = 0x1p64;

  /// Whether something was not finite.
  struct Finding {
    bool inspected, judged;
  };

  template <class R, class Span, class Stream>
  [[nodiscard]] static bool are_finite(R& replica, const detail::GradientViews<Span, Stream>& views) {
    return std::ranges::all_of(views.tensors, [&](Span tensor) {
      return detail::is_finite(detail::squared_norm_of(replica, tensor, views.stream));
    });
  }

  [[nodiscard]] Verdict conclude(const std::vector<Finding>& findings, bool is_sharded) {
    // Sums are the same everywhere, so whole tensors that are bad on only some replicas are still their own.
    const bool judged_own = findings.size() == 1 || (!is_sharded && !std::ranges::all_of(findings, &Finding::judged));
    Verdict verdict{.scale = scale()};
    for (int rank = 0; const Finding finding : findings) {
      if (finding.inspected || finding.judged) verdict.apply = false;
      if (finding.inspected || (finding.judged && judged_own)) verdict.culprits.push_back(rank);
      ++rank;
    }
    if (!verdict) {
      state_ = {std::max(scale() / 2, 1.0), 0};
    } else if (++state_[1] >= growth_interval_ && growth_interval_ > 0) {
      state_ = {std::min(scale() * 2, kMostScale), 0};
    }
    return verdict;
  }

  [[nodiscard]] std::string describe_skip(const Verdict& verdict) const {
    return detail::text(
        "a step is skipped: ",
        verdict.culprits.empty() ? "the gradients are not finite"
                                 : "values are not finite on " + detail::name_replicas(verdict.culprits),
        verdict.scale <= 1 ? ". The loss scale is 1 already, so look at the data and the learning rate"
                           : detail::text(". The loss scale is now ", static_cast<std::uint64_t>(scale())));
  }

  std::array<double, 2> state_;
  double growth_interval_;
  bool is_culprit_ = false;
};

}  // namespace lockstep
