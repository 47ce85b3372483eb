// The element types and operations of a reduction.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/float16.hpp>
#include <string_view>
#include <type_traits>

namespace lockstep {

/// How a reduction combines the replicas' values, element by element.
enum class Op : std::uint8_t { sum, mean, product, min, max };

/// The sum. Integers wrap around; 16-bit floats are added in fp32 and rounded once.
inline constexpr Op sum = Op::sum;
/// The sum divided by the number of replicas. For 16-bit floats and integers nothing overflows or underflows on the
/// way; an integer mean is rounded toward zero.
inline constexpr Op mean = Op::mean;
/// The product. Integers wrap around; 16-bit floats are multiplied in fp32 and rounded once.
inline constexpr Op product = Op::product;
/// The least value. A NaN on any replica gives NaN, and -0 is less than +0.
inline constexpr Op min = Op::min;
/// The greatest value. A NaN on any replica gives NaN, and +0 is greater than -0.
inline constexpr Op max = Op::max;

/// An element type as a run-time value, for code below the typed calls.
enum class ElementType : std::uint8_t {
  float32,
  float64,
  float16,
  bfloat16,
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64
};

namespace detail {

template <class T, class... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);

template <class T>
concept FloatElement = OneOf<T, float, double, fp16, bf16>;

[[nodiscard]] constexpr bool is_float(ElementType type) noexcept {
  using enum ElementType;
  return type == float32 || type == float64 || type == float16 || type == bfloat16;
}

// Plain `char` is left out: its sign differs between x86-64 and AArch64.
template <class T>
concept IntegerElement =
    OneOf<T, signed char, unsigned char, int, unsigned, long, unsigned long, long long, unsigned long long>;

}  // namespace detail

/// A type that can be reduced: float, double, fp16, bf16, and signed or unsigned integers of 8, 32 and 64 bits.
template <class T>
concept Element = detail::FloatElement<T> || detail::IntegerElement<T>;

/// Says which `Element` a type of yours has the bits of, so that it can be reduced as one:
/// `template <> struct lockstep::ElementOf<MyHalf> { using type = lockstep::fp16; };`.
/// The two must have the same size, and yours at least the alignment. `<lockstep/cuda.hpp>` does this for `__half`
/// and `__nv_bfloat16`.
template <class T>
struct ElementOf {
  using type = T;  ///< Unless specialised, a type stands for itself.
};

/// The size of one element in bytes.
[[nodiscard]] constexpr std::size_t size_of(ElementType type) noexcept {
  constexpr std::array<std::uint8_t, 10> sizes{4, 8, 2, 2, 1, 1, 4, 4, 8, 8};
  return sizes[static_cast<std::size_t>(type)];
}

namespace detail {

template <class T>
using StandsFor = typename ElementOf<std::remove_cv_t<T>>::type;

template <class T>
concept Reducible = Element<StandsFor<T>> && sizeof(StandsFor<T>) == sizeof(T) && alignof(StandsFor<T>) <= alignof(T);

template <Element T>
[[nodiscard]] consteval ElementType element_type_of() {
  using enum ElementType;
  if (std::same_as<T, fp16>) return float16;
  if (std::same_as<T, bf16>) return bfloat16;
  if (std::floating_point<T>) return sizeof(T) == 4 ? float32 : float64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? int8 : uint8;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? int32 : uint32;
  return std::is_signed_v<T> ? int64 : uint64;
}

/// Calls `visit(std::type_identity<T>{})` with the type that `type` stands for.
constexpr void with_element_type(ElementType type, auto visit) {
  const auto among = [&]<class... Types>(std::type_identity<Types>... types) {
    ((type == element_type_of<Types>() ? visit(types) : void()), ...);
  };
  using std::type_identity;
  among(type_identity<float>{}, type_identity<double>{}, type_identity<fp16>{}, type_identity<bf16>{},
        type_identity<std::int8_t>{}, type_identity<std::uint8_t>{}, type_identity<std::int32_t>{},
        type_identity<std::uint32_t>{}, type_identity<std::int64_t>{}, type_identity<std::uint64_t>{});
}

/// The name of `value`, which may have come off the wire and be out of range.
template <class Enum, std::size_t Count>
[[nodiscard]] constexpr std::string_view name_among(Enum value, const std::array<std::string_view, Count>& names) {
  const auto index = static_cast<std::size_t>(value);
  return index < Count ? names[index] : "unknown";
}

[[nodiscard]] constexpr std::string_view name_of(ElementType type) {
  return name_among<ElementType, 10>(
      type, {"float", "double", "fp16", "bf16", "int8", "uint8", "int32", "uint32", "int64", "uint64"});
}

[[nodiscard]] constexpr std::string_view name_of(Op op) {
  return name_among<Op, 5>(op, {"sum", "mean", "product", "min", "max"});
}

}  // namespace detail
}  // namespace lockstep
