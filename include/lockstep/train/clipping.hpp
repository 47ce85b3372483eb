// The global norm of gradients, and clipping by it.
#pragma once

#include <cmath>
#include <lockstep/base/text.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <lockstep/data/reductions.hpp>
#include <lockstep/train/detail/finite.hpp>
#include <lockstep/train/detail/gradient_views.hpp>

namespace lockstep {
namespace detail {

[[nodiscard]] inline double checked_max_norm(double most) {
  if (is_nan(most) || most <= 0) throw ConfigError{"clip_by_global_norm needs a max_norm above 0"};
  return most;
}

template <class R, class Views>
[[nodiscard]] double global_norm_of(R& replica, const Views& views) {
  return std::sqrt(replica.all_reduce(squared_norm_of(replica, own_shares(replica, views), views.stream)));
}

/// One double in the memory of the replica's device.
template <class R>
using NormOn = SpanOn<typename R::device_type, double>;

template <class Span>
[[nodiscard]] double* only_element(Span norm) {
  if (norm.size() != 1) throw ConfigError{text("the norm goes into one double, but its buffer has ", norm.size())};
  return norm.data();
}

}  // namespace detail

/// Collective: the L2 norm of all the reduced `gradients`, with the same bits on every replica.
///
/// `gradients` is a buffer of floats, a range of such buffers, `GradientBuckets` or a `ReproducibleSum`, after the
/// all-reduce; or a `ShardedUpdate` or `ShardedModel` after its `reduce`. Each replica reads only its share, but the
/// chief all of a `ReproducibleSum`. On a GPU the host waits for `stream`, once; those classes have their own.
template <Replica R, class Gradients>
[[nodiscard]] double global_norm(R& replica, Gradients&& gradients, StreamOf<R> stream = {}) {
  return detail::global_norm_of(replica, detail::views_of<detail::ReducedGradients>(gradients, stream, "global_norm"));
}

/// Collective: the same, written to `norm`, which is one double in the memory of the replica's device. On a GPU it is
/// enqueued: the host does not wait, and it can be captured. @throws ConfigError if `norm` has another length.
template <Replica R, class Gradients>
void global_norm(R& replica, Gradients&& gradients, detail::NormOn<R> norm, StreamOf<R> stream = {}) {
  double* const target = detail::only_element(norm);
  const auto views = detail::views_of<detail::ReducedGradients>(gradients, stream, "global_norm");
  if constexpr (detail::HasStreams<R>) {
    detail::enqueue_norm(replica, {.norm = target}, detail::own_shares(replica, views), views, false);
  } else {
    *target = detail::global_norm_of(replica, views);
  }
}

/// Collective: if the `global_norm` of `gradients` is above `max_norm`, scales them down to it. Returns the norm that
/// they had. If that is not finite, they are left alone. On a GPU the host waits for the norm, and the scaling is
/// enqueued. @throws ConfigError unless `max_norm` is above 0.
template <Replica R, class Gradients>
double clip_by_global_norm(R& replica, Gradients&& gradients, detail::Number auto max_norm, StreamOf<R> stream = {}) {
  const double most = detail::checked_max_norm(static_cast<double>(max_norm));
  const auto views = detail::views_of<detail::ReducedGradients>(gradients, stream, "clip_by_global_norm");
  const double norm = detail::global_norm_of(replica, views);
  if (detail::is_finite(norm) && norm > most) detail::scale_all(replica, views, most / norm);
  return norm;
}

/// Collective: the same, with the norm written to `norm` as `global_norm` does it. On a GPU the host does not wait.
template <Replica R, class Gradients>
void clip_by_global_norm(R& replica, Gradients&& gradients, detail::Number auto max_norm, detail::NormOn<R> norm,
                         StreamOf<R> stream = {}) {
  double* const target = detail::only_element(norm);
  if constexpr (detail::HasStreams<R>) {
    const double most = detail::checked_max_norm(static_cast<double>(max_norm));
    const auto views = detail::views_of<detail::ReducedGradients>(gradients, stream, "clip_by_global_norm");
    detail::enqueue_norm(replica, {.norm = target, .max_norm = most}, detail::own_shares(replica, views), views,
                         detail::is_finite(most));
  } else {
    *target = clip_by_global_norm(replica, gradients, max_norm, stream);
  }
}

}  // namespace lockstep
