// A count that users may give in whichever integer type they hold it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// Stands for a `std::size_t` in options, where braces would refuse an `int` variable as narrowing.
class Count {
 public:
  template <std::integral T>
    requires(!std::same_as<T, bool> && sizeof(T) <= sizeof(std::size_t))
  constexpr Count(T value) noexcept  // NOLINT(google-explicit-constructor): converting is its purpose
      : value_{static_cast<std::size_t>(value)},
        negative_{std::signed_integral<T> && static_cast<std::int64_t>(value) < 0} {}

  constexpr operator std::size_t() const noexcept { return value_; }  // NOLINT(google-explicit-constructor)

  /// The value. @throws ConfigError that starts with `name`, unless it is from `least` to `most`.
  [[nodiscard]] std::size_t checked(std::string_view name, std::size_t least, std::size_t most) const {
    if (!negative_ && value_ >= least && value_ <= most) return value_;
    throw ConfigError{text(name, " is ", spelled(), ", but must be from ", least, " to ", most)};
  }

 private:
  [[nodiscard]] std::string spelled() const {
    const std::int64_t as_signed =
        value_ <= UINT32_MAX ? static_cast<std::int32_t>(value_) : static_cast<std::int64_t>(value_);
    if (negative_) return text(as_signed);
    if (as_signed < 0) return text(value_, " (", as_signed, " cast to an unsigned type?)");
    return text(value_);
  }

  std::size_t value_;
  bool negative_;
};

}  // namespace lockstep::detail
