// Checking that all replicas were given the same settings.
#pragma once

#include <concepts>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/request.hpp>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lockstep {

/// A name and a value, for `require_same`. Values are compared as text, so `5` and `5U` are the same.
struct Setting {
  /// `setting` is a bool, an integer, a float or a double, an enumerator, a string, a path, or a `std::optional` of
  /// one.
  template <class T>
  Setting(std::string_view label, const T& setting) : name{label}, value{spelled(setting)} {}

  std::string name;   ///< What the error calls it.
  std::string value;  ///< As the error shows it.

 private:
  template <class T>
  [[nodiscard]] static std::string spelled(const T& value) {
    if constexpr (std::same_as<T, bool>) {
      return value ? "true" : "false";
    } else if constexpr (std::is_enum_v<T>) {
      return spelled(static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (std::integral<T>) {
      return std::to_string(+value);
    } else if constexpr (detail::OneOf<T, float, double>) {
      return shortest(value);
    } else {
      static_assert(std::constructible_from<std::string, const T&>,
                    "lockstep: a setting is a number, a bool, an enumerator, a string, a path, or an optional one");
      return detail::in_quotes(std::string{value}, std::string::npos);
    }
  }

  template <class T>
  [[nodiscard]] static std::string spelled(const std::optional<T>& value) {
    return value ? spelled(*value) : "not set";
  }

  [[nodiscard]] LOCKSTEP_DECL static std::string shortest(float value);
  [[nodiscard]] LOCKSTEP_DECL static std::string shortest(double value);
};

namespace detail {

/// By name. One that comes again gets a number, so that no value is lost.
[[nodiscard]] LOCKSTEP_DECL std::map<std::string, std::string> descriptions_of(std::span<const Setting> settings);

/// The message is "the replicas' `what` differ", a line for each difference, and `advice`.
LOCKSTEP_DECL void require_same(const ErasedReplica& replica, std::span<const Setting> settings, Purpose purpose,
                                std::string_view what, std::string_view advice);

}  // namespace detail

/// Returns if all replicas give the same names with the same values, in any order:
///
///     lockstep::require_same(replica, {{"epochs", epochs}, {"learning rate", rate}});
///
/// Workers are started one by one, so a flag is easily changed for only some of them. Collective: it costs one small
/// gather, however long the list is.
/// @throws ConfigError on all replicas, with the values that differ and the replicas that have them. The job can go on.
template <Replica R>
void require_same(R& replica, const std::vector<Setting>& settings) {
  detail::require_same(detail::ErasedReplica::of(replica), settings, detail::Purpose::require_same, "settings",
                       "Start all workers with the same program and flags.");
}

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/require_same.ipp>
#endif
