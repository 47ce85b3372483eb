// Which description of the cluster counts, where several launchers have left theirs.
#pragma once

#include <lockstep/base/environment.hpp>
#include <lockstep/cluster/detail/files.hpp>
#include <lockstep/cluster/detail/roster.hpp>

namespace lockstep::detail {

/// The roster of the innermost launcher. One that starts processes on a host runs inside one that hands out hosts,
/// so it comes first. Those further out are read only if it gives a cluster of one, which none of them may contradict.
[[nodiscard]] LOCKSTEP_DECL Roster roster_from_sources(const Environment& environment, const Files& files);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/cluster/impl/sources.ipp>
#endif
