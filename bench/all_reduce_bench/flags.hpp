// The command line.
#pragma once

#include <cstdint>
#include <lockstep/core/options.hpp>
#include <optional>
#include <string>

#include "all_reduce_bench/sweep.hpp"

namespace bench {

/// When all replicas are put on one core: never, before the strategy is made, or after.
enum class OneCore : std::uint8_t { never, before, after };

struct Flags {
  Sweep sweep{};
  std::string distribute = "multi";
  lockstep::Options options{};
  bool on_gpus = false;
  bool bind = false;
  OneCore one_core = OneCore::never;
  bool json = false;
};

/// Returns nothing if it printed the help instead. @throws std::runtime_error naming the flag that is not valid.
[[nodiscard]] std::optional<Flags> parse_flags(int argc, const char* const* argv);

}  // namespace bench
