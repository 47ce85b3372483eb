// The flags of `--distribute ps`, with the spellings that TensorFlow 1 jobs use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace common {
class Flags;
}

namespace fashion_mnist {

struct ServerFlags {
  /// @name The cluster, unless `job_name` is empty.
  /// @{
  std::string ps_hosts{};
  std::string worker_hosts{};
  std::string job_name{};
  int task_id = 0;
  /// @}

  bool sync_replicas = false;
  std::optional<int> replicas_to_aggregate{};
  std::optional<std::uint64_t> max_staleness{};

  /// Nothing for asynchronous training.
  [[nodiscard]] std::optional<int> gradients_per_step(int workers) const {
    return sync_replicas && !replicas_to_aggregate ? std::optional{workers} : replicas_to_aggregate;
  }

  [[nodiscard]] bool is_any_given() const { return !job_name.empty() || gradients_per_step(1) || max_staleness; }
};

void add_server_flags(common::Flags& flags, ServerFlags& target);

}  // namespace fashion_mnist
