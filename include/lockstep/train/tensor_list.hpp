// Naming what a trainer must keep.
#pragma once

#include <cstddef>
#include <functional>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/utf8.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/state/dtype.hpp>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {

/// Called on every replica in place of restoring its own bytes, when the number of replicas has changed. It is given
/// what each of the earlier replicas saved, in rank order, and must make no collective call.
using ResizeHook = std::function<void(const std::vector<std::string>& saved)>;

/// How to keep one replica's own bytes. The functions must make no collective call.
struct OwnBytes {
  std::function<std::string()> save{};                      ///< Up to 256 MiB from all replicas together.
  std::function<void(const std::string& saved)> restore{};  ///< Is given what the replica of the same rank saved.
  ResizeHook on_resize{};  ///< Without it, restoring on another number of replicas is refused.
};

namespace detail {

inline constexpr std::string_view kOwnBytesPrefix = "lockstep.own/";
inline constexpr std::string_view kMetadataName = "__metadata__";

struct ListedTensor {
  std::string_view dtype;
  Portion portion;
  std::byte* data = nullptr;
  bool is_on_device = false;
  bool is_sliced = false;
  bool is_spare = false;  ///< A replica of lower rank has the same slice, and saves it.

  [[nodiscard]] std::size_t element_bytes() const noexcept { return bits_of(dtype) / 8; }
  [[nodiscard]] std::size_t held_bytes() const noexcept { return portion.held * element_bytes(); }
};

struct ListedBytes {
  OwnBytes access;
  std::optional<std::size_t> fixed_size{};
};

/// By name, which is the order that all replicas go through them in.
struct Listing {
  std::map<std::string, ListedTensor> tensors;
  std::map<std::string, ListedBytes> own;
};

}  // namespace detail

/// The names of a trainer's tensors and where they are, for a `State`. It owns no memory: what it is given must stay
/// in place for as long as the `State` is used.
///
/// `values` is a contiguous range, a `DeviceSpan`, or what `allocate` returns. It holds floats, integers, `bool` or
/// bytes. A name is 1 to 1024 bytes of UTF-8, other than "__metadata__" and what starts with "lockstep.own/". The order
/// of the calls does not matter. Each returns the list.
/// @throws ConfigError if a name is taken or not valid, or `values` does not have the elements that it is said to.
class TensorList {
 public:
  /// A row-major tensor that is the same on all replicas. `shape` is a braced list or a range of integers.
  template <class M>
  TensorList& replicated(std::string_view name, M&& values, detail::Axes shape) {
    return add<M>(name, values, detail::Portion::whole(std::move(shape.values)), false);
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
    return add<M>(name, values, std::move(slice.portion_), true);
  }

  /// Bytes that differ between replicas, and may differ in length.
  TensorList& own(std::string_view name, OwnBytes access) {
    if (!access.save || !access.restore) {
      throw ConfigError{detail::text("the own bytes ", detail::in_quotes(name), " need both save and restore")};
    }
    listing_.own[vacant(name)] = {.access = std::move(access)};
    return *this;
  }

  /// The same for a trivially copyable object in host memory, such as a `std::mt19937`, or a contiguous range of them.
  template <class T>
    requires(!std::is_same_v<std::remove_const_t<T>, OwnBytes>)
  TensorList& own(std::string_view name, T& object, ResizeHook on_resize = {}) {
    const std::span<std::byte> bytes = bytes_of(object);
    listing_.own[vacant(name)] = {
        .access = {.save = [bytes] { return std::string(as_chars(bytes), bytes.size()); },
                   .restore = [bytes](const std::string& saved) { saved.copy(as_chars(bytes), bytes.size()); },
                   .on_resize = std::move(on_resize)},
        .fixed_size = bytes.size()};
    return *this;
  }

 private:
  friend class State;

  [[nodiscard]] static char* as_chars(std::span<std::byte> bytes) { return reinterpret_cast<char*>(bytes.data()); }

  template <class T>
  [[nodiscard]] static std::span<std::byte> bytes_of(T& object) {
    static_assert(!detail::OnDevice<T>, "lockstep: for own bytes in GPU memory, pass OwnBytes that copy them");
    if constexpr (std::ranges::range<T>) {
      static_assert(detail::check_in_place<T&>() && detail::check_sendable<std::ranges::range_value_t<T>>());
      return std::as_writable_bytes(detail::span_of(object));
    } else {
      static_assert(detail::Sendable<T> && !std::is_const_v<T>,
                    "lockstep: this object cannot be restored from its bytes; pass OwnBytes that save and restore it");
      return std::as_writable_bytes(std::span{&object, 1});
    }
  }

  template <class M>
  TensorList& add(std::string_view name, std::remove_reference_t<M>& values, detail::Portion portion, bool is_sliced) {
    using T = std::remove_pointer_t<decltype(std::ranges::data(values))>;
    static_assert(detail::Storable<T> && !std::is_const_v<T>,
                  "lockstep: a tensor of a State holds floats, integers, bool or bytes, and is not const");
    static_assert(
        std::ranges::borrowed_range<M> || detail::kIsDeviceSpan<std::remove_cvref_t<M>>,
        "lockstep: a State refers to its tensors, but this one is a temporary; pass a named buffer or a span");
    if (const std::size_t size = std::ranges::size(values); size != portion.held) {
      throw ConfigError{detail::text("the tensor ", detail::in_quotes(name), " was given ",
                                     detail::counted(size, "element"), ", but ", is_sliced ? "its slice of " : "",
                                     "the shape ", detail::shape_text(portion.shape), " has ", portion.held)};
    }
    listing_.tensors[vacant(name)] = {.dtype = detail::dtype_of<T>(),
                                      .portion = std::move(portion),
                                      .data = reinterpret_cast<std::byte*>(std::ranges::data(values)),
                                      .is_on_device = detail::OnDevice<M>,
                                      .is_sliced = is_sliced};
    return *this;
  }

  [[nodiscard]] std::string vacant(std::string_view given) const {
    std::string name{given};
    const auto refuse = [&](std::string_view reason) {
      throw ConfigError{detail::text("the tensor name ", detail::in_quotes(name), " ", reason)};
    };
    if (name.empty() || name.size() > 1024) refuse("must have 1 to 1024 bytes");
    if (detail::as_utf8(name) != name) refuse("is not UTF-8");
    if (name == detail::kMetadataName || name.starts_with(detail::kOwnBytesPrefix)) refuse("is reserved");
    if (listing_.tensors.contains(name) || listing_.own.contains(name)) refuse("is listed twice");
    return name;
  }

  detail::Listing listing_;
};

}  // namespace lockstep
