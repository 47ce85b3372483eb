#include "common/layout.hpp"

#include <algorithm>
#include <cstdio>
#include <lockstep/cluster/cluster.hpp>
#include <string_view>

namespace common {
namespace {

std::vector<int> devices_in(const std::string& list) {
  std::vector<int> devices;
  for (std::size_t first = 0; first <= list.size();) {
    const std::size_t end = std::min(list.find(',', first), list.size());
    const std::optional<int> ordinal = number_in<int>(std::string_view{list}.substr(first, end - first));
    if (!ordinal || *ordinal < 0) {
      throw UsageError{"--devices is \"" + list + "\", but must be GPU numbers with commas between them, such as 0,1"};
    }
    devices.push_back(*ordinal);
    first = end + 1;
  }
  return devices;
}

}  // namespace

void add_layout_flags(Flags& flags, Layout& layout, Abilities abilities) {
  const auto choose = [&layout, abilities](const std::string& name) {
    if (name != "single" && name != "mirror" && name != "multi" && (name != "ps" || !abilities.servers)) {
      throw UsageError{"--distribute is \"" + name + "\", but must be single, mirror" +
                       (abilities.servers ? ", multi or ps" : " or multi")};
    }
    layout.distribute = name;
  };
  flags.add("--distribute", abilities.servers ? "single|mirror|multi|ps" : "single|mirror|multi",
            with_default("One replica, threads, or the workers of a cluster", layout.distribute), choose);
  flags.add("--replicas", "N", "Replicas in this process [mirror: all devices; else 1]",
            [&layout](const std::string& text) { layout.replicas = Flags::checked("--replicas", text, 1, 1024); });
  if (!abilities.gpus) return;
  flags.add("--devices", "LIST", "The GPU of each replica, such as 0,1; 0,0 puts two on one GPU [one each, from 0]",
            [&layout](const std::string& list) { layout.devices = devices_in(list); });
}

void add_elastic_flag(Flags& flags, Layout& layout) {
  flags.add_switch("--elastic", layout.elastic,
                   "Go on when workers are lost, and take new ones; implies --distribute multi");
}

void require_one_layout(const Layout& layout) {
  if (layout.elastic && layout.distribute != "multi")
    throw UsageError{"--elastic needs --distribute multi, since only processes can come and go"};
  if (layout.distribute == "single" && layout.replicas.value_or(1) != 1) {
    throw UsageError{"--replicas " + std::to_string(*layout.replicas) + " needs --distribute mirror or multi"};
  }
  const auto listed = static_cast<int>(layout.devices.size());
  if (layout.distribute == "single" && listed > 1) {
    throw UsageError{"--devices lists " + std::to_string(listed) + " GPUs, which needs --distribute mirror or multi"};
  }
  if (listed != 0 && layout.replicas.value_or(listed) != listed) {
    throw UsageError{"--replicas is " + std::to_string(*layout.replicas) + ", but --devices lists " +
                     std::to_string(listed) + "; leave out one of the two"};
  }
}

void warn_if_cluster_is_ignored(const Layout& layout) {
  if (joins_cluster(layout)) return;
  std::string sign;
  try {
    const auto cluster = lockstep::Cluster::from_env();
    if (cluster.size() == 1) return;
    sign = cluster.source() + " describes " + std::to_string(cluster.size()) + " workers";
  } catch (const lockstep::ConfigError&) {
    sign = "a cluster's variables are set";
  }
  std::fprintf(stderr, "warning: %s, but --distribute %s trains alone; pass --distribute multi to join\n", sign.c_str(),
               layout.distribute.c_str());
}

}  // namespace common
