// The forms that a step's gradients come in, as one list of tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/train/finite.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <ranges>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

template <class Span, class Stream>
struct GradientViews {
  std::vector<Span> tensors;
  Stream stream;
  bool is_sharded = false;  ///< Whether no other replica has these.
};

/// Whether a call takes a replica's own gradients, or reduced ones.
enum class Stage : std::uint8_t { own, reduced };

/// Buckets and updates know their stream, which comes before the one that a call was given.
struct GradientAccess {
  template <Stage S, class T, class D, Wire W>
  [[nodiscard]] static auto views_of(GradientBuckets<T, D, W>& buckets, auto /*stream*/, const char* call) {
    if (S == Stage::reduced && buckets.is_sharded_)
      throw ConfigError{text("give ", call, " the ShardedUpdate, and not its buckets")};
    if (buckets.readiness_.has_begun()) {
      throw ConfigError{text(call, " was given buckets that are being reduced; ",
                             S == Stage::own ? "give it each tensor before its ready()" : "call their wait() first")};
    }
    using Buckets = GradientBuckets<T, D, W>;
    return GradientViews<typename Buckets::Span, typename Buckets::Stream>{
        buckets.flat().empty() ? buckets.tensors_ : std::vector{buckets.flat()}, buckets.calls_.stream()};
  }

  template <Stage S, class T, class D, class Gradient>
  [[nodiscard]] static auto views_of(ShardedUpdate<T, D, Gradient>& update, auto /*stream*/, const char* call) {
    static_assert(S == Stage::reduced, "lockstep: inspect takes a replica's own gradients, before they are reduced");
    update.require_reduced(call);
    using Update = ShardedUpdate<T, D, Gradient>;
    return GradientViews<typename Update::Gradients, typename Update::Stream>{update.own_gradients_,
                                                                              update.gathers_.stream(), true};
  }

  template <Stage S, class M, class Stream>
  [[nodiscard]] static auto views_of(M& memory, Stream stream, const char* /*call*/) {
    if constexpr (OnDevice<M> || FloatRange<M>) {
      return GradientViews<decltype(view_of(memory)), Stream>{{view_of(memory)}, stream};
    } else {
      static_assert(std::ranges::range<M>,
                    "lockstep: gradients are floats in one buffer, a range of such buffers, GradientBuckets or a "
                    "ShardedUpdate");
      GradientViews<decltype(view_of(std::declval<std::ranges::range_reference_t<M>&>())), Stream> views{{}, stream};
      for (auto&& tensor : memory) views.tensors.push_back(view_of(tensor));
      return views;
    }
  }

  /// So that the next step's `apply` cannot take this one's `reduce` for its own.
  template <class T, class D, class Gradient>
  static void skip_step(ShardedUpdate<T, D, Gradient>& update) {
    update.is_reduced_ = false;
  }
  template <class M>
  static void skip_step(M& /*other*/) {}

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
[[nodiscard]] double squared_norm_of([[maybe_unused]] R& replica, Span tensor, [[maybe_unused]] auto stream) {
  if constexpr (OnDevice<Span>) {
    static_assert(check_streams<R>());
    return tensor.empty() ? 0 : replica.device().squared_norm(tensor, stream);
  } else {
    return Cpu::squared_norm(tensor);
  }
}

template <class R, class Span, class Stream>
void scale_all([[maybe_unused]] R& replica, const GradientViews<Span, Stream>& views, double factor) {
  for (Span tensor : views.tensors) {
    if constexpr (OnDevice<Span>) {
      replica.device().scale(tensor, factor, views.stream);
    } else {
      Cpu::scale(tensor, factor);
    }
  }
}

}  // namespace lockstep::detail
