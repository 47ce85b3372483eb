// Naming what one pull or push moves.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/data/count.hpp>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {
namespace detail {

/// A view of a worker's own floats, in host or GPU memory.
struct Floats {
  template <class M>
  [[nodiscard]] static Floats in(M&& values) {
    using T = std::remove_pointer_t<decltype(std::ranges::data(values))>;
    static_assert(std::is_same_v<std::remove_const_t<T>, float>, "lockstep: parameter servers hold floats");
    static_assert(std::ranges::borrowed_range<M> || kIsDeviceSpan<std::remove_cvref_t<M>>,
                  "lockstep: these values are a temporary; pass a named buffer or a span");
    Floats floats{.data = std::ranges::data(values), .count = std::ranges::size(values), .is_on_device = OnDevice<M>};
    if constexpr (!std::is_const_v<T>) floats.writable = std::ranges::data(values);
    return floats;
  }

  const float* data = nullptr;
  float* writable = nullptr;  ///< Null if they are const.
  std::size_t count = 0;
  bool is_on_device = false;
};

/// One entry of a pull or push.
struct NamedPart {
  std::optional<std::string> tensor{};               ///< Nothing for the flat model.
  std::optional<std::vector<std::uint64_t>> rows{};  ///< Nothing for all.
  Floats values{};
};

class PsClient;

}  // namespace detail

/// Some of the model's tensors, or rows of them, each with the worker's memory for it. `values` is a contiguous range
/// of floats or a `DeviceSpan`, which the list refers to. Each call returns the list. `pull` and `push` check it.
class TensorParts {
 public:
  /// All of that tensor.
  template <class M>
  TensorParts& whole(std::string_view tensor, M&& values) {
    add(tensor, nullptr, detail::Floats::in(std::forward<M>(values)));
    return *this;
  }

  /// The rows that `numbers`, integers in host memory, name. They are copied, and may repeat: the gradients of one row
  /// add up. `values` has the rows one after another. @throws ConfigError for a negative number.
  template <std::ranges::input_range Numbers, class M>
    requires std::integral<std::ranges::range_value_t<Numbers>>
  TensorParts& rows(std::string_view tensor, const Numbers& numbers, M&& values) {
    std::vector<std::uint64_t> checked;
    if constexpr (std::ranges::sized_range<const Numbers>) checked.reserve(std::ranges::size(numbers));
    for (const Count number : numbers) checked.push_back(number.checked("a row's number", 0, INT64_MAX));
    add(tensor, &checked, detail::Floats::in(std::forward<M>(values)));
    return *this;
  }

 private:
  friend class detail::PsClient;

  /// Moves from `rows`, which is null for the whole tensor.
  LOCKSTEP_DECL void add(std::string_view tensor, std::vector<std::uint64_t>* rows, const detail::Floats& values);

  std::vector<detail::NamedPart> parts_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/roles/impl/tensor_parts.ipp>
#endif
