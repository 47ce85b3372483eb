// Reading numbers, whatever the locale.
#pragma once

#include <charconv>
#include <concepts>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <optional>
#include <string_view>
#include <system_error>

namespace lockstep::detail {

/// All of `digits`, in decimal. Empty for anything else, and for a number that does not fit.
template <std::integral T>
[[nodiscard]] std::optional<T> parse_decimal(std::string_view digits) {
  T number = 0;
  const char* const last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, number);
  return error == std::errc{} && end == last ? std::optional{number} : std::nullopt;
}

/// Reads a whole number as people write it: "7", " -7 " or "7.0". Not "2.000", which may mean two thousand.
[[nodiscard]] inline std::optional<std::int64_t> parse_whole_number(std::string_view raw) {
  std::string_view digits = trimmed(raw);
  if (digits.ends_with(".0")) digits.remove_suffix(2);
  return parse_decimal<std::int64_t>(digits);
}

}  // namespace lockstep::detail
