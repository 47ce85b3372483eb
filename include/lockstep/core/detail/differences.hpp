// The list in a message about named things that are not the same in two places.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/base/text.hpp>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// What each name stands for, in words.
using Descriptions = std::map<std::string, std::string>;

[[nodiscard]] inline std::string name_in_quotes(std::string_view name) { return in_quotes(name, 1024); }

/// A line for each difference, up to a limit.
class Differences {
 public:
  LOCKSTEP_DECL void add(std::string_view name, std::string_view difference);

  /// Adds what is not the same in both. A place reads like "on replica 2".
  LOCKSTEP_DECL void compare(const Descriptions& one, std::string_view place, const Descriptions& other,
                             std::string_view other_place);

  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }

  /// Starts with a line break.
  [[nodiscard]] LOCKSTEP_DECL std::string lines() const;

 private:
  static constexpr std::size_t kMaxLines = 20;

  std::string lines_;
  std::size_t count_ = 0;
};

/// "replica 2", "replicas 0, 2, 5".
[[nodiscard]] LOCKSTEP_DECL std::string name_replicas(std::span<const int> ranks);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/differences.ipp>
#endif
