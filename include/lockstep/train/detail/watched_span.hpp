// Memory that the trainer has lent, and the container that owned it.
#pragma once

#include <concepts>
#include <cstddef>
#include <iterator>
#include <lockstep/base/config.hpp>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

/// A span without its element type, in host or device memory.
struct RawSpan {
  std::byte* data = nullptr;
  std::size_t count = 0;  ///< In elements.

  friend bool operator==(const RawSpan&, const RawSpan&) = default;
};

/// `values` is a span or a container.
template <class Values>
[[nodiscard]] RawSpan raw_span(Values&& values) noexcept {
  return {reinterpret_cast<std::byte*>(std::ranges::data(values)), static_cast<std::size_t>(std::ranges::size(values))};
}

/// A named object that is no view, and has something to free.
template <class M>
concept NamedOwner = std::is_lvalue_reference_v<M> && !std::is_trivially_destructible_v<std::remove_reference_t<M>> &&
                     !std::ranges::view<std::remove_cvref_t<M>> && !std::ranges::borrowed_range<std::remove_cvref_t<M>>;

/// A container whose elements a swap, an assignment or a move takes elsewhere. A shared handle, of which the trainer
/// may pass a short-lived copy, is none: it leaves its elements writable when it is const.
template <class M>
concept NamedContainer = NamedOwner<M> && requires(const std::remove_reference_t<M>& container) {
  std::ranges::size(container);
  requires std::is_const_v<std::remove_pointer_t<decltype(std::ranges::data(container))>>;
};

/// Lent memory as it was given, and a way to ask its container, if it has one, where it is now.
class WatchedSpan {
 public:
  WatchedSpan() = default;
  explicit WatchedSpan(RawSpan given) noexcept : given_{given} {}

  /// Asks `locate` where the memory of `owner` is, and keeps that alive.
  WatchedSpan(const std::shared_ptr<void>& owner, RawSpan (*locate)(void*, std::size_t))
      : given_{locate(owner.get(), 0)}, owner_{owner.get()}, locate_{locate}, kept_{owner} {}

  /// `given` is the memory of `values`, whose type as a forwarding reference is `M`.
  template <class M>
  [[nodiscard]] static WatchedSpan of([[maybe_unused]] std::remove_reference_t<M>& values, RawSpan given) noexcept {
    WatchedSpan watched{given};
    if constexpr (NamedContainer<M>) {
      watched.owner_ = std::addressof(values);
      watched.locate_ = [](void* owner, std::size_t /*index*/) {
        return raw_span(*static_cast<std::remove_reference_t<M>*>(owner));
      };
    }
    return watched;
  }

  /// One for each element of `tensors`, which converts to `Span`.
  template <class Span, class Tensors>
  [[nodiscard]] static std::vector<WatchedSpan> of_each(Tensors&& tensors) {
    using Tensor = std::ranges::range_reference_t<Tensors>;
    std::vector<WatchedSpan> all(static_cast<std::size_t>(std::ranges::distance(tensors)));
    for (std::size_t index = 0; auto&& tensor : tensors) {
      const Span span = tensor;
      all[index] = of<Tensor>(tensor, raw_span(span));
      if constexpr (NamedOwner<Tensors> && NamedContainer<Tensor>) all[index].ask_list(tensors, index);
      ++index;
    }
    return all;
  }

  [[nodiscard]] RawSpan given() const noexcept { return given_; }
  [[nodiscard]] RawSpan now() const { return locate_ != nullptr ? locate_(owner_, index_) : given_; }

 private:
  /// Assigning to a list destroys its containers, so only the list itself can be asked.
  template <class List>
  void ask_list(List& list, std::size_t index) noexcept {
    owner_ = std::addressof(list);
    index_ = index;
    locate_ = [](void* owner, std::size_t place) {
      List& all = *static_cast<List*>(owner);
      const auto found = std::ranges::next(
          std::ranges::begin(all), static_cast<std::ranges::range_difference_t<List>>(place), std::ranges::end(all));
      return found == std::ranges::end(all) ? RawSpan{} : raw_span(*found);
    };
  }

  RawSpan given_;
  void* owner_ = nullptr;
  std::size_t index_ = 0;
  RawSpan (*locate_)(void*, std::size_t) = nullptr;
  std::shared_ptr<void> kept_;
};

/// A parameter that takes whatever converts to `Span`, or a braced pointer and count.
template <class Span>
struct Lent {
  template <std::convertible_to<Span> M>
  Lent(M&& values)  // NOLINT(google-explicit-constructor, bugprone-forwarding-reference-overload): it converts
      : watched{WatchedSpan::of<M>(values, raw_span(static_cast<Span>(values)))} {}

  template <class End>
    requires std::constructible_from<Span, typename Span::element_type*, End>
  Lent(typename Span::element_type* data, End count_or_end) : watched{raw_span(Span(data, count_or_end))} {}

  WatchedSpan watched;
};

[[nodiscard]] LOCKSTEP_DECL std::vector<RawSpan> as_given(std::span<const WatchedSpan> tensors);

/// For a helper that keeps addresses. `tensors` are numbered from `first`, and `what` reads like "a SparseRows".
/// @throws ConfigError if a container no longer has the memory that it was given with.
LOCKSTEP_DECL void require_unmoved(std::span<const WatchedSpan> tensors, std::size_t first, const char* what);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/watched_span.ipp>
#endif
