// Finding out how far another member's core is from this one.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <lockstep/base/clock.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/cpu/detail/kernels/copies.hpp>

namespace lockstep::detail {

/// Two cores are *far* apart if a line takes nearly as long to come from the other's cache as from memory, as between
/// dies. Memory then moves a stream of lines several times as fast. A virtual machine neither shows its cores' places
/// nor keeps them, so this times both, again and again. It only chooses how bytes are copied.
class DistanceProbe {
 public:
  /// The shared memory that a probe takes, aligned to a cache line.
  static constexpr std::size_t kBytes = 8 * kKiB;

  explicit DistanceProbe(const Tuning& tuning) : tuning_{&tuning} {}

  /// Counts a transfer, and says whether to probe before it.
  [[nodiscard]] bool is_due(std::size_t bytes) noexcept {
    if (tuning_->probe_interval == 0) return false;
    const std::size_t weight = std::max(bytes, kLeastWeight);
    const bool is_over = weight >= left_;
    left_ = is_over ? tuning_->probe_interval : left_ - weight;
    return is_over;
  }

  /// On one core: leaves some lines in its cache, and some in memory alone.
  static void write(std::byte* memory) noexcept {
    constexpr std::array<std::byte, kCacheLine> kZeroes{};
    for (const std::size_t line : kLines) {
      word_at(memory + (line * kCacheLine)).store(0, std::memory_order_relaxed);
      stream_line(memory + (kBytes / 2) + (line * kCacheLine), kZeroes.data());
    }
    finish_streaming();
  }

  /// Then on the other.
  [[nodiscard]] bool is_far(std::byte* memory) const noexcept {
    const Duration from_cache = latency_of(memory);
    return 100 * from_cache >= tuning_->far_percent * latency_of(memory + (kBytes / 2));
  }

 private:
  /// So that small transfers probe too, once in some hundred.
  static constexpr std::size_t kLeastWeight = 32 * kKiB;
  /// In no order that a prefetcher follows.
  static constexpr std::array<std::size_t, 12> kLines{5, 41, 19, 60, 30, 11, 50, 24, 2, 37, 56, 15};

  [[nodiscard]] static std::atomic<std::size_t>& word_at(std::byte* line) noexcept {
    return *reinterpret_cast<std::atomic<std::size_t>*>(line);
  }

  /// The median of three chains of loads, each of which needs the value of the one before.
  [[nodiscard]] static Duration latency_of(std::byte* memory) noexcept {
    std::array<Duration, 3> times{};
    const std::size_t* line = kLines.data();
    std::size_t zero = 0;
    for (Duration& time : times) {
      const TimePoint start = Clock::now();
      for (std::size_t load = 0; load < kLines.size() / 3; ++load) {
        zero = word_at(memory + (*line++ * kCacheLine) + zero).load(std::memory_order_relaxed);
      }
      time = Clock::now() - start;
    }
    return std::clamp(times[0], std::min(times[1], times[2]), std::max(times[1], times[2]));
  }

  const Tuning* tuning_;
  std::size_t left_ = 0;
};

}  // namespace lockstep::detail
