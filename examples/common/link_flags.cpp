#include "common/link_flags.hpp"

#include <algorithm>
#include <array>
#include <string_view>

namespace common {

void add_wire_flag(Flags& flags, lockstep::Wire& wire, const std::string& help) {
  flags.add("--wire", "exact|bf16|int8|int4", help, [&wire](const std::string& name) {
    static constexpr std::array<std::string_view, 4> kNames{"exact", "bf16", "int8", "int4"};
    const auto found = std::ranges::find(kNames, name);
    if (found == kNames.end()) throw UsageError{"--wire is \"" + name + "\", but must be exact, bf16, int8 or int4"};
    wire = static_cast<lockstep::Wire>(found - kNames.begin());
  });
}

void add_local_steps_flags(Flags& flags, LocalStepsFlags& local) {
  flags.add_number("--local-steps", local.every, 0, 1'000'000'000,
                   "Let each host train by itself, and exchange each weight once in N steps; with 0, never apart");
  flags.add_number("--sparsity", local.sparsity, 1, 4096, "Exchange only the largest one in N of the changes");
  flags.add_real("--outer-rate", local.rate, 0.001, 2, "The learning rate of the step that follows an exchange");
  flags.add_real("--outer-momentum", local.momentum, 0, 0.999, "The momentum of that step");
  flags.needs("--sparsity", "--local-steps");
  flags.needs("--outer-rate", "--local-steps");
  flags.needs("--outer-momentum", "--local-steps");
}

}  // namespace common
