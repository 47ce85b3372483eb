// Whether NCCL has fallen back to TCP sockets between hosts. It has no call that says so.
#pragma once

#include <strings.h>

#include <filesystem>
#include <lockstep/base/environment.hpp>
#include <string>
#include <string_view>
#include <system_error>

namespace lockstep::detail {

/// Whether one of the links in `descriptors`, such as /proc/self/fd, leads to an InfiniBand, RoCE, EFA or Slingshot
/// device. True if there is no telling.
[[nodiscard]] inline bool has_rdma_device_open(const std::filesystem::path& descriptors) {
  std::error_code error;
  for (std::filesystem::directory_iterator link{descriptors, error}, end; !error && link != end;
       link.increment(error)) {
    std::error_code was_closed;
    const std::string target = std::filesystem::read_symlink(link->path(), was_closed).string();
    if (target.starts_with("/dev/infiniband/") || target.starts_with("/dev/cxi")) return true;
  }
  return static_cast<bool>(error);
}

/// Once NCCL has connected several hosts: why it must be using sockets, or nothing if it need not be.
[[nodiscard]] inline std::string_view why_nccl_uses_sockets() {
  if (::strcasecmp(process_environment("NCCL_NET").value_or("").c_str(), "Socket") == 0)
    return "NCCL_NET asks for them";
  if (has_rdma_device_open("/proc/self/fd")) return "";
  return process_environment("NCCL_IB_DISABLE") == "1" ? "NCCL_IB_DISABLE is set" : "it has opened no RDMA device";
}

}  // namespace lockstep::detail
