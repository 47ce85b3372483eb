// A count that users may give in whichever integer type they hold it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <string_view>

namespace lockstep {

/// A parameter or an option that takes an integer of any type, where braces would refuse to narrow an `int` variable
/// to `std::size_t`. It remembers a negative value, which the call that is given it then refuses with a `ConfigError`.
class Count {
 public:
  /// From any integer but `bool`.
  template <std::integral T>
    requires(!std::same_as<T, bool> && sizeof(T) <= sizeof(std::size_t))
  constexpr Count(T value) noexcept  // NOLINT(google-explicit-constructor): converting is its purpose
      : value_{static_cast<std::size_t>(value)},
        negative_{std::signed_integral<T> && static_cast<std::int64_t>(value) < 0} {}

  /// The value, unchecked: a negative one wraps around.
  constexpr operator std::size_t() const noexcept { return value_; }  // NOLINT(google-explicit-constructor)

  /// The value. @throws ConfigError that starts with `name`, unless it is from `least` to `most`.
  [[nodiscard]] std::size_t checked(std::string_view name, std::size_t least, std::size_t most) const {
    if (negative_ || value_ < least || value_ > most) refuse(name, least, most);
    return value_;
  }

 private:
  [[noreturn]] LOCKSTEP_DECL void refuse(std::string_view name, std::size_t least, std::size_t most) const;

  std::size_t value_;
  bool negative_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/data/impl/count.ipp>
#endif
