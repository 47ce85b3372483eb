// The one source of chance in a simulation.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <lockstep/base/clock.hpp>
#include <random>

namespace lockstep::simulation {

using namespace detail;
using namespace std::chrono_literals;

/// Longer than any simulation.
inline constexpr Duration kForever = 1000h;

/// The standard distributions differ between libraries, and a seed must mean the same everywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_{seed} {}

  [[nodiscard]] std::size_t below(std::size_t limit) { return engine_() % limit; }
  [[nodiscard]] bool one_in(std::size_t chances) { return below(chances) == 0; }
  [[nodiscard]] Duration up_to(Duration most) { return Duration{below(static_cast<std::size_t>(most.count()) + 1)}; }

  template <class T>
  [[nodiscard]] T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace lockstep::simulation
