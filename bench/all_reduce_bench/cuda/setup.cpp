#include "all_reduce_bench/cuda/setup.hpp"

#include <array>
#include <bit>
#include <lockstep/cuda/detail/inventory.hpp>
#include <lockstep/cuda/detail/nccl_text.hpp>
#include <set>
#include <span>

namespace bench {
namespace {

Sharing find_sharing(GpuReplica& replica, const cudaUUID_t& own) {
  using Uuid = std::array<char, sizeof own>;
  const auto mine = std::bit_cast<Uuid>(own);
  const auto all = replica.all_gather(std::span<const Uuid>{&mine, 1});
  if (std::ssize(std::set<Uuid>{all.begin(), all.end()}) == replica.size()) return Sharing::none;
  return replica.local_size() == replica.size() ? Sharing::in_one_process : Sharing::between_processes;
}

}  // namespace

GpuSetup find_setup(GpuReplica& replica, const lockstep::GpuOptions& options) {
  const cudaDeviceProp properties = lockstep::detail::properties_of(replica.device().ordinal());
  const bool uses_peer_kernel = !replica.device().uses_nccl();
  return {.gpu = properties.name,
          .cache_bytes = static_cast<std::size_t>(properties.l2CacheSize),
          .nccl = lockstep::detail::nccl_name(lockstep::detail::nccl_version()),
          .ranks = replica.size(),
          .sharing = find_sharing(replica, properties.uuid),
          .uses_peer_kernel = uses_peer_kernel,
          .checks_calls = options.check_calls || uses_peer_kernel};
}

}  // namespace bench
