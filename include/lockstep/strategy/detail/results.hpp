// Collecting what the function of a `run` returns.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Calls `run(task)`, which calls `task(index, argument)` for each of `count` indices and returns whether the results
/// count. Returns those of `function(argument)` in a vector, or nothing if it has none.
template <class Argument, class F>
auto collect_results(std::size_t count, F& function, const auto& run) {
  using Result = std::decay_t<std::invoke_result_t<F&, Argument&>>;
  if constexpr (std::is_void_v<Result>) {
    static_cast<void>(run([&](std::size_t /*index*/, Argument& argument) { function(argument); }));
  } else {
    std::vector<std::optional<Result>> slots(count);
    const bool counts = run([&](std::size_t index, Argument& argument) {
      slots[index].reset();  // an elastic job calls it again
      slots[index].emplace(function(argument));
    });
    std::vector<Result> results;
    for (std::optional<Result>& slot : slots) {
      if (!counts || !slot) return std::vector<Result>{};
      results.push_back(std::move(*slot));
    }
    return results;
  }
}

}  // namespace lockstep::detail
