// The binary form of every message that passes between lockstep's processes.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/config.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

// Numbers and enumerators are as in memory. A string or a vector is a 64-bit count and its elements, an optional a bool
// and perhaps its value, and a variant one byte of index and that alternative. A *record* is any other type: it lists
// its fields, in their order on the wire, in a function `fields(T&)` that returns a `std::tie` of them.
static_assert(std::endian::native == std::endian::little, "lockstep sends numbers as they are in memory");

template <class T, template <class...> class Template>
inline constexpr bool kIsA = false;

template <template <class...> class Template, class... Arguments>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <class T>
concept RawValue = (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) || std::is_enum_v<T>;

template <class T>
concept Sequence = kIsA<T, std::vector> || std::is_same_v<T, std::string>;

template <class T>
void encode_to(std::string& out, const T& value) {
  if constexpr (RawValue<T> || std::is_same_v<T, bool>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (Sequence<T>) {
    encode_to(out, std::uint64_t{value.size()});
    if constexpr (RawValue<typename T::value_type>) {
      out.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(typename T::value_type));
    } else {
      for (const auto& element : value) encode_to(out, element);
    }
  } else if constexpr (kIsA<T, std::optional>) {
    encode_to(out, value.has_value());
    if (value) encode_to(out, *value);
  } else if constexpr (kIsA<T, std::variant>) {
    encode_to(out, static_cast<std::uint8_t>(value.index()));
    std::visit([&out](const auto& alternative) { encode_to(out, alternative); }, value);
  } else {
    // One list serves both directions, and nothing here writes through it.
    std::apply([&out](const auto&... field) { (encode_to(out, field), ...); }, fields(const_cast<T&>(value)));
  }
}

/// Takes a `T` off the front of `in`, into a `value` that is new. False if there is none. An enumerator may be out of
/// range afterwards.
template <class T>
[[nodiscard]] bool decode_from(std::string_view& in, T& value);

template <Sequence T>
[[nodiscard]] bool decode_sequence(std::string_view& in, T& value) {
  using Element = typename T::value_type;
  std::uint64_t count = 0;
  // No element is shorter than a byte, so a false count reserves nothing.
  if (!decode_from(in, count) || count > in.size() / (RawValue<Element> ? sizeof(Element) : 1)) return false;
  if constexpr (RawValue<Element>) {
    value.resize(count);
    if (count != 0) std::memcpy(value.data(), in.data(), count * sizeof(Element));
    in.remove_prefix(count * sizeof(Element));
  } else {
    while (value.size() < count) {
      if (!decode_from(in, value.emplace_back())) return false;
    }
  }
  return true;
}

template <class T>
bool decode_from(std::string_view& in, T& value) {
  if constexpr (RawValue<T>) {
    if (in.size() < sizeof value) return false;
    std::memcpy(&value, in.data(), sizeof value);
    in.remove_prefix(sizeof value);
    return true;
  } else if constexpr (std::is_same_v<T, bool>) {
    std::uint8_t byte = 0;
    const bool is_valid = decode_from(in, byte) && byte <= 1;
    value = byte == 1;
    return is_valid;
  } else if constexpr (Sequence<T>) {
    return decode_sequence(in, value);
  } else if constexpr (kIsA<T, std::optional>) {
    bool has_value = false;
    return decode_from(in, has_value) && (!has_value || decode_from(in, value.emplace()));
  } else if constexpr (kIsA<T, std::variant>) {
    std::uint8_t index = 0;
    return decode_from(in, index) && [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return ((index == Index && decode_from(in, value.template emplace<Index>())) || ...);
    }(std::make_index_sequence<std::variant_size_v<T>>{});
  } else {
    return std::apply([&in](auto&... field) { return (decode_from(in, field) && ...); }, fields(value));
  }
}

template <class T>
[[nodiscard]] std::string encode(const T& value) {
  std::string out;
  encode_to(out, value);
  return out;
}

/// Empty unless `bytes` are exactly one `T`.
template <class T>
[[nodiscard]] std::optional<T> decode(std::string_view bytes) {
  std::optional<T> value{std::in_place};
  if (!decode_from(bytes, *value) || !bytes.empty()) value.reset();
  return value;
}

}  // namespace lockstep::detail
