// What the thread that reads a source tells the loop that waits for it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// How far the reading of a source has come. One thread at a time reads, and any may look.
class ReadMonitor {
 public:
  /// Ends a read whose result nobody wants.
  struct Cancelled {};

  /// Before the source is asked for the example with this index. @throws Cancelled
  void begin_read(std::size_t index) {
    if (is_cancelled_.load(std::memory_order_relaxed)) throw Cancelled{};
    index_.store(index, std::memory_order_relaxed);
    reads_.store(reads() + 1, std::memory_order_relaxed);
  }

  void note_skipped(std::uint64_t examples) noexcept { skipped_.store(examples, std::memory_order_relaxed); }
  void set_cancelled(bool is_cancelled) noexcept { is_cancelled_.store(is_cancelled, std::memory_order_relaxed); }

  [[nodiscard]] std::uint64_t reads() const noexcept { return reads_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::size_t index() const noexcept { return index_.load(std::memory_order_relaxed); }
  /// On the way to a restored position, in the streams that this replica reports on.
  [[nodiscard]] std::uint64_t skipped() const noexcept { return skipped_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> reads_{0};
  std::atomic<std::size_t> index_{0};
  std::atomic<std::uint64_t> skipped_{0};
  std::atomic<bool> is_cancelled_{false};
};

}  // namespace lockstep::detail
