// How a worker protects its links.
#pragma once

#include <cstdint>
#include <lockstep/base/cores.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/net/link/key.hpp>
#include <lockstep/net/link/tls_context.hpp>
#include <lockstep/net/plan.hpp>
#include <optional>
#include <string>

namespace lockstep::detail {

/// What all of a worker's connections need to open. Only the worker's own settings go into it.
struct Security {
  /// @throws what `Key` and `TlsContext` throw.
  explicit Security(const ControlPlan& plan)
      : level{plan.settings.security}, job{plan.job_digest()}, rank{static_cast<std::uint32_t>(plan.self)} {
    if (level == SecurityLevel::none) return;
    fingerprint = key.emplace(plan.settings).fingerprint();
    tls.emplace(*key);
  }

  SecurityLevel level;
  std::uint64_t job;
  std::uint32_t rank;
  std::string host = host_identity();
  std::optional<Key> key;  ///< Empty for `SecurityLevel::none`, like the next.
  std::optional<TlsContext> tls;
  std::uint32_t fingerprint = 0;
};

}  // namespace lockstep::detail
