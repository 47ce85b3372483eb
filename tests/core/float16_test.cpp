// The 16-bit floats against their definitions, over all their values.
#include <doctest/doctest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <lockstep/core/float16.hpp>
#include <type_traits>

namespace lockstep {
namespace {

static_assert(sizeof(fp16) == 2 && std::is_trivial_v<fp16> && sizeof(bf16) == 2 && std::is_trivial_v<bf16>);
static_assert(!std::is_convertible_v<float, fp16> && !std::is_convertible_v<bf16, float>);
static_assert(static_cast<float>(fp16{1.5F}) == 1.5F && static_cast<float>(bf16{}) == 0);

template <class T>
constexpr std::uint32_t kInfinity = std::is_same_v<T, fp16> ? 0x7c00 : 0x7f80;

template <class T>
std::uint32_t widened(std::uint32_t half) {
  return std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<T>(static_cast<std::uint16_t>(half))));
}

template <class T>
std::uint32_t narrowed(std::uint32_t bits) {
  return std::bit_cast<std::uint16_t>(T{std::bit_cast<float>(bits)});
}

/// The fp32 bits of the number halfway between `half` and the next.
template <class T>
std::uint32_t midpoint(std::uint32_t half) {
  if (std::is_same_v<T, bf16>) return (half << 16U) | 0x8000U;
  const auto exponent = static_cast<int>(half >> 10U);
  const auto twice = static_cast<float>((2 * ((half & 0x3ffU) + (exponent == 0 ? 0 : 0x400U))) + 1);
  return std::bit_cast<std::uint32_t>(std::ldexp(twice, (exponent == 0 ? 1 : exponent) - 26));
}

}  // namespace

TEST_CASE("every finite fp16 has the value that IEEE 754 gives it") {
  for (std::uint32_t half = 0; half < 0x7c00; ++half) {
    const auto exponent = static_cast<int>(half >> 10U);
    const auto fraction = static_cast<float>(half & 0x3ffU);
    const float value = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    REQUIRE(widened<fp16>(half) == std::bit_cast<std::uint32_t>(value));
  }
}

TEST_CASE_TEMPLATE("conversion from float is to nearest, with ties to even", T, fp16, bf16) {
  for (const std::uint32_t sign : {0U, 0x8000U}) {
    for (std::uint32_t magnitude = 0; magnitude < kInfinity<T>; ++magnitude) {
      const std::uint32_t half = sign | magnitude;
      const std::uint32_t tie = (sign << 16U) | midpoint<T>(magnitude);
      REQUIRE(narrowed<T>(widened<T>(half)) == half);
      REQUIRE(narrowed<T>(tie - 1) == half);
      REQUIRE(narrowed<T>(tie) == half + (half % 2));
      REQUIRE(narrowed<T>(tie + 1) == half + 1);
    }
  }
}

TEST_CASE_TEMPLATE("infinity and NaN stay what they are", T, fp16, bf16) {
  CHECK(widened<T>(kInfinity<T>) == 0x7f80'0000U);
  CHECK(narrowed<T>(0xff80'0000U) == (0x8000U | kInfinity<T>));
  CHECK(narrowed<T>(0x7f7f'ffffU) == kInfinity<T>);
  CHECK(widened<T>(kInfinity<T> + 1) > 0x7f80'0000U);
  for (const std::uint32_t nan : {0x7f80'0001U, 0x7fc0'0000U, 0xffff'ffffU}) {
    CHECK((narrowed<T>(nan) & 0x7fffU) > kInfinity<T>);
  }
}

}  // namespace lockstep
