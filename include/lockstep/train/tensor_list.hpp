// Naming what a trainer must keep.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/state/dtype.hpp>
#include <lockstep/train/detail/watched_span.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/state/own_bytes.hpp>
#include <memory>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace lockstep {

namespace detail {

class ErasedLocalSteps;
struct Listing;

/// The memory of a tensor, with its element type erased.
struct ErasedTensor {
  std::string_view dtype;
  WatchedSpan memory;
  bool is_on_device;
};

/// The memory of an object that is kept as own bytes.
struct OwnObject {
  WatchedSpan memory;
  std::size_t element_bytes;
  std::string_view dtype;  ///< Empty unless its elements are numbers.
};

}  // namespace detail

/// The names of a trainer's tensors and where they are, for a `State`. It owns no memory: what it is given must live
/// for as long as the `State` is used. A container is followed when it is swapped or assigned to; once its size has
/// changed, as after a move, the next use of the `State` throws `ConfigError`. A span stands for the memory that it
/// views now.
///
/// `values` is a contiguous range, a `DeviceSpan`, or what `allocate` returns. It holds floats, integers, `bool` or
/// bytes. A name is 1 to 1024 bytes of UTF-8, other than "__metadata__" and what starts with "lockstep.own/" or
/// "lockstep.residuals/". The order of the calls does not matter. Each returns the list.
/// @throws ConfigError if a name is taken or not valid, or `values` does not have the elements that it is said to.
class TensorList {
 public:
  /// @name It starts empty, and can be copied and moved.
  /// @{
  LOCKSTEP_DECL TensorList() noexcept;
  LOCKSTEP_DECL TensorList(const TensorList& other);
  LOCKSTEP_DECL TensorList(TensorList&& other) noexcept;
  LOCKSTEP_DECL TensorList& operator=(const TensorList& other);
  LOCKSTEP_DECL TensorList& operator=(TensorList&& other) noexcept;
  LOCKSTEP_DECL ~TensorList();
  /// @}

  /// A row-major tensor that is the same on all replicas. `shape` is a braced list or a range of integers.
  template <class M>
  TensorList& replicated(std::string_view name, M&& values, Axes shape) {
    return add_whole(name, erased<M>(values), std::move(shape));
  }

  /// The same, with one axis; or for a single number in host memory, with none.
  template <class M>
  TensorList& replicated(std::string_view name, M&& values) {
    if constexpr (std::is_lvalue_reference_v<M> && detail::Storable<std::remove_reference_t<M>>) {
      return replicated(name, std::span{&values, 1}, {});
    } else {
      return replicated(name, std::forward<M>(values), {std::ranges::size(values)});
    }
  }

  /// This replica's part of a global tensor. The replicas' slices must cover it, be all boxes or all runs, and overlap
  /// only by being equal.
  template <class M>
  TensorList& sliced(std::string_view name, M&& values, Slice slice) {
    return add(name, erased<M>(values), std::move(slice), true);
  }

  /// Bytes that differ between replicas, and may differ in length.
  LOCKSTEP_DECL TensorList& own(std::string_view name, OwnBytes access);

  /// The same for a trivially copyable object in host memory, such as a `std::mt19937`, or a contiguous range of them.
  template <class T>
    requires(!std::is_same_v<std::remove_const_t<T>, OwnBytes>)
  TensorList& own(std::string_view name, T& object, ResizeHook on_resize = {}) {
    return add_own(name, erased_object(object), std::move(on_resize));
  }

 private:
  friend class State;
  friend class detail::ErasedLocalSteps;
  friend class detail::ErasedModel;

  /// `replicated`, for an adapter whose tensors have their element type only at run time.
  friend void add_replicated(TensorList& list, std::string_view name, const detail::ErasedTensor& tensor, Axes shape) {
    list.add_whole(name, tensor, std::move(shape));
  }
  TensorList& add_whole(std::string_view name, const detail::ErasedTensor& tensor, Axes shape) {
    return add(name, tensor, Slice{detail::SliceLayout::whole(std::move(shape.values))}, false);
  }

  template <class T>
  [[nodiscard]] static detail::OwnObject erased_object(T& object) {
    static_assert(!detail::OnDevice<T>, "lockstep: for own bytes in GPU memory, pass OwnBytes that copy them");
    if constexpr (std::ranges::range<T>) {
      static_assert(detail::check_in_place<T&>() && detail::check_sendable<std::ranges::range_value_t<T>>());
      using Element = std::ranges::range_value_t<T>;
      detail::OwnObject erased{detail::WatchedSpan::of<T&>(object, detail::raw_span(object)), sizeof(Element), {}};
      if constexpr (detail::Storable<Element>) erased.dtype = detail::dtype_of<Element>();
      return erased;
    } else {
      static_assert(detail::Sendable<T> && !std::is_const_v<T>,
                    "lockstep: this object cannot be restored from its bytes; pass OwnBytes that save and restore it");
      std::span<T> one{&object, 1};
      return erased_object(one);
    }
  }

  template <class M>
  [[nodiscard]] static detail::ErasedTensor erased(std::remove_reference_t<M>& values) {
    using T = std::remove_pointer_t<decltype(std::ranges::data(values))>;
    static_assert(detail::Storable<T> && !std::is_const_v<T>,
                  "lockstep: a tensor of a State holds floats, integers, bool or bytes, and is not const");
    static_assert(
        std::ranges::borrowed_range<M> || detail::kIsDeviceSpan<std::remove_cvref_t<M>>,
        "lockstep: a State refers to its tensors, but this one is a temporary; pass a named buffer or a span");
    return {.dtype = detail::dtype_of<T>(),
            .memory = detail::WatchedSpan::of<M>(values, detail::raw_span(values)),
            .is_on_device = detail::OnDevice<M>};
  }

  LOCKSTEP_DECL TensorList& add(std::string_view name, const detail::ErasedTensor& tensor, Slice slice, bool is_sliced);
  LOCKSTEP_DECL TensorList& add_own(std::string_view name, const detail::OwnObject& object, ResizeHook on_resize);
  [[nodiscard]] LOCKSTEP_DECL detail::Listing& listing();

  std::unique_ptr<detail::Listing> listing_;  // null until it is first needed
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/tensor_list.ipp>
#endif
