// The check that each LOCKSTEP_ variable is one that lockstep reads.
#pragma once

#include <lockstep/base/config.hpp>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The names of this process's variables that are not blank.
[[nodiscard]] LOCKSTEP_DECL std::vector<std::string> process_variable_names();

/// Returns a warning for each of `names` that starts with LOCKSTEP_ and is unlike any of lockstep's.
/// @throws ConfigError if one is a misspelling of a variable that is not among `names`.
LOCKSTEP_DECL std::vector<std::string> check_variable_names(const std::vector<std::string>& names);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/variable_names.ipp>
#endif
