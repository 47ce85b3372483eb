// State that differs between replicas.
#pragma once

#include <functional>
#include <lockstep/base/config.hpp>
#include <string>
#include <vector>

namespace lockstep {

/// Called on every replica in place of restoring its own bytes, when the number of replicas has changed. It is given
/// what each of the earlier replicas saved, in rank order. A collective call from it is a `ConfigError`.
using ResizeHook = std::function<void(const std::vector<std::string>& saved)>;

/// How to keep one replica's own bytes. A collective call from one of the functions is a `ConfigError`.
struct OwnBytes {
  std::function<std::string()> save{};                      ///< Returns them, in any length.
  std::function<void(const std::string& saved)> restore{};  ///< Is given what the replica of the same rank saved.
  ResizeHook on_resize{};  ///< Without it, restoring on another number of replicas is refused.
};

}  // namespace lockstep
