// The body of core/detail/callback_scope.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/callback_scope.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail {

void CallbackScope::refuse(const char* name) {
  throw ConfigError{text(name, " made a collective call, which the other replicas' need not match. Make it before or ",
                         "after the call that runs this function")};
}

}  // namespace lockstep::detail
