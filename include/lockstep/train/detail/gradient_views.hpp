// The forms that a step's gradients come in, as one list of tensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A step's gradients, and the stream that work on them goes on.
template <class Span, class Stream>
struct GradientViews {
  std::vector<Span> tensors;
  Stream stream;
  bool* is_reduced = nullptr;      ///< That of the `ShardedUpdate` or `ShardedModel`, if they are its parts.
  std::size_t copies = 1;          ///< How many replicas have those parts.
  std::size_t copy = 0;            ///< This one's place among them.
  bool is_measured_whole = false;  ///< By the chief, so that the norm's bits do not depend on the replicas.
};

/// Tags for whether a call reads a replica's own gradients, or reduced ones.
struct OwnGradients {};
struct ReducedGradients {};

template <class M>
[[nodiscard]] auto gradient_view_of(M& memory) {
  static_assert(OnDevice<M> || FloatRange<M>, "lockstep: a tensor of gradients is a contiguous range of floats");
  return view_of(memory);
}

/// Buckets, a reproducible sum, a sharded update and a sharded model answer through their hidden friend
/// `gradient_views`, with their own stream.
template <class Stage, class M, class Stream>
[[nodiscard]] auto views_of(M& memory, [[maybe_unused]] Stream stream, [[maybe_unused]] const char* call) {
  if constexpr (requires { gradient_views(memory, ReducedGradients{}, call); }) {
    static_assert(
        requires { gradient_views(memory, Stage{}, call); },
        "lockstep: inspect takes a replica's own gradients, before they are reduced");
    return gradient_views(memory, Stage{}, call);
  } else if constexpr (OnDevice<M> || FloatRange<M>) {
    return GradientViews<decltype(gradient_view_of(memory)), Stream>{{gradient_view_of(memory)}, stream};
  } else {
    static_assert(std::ranges::range<M>,
                  "lockstep: gradients are floats in one buffer, a range of such buffers, GradientBuckets or a "
                  "ShardedUpdate");
    GradientViews<decltype(gradient_view_of(std::declval<std::ranges::range_reference_t<M>&>())), Stream> views{{},
                                                                                                                stream};
    for (auto&& tensor : memory) views.tensors.push_back(gradient_view_of(tensor));
    return views;
  }
}

/// On a device, the host waits once for all of `tensors`.
template <class R, class Span, class Stream>
[[nodiscard]] double squared_norm_of([[maybe_unused]] R& replica, const std::vector<Span>& tensors,
                                     [[maybe_unused]] Stream stream) {
  if constexpr (OnDevice<Span>) {
    return operations_for<Span>(replica).squared_norm(tensors, stream);
  } else {
    double squares = 0;
    for (const Span tensor : tensors) squares += tensor.empty() ? 0 : Cpu::squared_norm(tensor);
    return squares;
  }
}

template <class R, class Span, class Stream>
void scale_all([[maybe_unused]] R& replica, const GradientViews<Span, Stream>& views, double factor) {
  if constexpr (OnDevice<Span>) {
    operations_for<Span>(replica).scale(views.tensors, factor, views.stream);
  } else {
    for (Span tensor : views.tensors) Cpu::scale(tensor, factor);
  }
}

/// What this replica reads for the norm of reduced gradients. On a device, shares start on whole vectors.
template <class R, class Span, class Stream>
[[nodiscard]] std::vector<Span> own_shares(const R& replica, const GradientViews<Span, Stream>& views) {
  constexpr std::size_t unit = OnDevice<Span> ? 128 : 1;
  std::vector<Span> shares = views.tensors;
  for (Span& tensor : shares) {
    if (views.is_measured_whole) {
      tensor = tensor.subspan(0, replica.rank() == 0 ? tensor.size() : 0);
      continue;
    }
    const std::size_t units = divide_up(tensor.size(), unit);
    const Shard own =
        views.is_reduced != nullptr ? even_shard(units, views.copies, views.copy) : replica.shard_of(units);
    const std::size_t first = std::min(own.offset * unit, tensor.size());
    tensor = tensor.subspan(first, std::min(own.count * unit, tensor.size() - first));
  }
  return shares;
}

/// Fills in the tensors of `request`, and enqueues it. It scales those of `views` if it `scales`.
template <class R, class Span, class Stream>
void enqueue_norm(R& replica, NormRequest request, const std::vector<Span>& measured,
                  const GradientViews<Span, Stream>& views, bool scales) {
  static_assert(OnDevice<Span>, "lockstep: this form works on the GPU, but these gradients are in host memory");
  const auto read = bytes_of_each(measured);
  const auto written = bytes_of_each(std::span{views.tensors}.first(scales ? views.tensors.size() : 0));
  request.type = element_type_of<StandsFor<typename Span::value_type>>();
  request.measured = read;
  request.scaled = written;
  replica.device().enqueue(request, views.stream);
}

}  // namespace lockstep::detail
