// The settings that all workers of a group must share, which are compared before a replica exists.
#pragma once

#include <cstddef>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/options.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// The user's settings that shape the streams between workers. Zero leaves a number to the tuning.
struct CommonSettings {
  std::size_t segment_bytes = 0;
  Algorithm algorithm = Algorithm::automatic;
  int sockets = 0;

  friend bool operator==(const CommonSettings&, const CommonSettings&) = default;
};

/// As `LOCKSTEP_ALGORITHM` spells it.
[[nodiscard]] constexpr std::string_view name_of(Algorithm algorithm) noexcept {
  switch (algorithm) {
    case Algorithm::automatic:
      return "auto";
    case Algorithm::one_shot:
      return "one_shot";
    case Algorithm::two_shot:
      return "two_shot";
    case Algorithm::logarithmic:
      return "logarithmic";
    case Algorithm::star:
      return "star";
  }
  return "unknown";
}

[[nodiscard]] inline Descriptions descriptions_of(const CommonSettings& settings) {
  const auto number = [](auto value) { return value == 0 ? std::string{"not set"} : text(value); };
  return {{"segment_bytes", number(settings.segment_bytes)},
          {"algorithm (LOCKSTEP_ALGORITHM)", std::string{name_of(settings.algorithm)}},
          {"sockets (LOCKSTEP_SOCKETS)", number(settings.sockets)}};
}

/// The message about the first worker that differs from worker 0, if there is one. `name` gives a worker's name.
[[nodiscard]] inline std::optional<std::string> find_disagreement(std::span<const CommonSettings> of_workers,
                                                                  FunctionRef<std::string(std::size_t)> name) {
  for (std::size_t worker = 1; worker < of_workers.size(); ++worker) {
    if (of_workers[worker] == of_workers.front()) continue;
    Differences differences;
    differences.compare(descriptions_of(of_workers[worker]), "on " + name(worker), descriptions_of(of_workers.front()),
                        "on " + name(0));
    return "these options must be the same on all workers:" + differences.lines();
  }
  return std::nullopt;
}

}  // namespace lockstep::detail
