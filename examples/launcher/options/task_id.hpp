// Which of a job's processes one is, and what the launcher calls it.
#pragma once

#include <compare>
#include <cstddef>
#include <string>
#include <string_view>

#include "launcher/library.hpp"

namespace launcher {

/// A task's role and index. The workers sort first, then the ps tasks, then the evaluator.
struct TaskId {
  Role role = Role::worker;
  std::size_t index = 0;  ///< Among those of its role.

  friend auto operator<=>(const TaskId&, const TaskId&) = default;

  /// As in TF_CONFIG.
  [[nodiscard]] std::string_view type() const;

  /// "worker 1", "ps 0" or "evaluator".
  [[nodiscard]] std::string title() const { return role == Role::evaluator ? text(type()) : text(type(), " ", index); }

  /// "1", "ps 0" or "evaluator".
  [[nodiscard]] std::string tag() const { return role == Role::worker ? text(index) : title(); }

  /// "1", "ps0" or "evaluator".
  [[nodiscard]] std::string file_stem() const { return role == Role::parameter_server ? text(type(), index) : tag(); }
};

}  // namespace launcher
