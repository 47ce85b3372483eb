// Element types, by the names that safetensors files give them.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <lockstep/core/element.hpp>
#include <lockstep/core/float16.hpp>
#include <string_view>
#include <type_traits>
#include <utility>

namespace lockstep::detail {

template <class T>
concept Storable = Reducible<T> || (std::integral<T> && sizeof(T) <= 8) || std::same_as<T, std::byte>;

template <Storable Given>
[[nodiscard]] consteval std::string_view dtype_of() {
  using T = StandsFor<Given>;
  if (std::same_as<T, bool>) return "BOOL";
  if (std::same_as<T, fp16>) return "F16";
  if (std::same_as<T, bf16>) return "BF16";
  if (std::floating_point<T>) return sizeof(T) == 4 ? "F32" : "F64";
  constexpr std::array<std::string_view, 8> integers{"U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64"};
  constexpr bool is_signed = std::is_signed_v<T> && !std::same_as<T, char>;  // whose sign differs between machines
  return integers[static_cast<std::size_t>(std::countr_zero(sizeof(T))) + (is_signed ? 4 : 0)];
}

/// 0 for a type that is not known here.
[[nodiscard]] constexpr std::size_t bits_of(std::string_view dtype) noexcept {
  constexpr std::array<std::pair<std::string_view, std::size_t>, 20> known{
      {{"F32", 32},    {"BF16", 16},   {"F16", 16},    {"F64", 64}, {"BOOL", 8},    {"U8", 8},     {"I8", 8},
       {"U16", 16},    {"I16", 16},    {"U32", 32},    {"I32", 32}, {"U64", 64},    {"I64", 64},   {"C64", 64},
       {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F4", 4},   {"F6_E2M3", 6}, {"F6_E3M2", 6}}};
  for (const auto& [name, bits] : known) {
    if (name == dtype) return bits;
  }
  return 0;
}

/// Calls `visit(T{})` and returns true, if `dtype` names one of the four float types.
template <class Visitor>
constexpr bool with_float_type(std::string_view dtype, const Visitor& visit) {
  const auto among = [&]<class... Types>(Types... values) {
    return ((dtype == dtype_of<Types>() ? (visit(values), true) : false) || ...);
  };
  return among(float{}, double{}, fp16{}, bf16{});
}

}  // namespace lockstep::detail
