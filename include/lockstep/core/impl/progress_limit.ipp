// The bodies of core/progress_limit.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/progress_limit.hpp>

namespace lockstep {

ProgressLimit::ProgressLimit(const Context* context, std::chrono::duration<double> limit) {
  const auto valid = detail::valid_timeout(limit.count());
  if (!valid) {
    throw ConfigError{detail::text("a ProgressLimit must be a time in seconds from 0.001 to ",
                                   detail::kMaxTimeoutSeconds, " (a year)")};
  }
  if (context == nullptr || context->health->in_child()) return;
  health_ = context->health;
  limit_ = *valid;
  health_->timeout_overrides().open(limit_);
}

ProgressLimit::~ProgressLimit() {
  if (health_ != nullptr && !health_->in_child()) health_->timeout_overrides().close(limit_);
}

}  // namespace lockstep
