// The bodies of cpu/cpu.hpp.
#pragma once

#include <lockstep/base/cores.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/cpu/cpu.hpp>

namespace lockstep {

void detail::require_flat_length(std::string_view call, std::size_t tensors, std::size_t flat) {
  if (tensors == flat) return;
  throw ConfigError{text(call, " was given tensors of ", tensors, " elements in all, and a flat buffer of ", flat)};
}

void detail::require_term_count(std::size_t terms) {
  if (terms >= 1 && terms <= kMaxTerms) return;
  throw ConfigError{text("add was given ", terms, " terms, but takes from 1 to ", kMaxTerms)};
}

int Cpu::available() { return std::min(detail::usable_cores(), detail::kMaxLocalReplicas); }

}  // namespace lockstep
