#include "all_reduce_bench/cuda/aims.hpp"

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>

#include "common/report.hpp"

namespace bench {
namespace {

using lockstep::detail::text;

constexpr std::size_t kLeastBytes = std::size_t{32} << 20U;
constexpr std::string_view kTooSmall = "all sizes are under 32 MiB";

constexpr std::string_view kAllReduceAim = "all_reduce within 3% of plain NCCL from 32 MiB up";
constexpr double kLeastRatio = 0.97;

constexpr std::string_view kHostAim = "an agreed group's host time within 10% of plain non-blocking NCCL's";
constexpr double kMostHostShare = 1.1;

constexpr std::string_view kKernelAim = "kernels at 85% of copy bandwidth or more";
constexpr double kLeastShare = 0.85;

Judgement not_judged(std::string_view aim, std::string_view why) {
  return {aim, Verdict::not_judged, std::string{why}};
}

}  // namespace

Judgement judge_all_reduce(const GpuResults& results) {
  const GpuSetup& setup = results.setup;
  if (setup.ranks == 1) return not_judged(kAllReduceAim, "one replica has nothing to exchange");
  if (setup.sharing == Sharing::in_one_process) return not_judged(kAllReduceAim, "replicas share a GPU");
  if (setup.sharing == Sharing::between_processes) {
    return not_judged(kAllReduceAim, "processes share a GPU by NCCL_HOSTID, and take turns on it");
  }
  const GpuRow* worst = nullptr;
  for (const GpuRow& row : results.rows) {
    if (row.own.call.bytes >= kLeastBytes && (worst == nullptr || row.ratio() < worst->ratio())) worst = &row;
  }
  if (worst == nullptr) return not_judged(kAllReduceAim, kTooSmall);

  const double ratio = worst->ratio().value();
  const Reduction& reduction = worst->own.call.reduction;
  return {kAllReduceAim, ratio >= kLeastRatio ? Verdict::met : Verdict::missed,
          text("the worst ratio is ", with_decimals(ratio, 3), ", for ", reduction.datatype.name, " ",
               reduction.operation.name, " at ", worst->own.call.bytes, " B")};
}

Judgement judge_host_cost(const GpuResults& results) {
  const GpuRow& row = results.smallest_row();
  if (results.setup.ranks == 1) return not_judged(kHostAim, "one replica has nothing to exchange");
  if (!row.non_blocking || results.setup.uses_peer_kernel) return not_judged(kHostAim, "lockstep does not use NCCL");
  if (row.own.call.bytes == 0) return not_judged(kHostAim, "all calls are empty");
  const double share = row.group.enqueue_us / row.non_blocking->enqueue_us;
  return {kHostAim, share <= kMostHostShare ? Verdict::met : Verdict::missed,
          text("it takes ", with_decimals(share, 3), " times as long at ", row.own.call.bytes, " B")};
}

Judgement judge_kernels(const GpuResults& results) {
  const KernelResults& table = results.kernels;
  if (table.bytes < kLeastBytes) return not_judged(kKernelAim, kTooSmall);
  if (table.bytes <= results.setup.cache_bytes) {
    return not_judged(kKernelAim,
                      text("the largest size fits in the GPU's cache of ", results.setup.cache_bytes, " B"));
  }
  const KernelRow& worst = *std::ranges::min_element(table.kernels, {}, &KernelRow::bandwidth);
  const double share = table.share_of_copy(worst);
  return {kKernelAim, share >= kLeastShare ? Verdict::met : Verdict::missed,
          text("the slowest is ", worst.name, ", at ", with_decimals(100 * share, 1), "%")};
}

}  // namespace bench
