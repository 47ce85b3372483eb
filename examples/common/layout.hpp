// The flags that say where a trainer runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/flags.hpp"

namespace common {

struct Layout {
  std::string distribute = "single";
  std::optional<int> replicas{};  ///< In this process. Absent: the strategy decides.
  std::vector<int> devices{};     ///< The GPU of each. Empty: the strategy decides.
  bool elastic = false;           ///< With "multi": workers may come and go.
};

/// What a program can use.
struct Abilities {
  bool gpus = false;
  bool servers = false;
};

/// Adds `--distribute` and `--replicas`, and for GPUs `--devices`.
void add_layout_flags(Flags& flags, Layout& layout, Abilities abilities = {});

void add_elastic_flag(Flags& flags, Layout& layout);

[[nodiscard]] inline bool joins_cluster(const Layout& layout) {
  return layout.distribute == "multi" || layout.distribute == "ps";
}

/// What `lockstep::with_strategy` calls it.
[[nodiscard]] inline std::string strategy_name(const Layout& layout) {
  return layout.elastic ? "elastic" : layout.distribute;
}

/// @throws UsageError if the flags contradict each other.
void require_one_layout(const Layout& layout);

/// Otherwise each worker of a cluster would train alone, and look as if all were well.
void warn_if_cluster_is_ignored(const Layout& layout);

}  // namespace common
