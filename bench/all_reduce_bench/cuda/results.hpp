// What a run on GPUs finds. Times are the chief's, in microseconds a call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/measurement.hpp"

namespace bench {

/// Whether some replicas are on the same GPU.
enum class Sharing : std::uint8_t {
  none,
  in_one_process,    ///< NCCL refuses this.
  between_processes  ///< NCCL allows this if each has its own NCCL_HOSTID.
};

struct GpuSetup {
  std::string gpu{};  ///< The chief's.
  std::size_t cache_bytes = 0;
  std::string nccl{};
  int ranks = 1;
  Sharing sharing = Sharing::none;
  bool uses_peer_kernel = false;
  bool checks_calls = true;
};

struct CallTime {
  double stream_us = 0;   ///< Between events on the stream.
  double enqueue_us = 0;  ///< That the host spends in the call.
};

struct GpuRow {
  Measurement own{};
  double enqueue_us = 0;
  CallTime group{};                        ///< Of the same call as an agreed group.
  std::optional<CallTime> plain{};         ///< Of `ncclAllReduce`.
  std::optional<CallTime> non_blocking{};  ///< Of that on a non-blocking communicator.
  double copy_us = 0;

  /// Above 1, lockstep is faster.
  [[nodiscard]] std::optional<double> ratio() const {
    return plain ? std::optional{plain->stream_us / own.timing.microseconds} : std::nullopt;
  }
};

struct KernelRow {
  std::string name{};
  std::size_t bytes_moved = 0;  ///< Read and written.
  double microseconds = 0;

  /// In GB/s.
  [[nodiscard]] double bandwidth() const { return static_cast<double>(bytes_moved) / microseconds / 1e3; }
};

struct KernelResults {
  std::size_t bytes = 0;  ///< Of the floats that each one works on.
  KernelRow copy{};
  std::vector<KernelRow> kernels{};

  [[nodiscard]] double share_of_copy(const KernelRow& row) const { return row.bandwidth() / copy.bandwidth(); }
};

struct GpuResults {
  GpuSetup setup{};
  std::vector<GpuRow> rows{};
  KernelResults kernels{};

  /// The row that shows the fixed cost. An empty call launches nothing, so it is the last choice.
  [[nodiscard]] const GpuRow& smallest_row() const {
    const auto order = [](const GpuRow& row) { return std::pair{row.own.call.bytes == 0, row.own.call.bytes}; };
    return *std::ranges::min_element(rows, {}, order);
  }

  [[nodiscard]] std::vector<Measurement> measurements() const {
    std::vector<Measurement> all;
    all.reserve(rows.size());
    for (const GpuRow& row : rows) all.push_back(row.own);
    return all;
  }
};

}  // namespace bench
