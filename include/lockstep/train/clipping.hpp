// Clipping gradients by their global norm.
#pragma once

#include <cmath>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/data/reductions.hpp>
#include <lockstep/train/gradient_views.hpp>

namespace lockstep {

/// Collective: if the L2 norm of all the reduced `gradients` is above `max_norm`, scales them down to it. Returns the
/// norm that they had, with the same bits on every replica. If that is not finite, they are left alone.
///
/// `gradients` is a buffer of floats, a range of such buffers or `GradientBuckets`, after the all-reduce; or a
/// `ShardedUpdate` after its `reduce`. Each replica reads only its share for the norm. On a GPU the host waits for
/// `stream`, and the scaling is enqueued there; buckets and updates have their own. @throws ConfigError unless
/// `max_norm` is above 0; infinity only measures.
template <Replica R, class Gradients>
double clip_by_global_norm(R& replica, Gradients&& gradients, detail::Number auto max_norm,
                           detail::StreamOf<R> stream = {}) {
  const auto most = static_cast<double>(max_norm);
  if (detail::is_nan(most) || most <= 0) throw ConfigError{"clip_by_global_norm needs a max_norm above 0"};
  const auto views = detail::GradientAccess::views_of<detail::Stage::reduced>(gradients, stream, "clip_by_global_norm");
  double squares = 0;
  for (const auto tensor : views.tensors) {
    const Shard own = views.is_sharded ? Shard{.count = tensor.size()} : replica.shard_of(tensor.size());
    squares += detail::squared_norm_of(replica, tensor.subspan(own.offset, own.count), views.stream);
  }
  const double norm = std::sqrt(replica.all_reduce(squares));
  if (detail::is_finite(norm) && norm > most) detail::scale_all(replica, views, most / norm);
  return norm;
}

}  // namespace lockstep
