// The forms that a step's gradients come in, as one list of tensors.
#pragma once

#include <cstddef>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/device_collectives.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/train/finite.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <ranges>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

template <class Span>
struct GradientViews {
  std::vector<Span> tensors;
  bool is_sharded = false;  ///< Whether no other replica has these.
};

struct GradientAccess {
  template <class T, class D, Wire W>
  [[nodiscard]] static auto views_of(GradientBuckets<T, D, W>& buckets, const char* call) {
    if (buckets.is_sharded_) throw ConfigError{text("give ", call, " the ShardedUpdate, and not its buckets")};
    using Span = typename GradientBuckets<T, D, W>::Span;
    return GradientViews<Span>{buckets.flat().empty() ? buckets.tensors_ : std::vector{buckets.flat()}};
  }

  template <class T, class D, class Gradient>
  [[nodiscard]] static auto views_of(ShardedUpdate<T, D, Gradient>& update, const char* call) {
    update.require_reduced(call);
    return GradientViews<typename ShardedUpdate<T, D, Gradient>::Gradients>{update.own_gradients_, true};
  }

  template <class M>
  [[nodiscard]] static auto views_of(M& memory, const char* /*call*/) {
    if constexpr (OnDevice<M> || FloatRange<M>) {
      return GradientViews<decltype(view_of(memory))>{{view_of(memory)}};
    } else {
      static_assert(std::ranges::range<M>,
                    "lockstep: gradients are floats in one buffer, a range of such buffers, GradientBuckets or a "
                    "ShardedUpdate");
      GradientViews<decltype(view_of(std::declval<std::ranges::range_reference_t<M>&>()))> views;
      for (auto&& tensor : memory) views.tensors.push_back(view_of(tensor));
      return views;
    }
  }

 private:
  template <class M>
  [[nodiscard]] static auto view_of(M& memory) {
    if constexpr (OnDevice<M>) {
      return device_span(memory);
    } else {
      static_assert(FloatRange<M>, "lockstep: a tensor of gradients is a contiguous range of floats");
      return span_of(memory);
    }
  }
};

/// Wherever `tensor` is.
template <class R, class Span>
[[nodiscard]] double squared_norm_of([[maybe_unused]] R& replica, Span tensor, [[maybe_unused]] StreamOf<R> stream) {
  if constexpr (OnDevice<Span>) {
    static_assert(check_streams<R>());
    return tensor.empty() ? 0 : replica.device().squared_norm(tensor, stream);
  } else {
    return Cpu::squared_norm(tensor);
  }
}

template <class R, class Span>
void scale_all([[maybe_unused]] R& replica, const GradientViews<Span>& views, double factor,
               [[maybe_unused]] StreamOf<R> stream) {
  for (Span tensor : views.tensors) {
    if constexpr (OnDevice<Span>) {
      replica.device().scale(tensor, factor, stream);
    } else {
      Cpu::scale(tensor, factor);
    }
  }
}

}  // namespace lockstep::detail
