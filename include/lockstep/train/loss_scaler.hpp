// Dynamic loss scaling, with one verdict for all replicas.
#pragma once

#include <array>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/detail/finite.hpp>
#include <lockstep/train/detail/gradient_views.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep {

/// How a `LossScaler` moves its scale. The same on all replicas.
struct LossScaleOptions {
  /// From 1 to 2^64, which also bound it later. With a power of two, scaling rounds nothing.
  double initial_scale = 65536;

  /// After this many finite steps in a row the scale doubles; with 0, never. Any other step halves it.
  Count growth_interval = 2000;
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
/// `gradients` is what `clip_by_global_norm` takes. They count as not finite if their squared norm is not. On a GPU,
/// each call makes the host wait for `stream`, or for that of the buckets or the update; `DeviceLossScaler` does not.
class LossScaler {
 public:
  /// @throws ConfigError if an option is out of range.
  LOCKSTEP_DECL explicit LossScaler(const LossScaleOptions& options = {});

  /// What to multiply this step's loss by.
  [[nodiscard]] double scale() const noexcept { return state_[0]; }

  /// The scale and the finite steps since it changed, for `TensorList::replicated`.
  [[nodiscard]] std::span<double, 2> state() noexcept { return state_; }

  /// Notes whether this replica's own `values`, a loss or gradients, are finite, before a sum hides whose they were.
  /// Call it any number of times in a step: with buckets, on a tensor before its `ready`. It is not collective.
  template <Replica R, class Values>
  void inspect(R& replica, Values&& values, [[maybe_unused]] StreamOf<R> stream = {}) {
    if constexpr (detail::FloatElement<std::remove_cvref_t<Values>>) {
      is_culprit_ |=
          !detail::is_finite(static_cast<double>(static_cast<detail::Computed<std::remove_cvref_t<Values>>>(values)));
    } else {
      is_culprit_ |= !are_finite(replica, detail::views_of<detail::OwnGradients>(values, stream, "inspect"));
    }
  }

  /// Collective, once a step: skips the step if `gradients`, or anything inspected, is not finite on any replica, and
  /// moves the scale. The chief logs a skipped step. The gradients stay scaled, as 16-bit ones must until the update.
  template <Replica R, class Gradients>
  [[nodiscard]] Verdict judge(R& replica, Gradients&& gradients, StreamOf<R> stream = {}) {
    const auto views = detail::views_of<detail::ReducedGradients>(gradients, stream, "a LossScaler");
    return decide(detail::ErasedReplica::of(replica), are_finite(replica, views), views.is_reduced);
  }

  /// `judge`, and then, unless the step is skipped, divides `gradients` by the scale that they had.
  template <Replica R, class Gradients>
  [[nodiscard]] Verdict unscale(R& replica, Gradients&& gradients, StreamOf<R> stream = {}) {
    Verdict verdict = judge(replica, gradients, stream);
    if (verdict)
      detail::scale_all(replica, detail::views_of<detail::ReducedGradients>(gradients, stream, ""), 1 / verdict.scale);
    return verdict;
  }

 private:
  template <Device>
  friend class DeviceLossScaler;

  template <class R, class Span, class Stream>
  [[nodiscard]] static bool are_finite(R& replica, const detail::GradientViews<Span, Stream>& views) {
    return detail::is_finite(detail::squared_norm_of(replica, views.tensors, views.stream));
  }

  /// Collective. `is_reduced` is as in `GradientViews`.
  [[nodiscard]] LOCKSTEP_DECL Verdict decide(const detail::ErasedReplica& replica, bool is_finite, bool* is_reduced);

  std::array<double, 2> state_;
  double growth_interval_;
  bool is_culprit_ = false;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/loss_scaler.ipp>
#endif
