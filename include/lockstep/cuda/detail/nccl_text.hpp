// NCCL's version and errors, in words.
#pragma once

#include <nccl.h>

#include <chrono>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/worker_context.hpp>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// Older versions keep a non-blocking job in the storage of the thread that began it, and crash if that thread ends
/// first, as it does when a peer dies in set-up.
inline constexpr int kOldestNccl = 22'700;
static_assert(NCCL_VERSION_CODE >= kOldestNccl, "lockstep: this nccl.h is too old; lockstep needs NCCL 2.27 or later");

[[nodiscard]] inline bool is_network_error(ncclResult_t result) noexcept {
  return result == ncclRemoteError || result == ncclSystemError;
}

/// How long an error of NCCL's waits for a better cause. NCCL cannot name a dead peer, and may well see its death
/// first: a process that holds a GPU can take seconds to close all its sockets.
[[nodiscard]] inline Duration grace_for(ncclResult_t result, const WorkerContext& worker) {
  if (worker.topology->workers().size() == 1) return Duration::zero();
  return std::chrono::seconds{1} + (is_network_error(result) ? worker.settings->liveness_timeout : Duration::zero());
}

inline constexpr std::string_view kNcclNetworkHint =
    "NCCL opens ports of its own and picks its own interface: allow all TCP between the hosts, set NCCL_SOCKET_IFNAME, "
    "and run with NCCL_DEBUG=INFO to see what it tries.";

/// The version of the library that is loaded, such as 22809.
[[nodiscard]] inline int nccl_version() {
  int version = 0;
  return ncclGetVersion(&version) == ncclSuccess ? version : 0;
}

/// "NCCL 2.28.9".
[[nodiscard]] inline std::string nccl_name(int version) {
  return text("NCCL ", version / 10'000, ".", version / 100 % 100, ".", version % 100);
}

/// `where` names the replica and what it was doing.
[[nodiscard]] inline Failure nccl_failure(ncclResult_t result, const std::string& where) {
  const char* const last_warning = ncclGetLastError(nullptr);
  const std::string_view words = trimmed(last_warning == nullptr ? "" : last_warning);
  return {result == ncclRemoteError ? Failure::Kind::peer_lost : Failure::Kind::system,
          text(where, ", and NCCL failed: ", ncclGetErrorString(result),
               words.empty() ? "" : text(", ", in_quotes(words, 500)), ". ",
               is_network_error(result) ? kNcclNetworkHint : "Run with NCCL_DEBUG=INFO to see why.")};
}

}  // namespace lockstep::detail
