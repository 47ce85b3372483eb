// What a sharded update shares with the states that list its optimiser state.
#pragma once

#include <functional>
#include <lockstep/train/detail/watched_span.hpp>
#include <map>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The part of a sharded update that a `State` can reach. The update owns it, so its weights exist while it does.
struct UpdateLink {
  std::vector<WatchedSpan> weights;

  /// By the name of restored optimiser state: checks that must wait until the trainer has loaded its weights too. A
  /// save runs them, and the next step runs them for the last time.
  std::map<std::string, std::function<void(bool assumes_saved_order)>> checks{};
  bool assumes_saved_order = false;

  /// One that throws stays, and so throws again.
  void check_before_step() {
    for (; !checks.empty(); checks.erase(checks.begin())) checks.begin()->second(assumes_saved_order);
  }
};

}  // namespace lockstep::detail
