// The shared memory through which the members of a host exchange data, whether they are threads or processes.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/bytes.hpp>
#include <lockstep/base/clock.hpp>
#include <lockstep/collectives/mailboxes.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/collectives/wake_word.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>

namespace lockstep::detail {

/// One member's view of its host's workspace, which starts as zeroed memory.
///
/// Members move in *rounds*: each fills its own flag and slot, calls `arrive`, and once `all_arrived` may use
/// everyone's until it arrives again. Two sets of flags and slots take turns. Whoever has arrived in this round has
/// finished with the last one, so the next round can overwrite that set with no closing barrier.
class SharedWorkspace {
 public:
  /// A member's arrival flag, with a descriptor and a tiny payload in the same cache line, so that a small call costs
  /// one transfer. Flags are two lines apart because processors fetch lines in pairs.
  struct alignas(2 * kCacheLine) Flag {
    std::atomic<std::uint64_t> round;
    Descriptor call;
    std::array<std::byte, 32> payload;
  };
  static_assert(offsetof(Flag, payload) + sizeof(Flag::payload) == kCacheLine);
  static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

  /// How much memory a workspace needs. Only a job with several hosts needs the relay.
  [[nodiscard]] static std::size_t bytes_for(std::size_t members, const Tuning& tuning, bool with_relay) {
    return mailboxes_offset(members, tuning, with_relay) + Mailboxes::bytes_for(members);
  }

  /// Where the host's `Mailboxes` start, which come last.
  [[nodiscard]] static std::size_t mailboxes_offset(std::size_t members, const Tuning& tuning, bool with_relay) {
    const std::size_t slots = ((3 * members) + 1) * members * tuning.intra_cell;
    return mid_page(slots_offset(members) + slots + (with_relay ? 2 * tuning.window : 0));
  }

  SharedWorkspace(std::byte* memory, std::size_t members, std::size_t self, const Tuning& tuning)
      : memory_{memory},
        common_{reinterpret_cast<Common*>(memory)},
        flags_{reinterpret_cast<Flag*>(memory + sizeof(Common))},
        slots_{memory + slots_offset(members)},
        slot_bytes_{members * tuning.intra_cell},
        members_{members},
        self_{self} {}

  [[nodiscard]] std::byte* memory() const noexcept { return memory_; }
  [[nodiscard]] std::byte* relay() const noexcept { return common_result() + slot_bytes_; }
  [[nodiscard]] std::size_t slot_bytes() const noexcept { return slot_bytes_; }

  /// This member's flag and slot for the coming round.
  [[nodiscard]] Flag& next_flag() const noexcept { return flags_[index(self_, round_ + 1)]; }
  [[nodiscard]] std::byte* next_slot() const noexcept { return slots_ + (index(self_, round_ + 1) * slot_bytes_); }

  /// Any member's flag and slot of the current round.
  [[nodiscard]] const Flag& flag(std::size_t member) const noexcept { return flags_[index(member, round_)]; }
  [[nodiscard]] std::byte* slot(std::size_t member) const noexcept {
    return slots_ + (index(member, round_) * slot_bytes_);
  }

  /// One more slot for each member, which does not take turns. `Staging` alone uses these.
  [[nodiscard]] std::byte* swap_slot(std::size_t member) const noexcept {
    return slots_ + (((2 * members_) + member) * slot_bytes_);
  }

  /// Room for a result that all members want. In each round the first to `claim_result` may write it, and from
  /// `publish_result` on the others may read it.
  [[nodiscard]] std::byte* common_result() const noexcept { return slots_ + (3 * members_ * slot_bytes_); }
  [[nodiscard]] bool claim_result() noexcept { return common_->claimed.exchange(round_) != round_; }
  void publish_result() noexcept { common_->published.store(round_, std::memory_order_release); }
  [[nodiscard]] bool has_result() const noexcept {
    return common_->published.load(std::memory_order_acquire) == round_;
  }

  /// It does not wait for its store, so that fetches of the others' flags overlap with that.
  void arrive() noexcept {
    next_flag().round.store(round_ + 1, std::memory_order_release);
    ++round_;
    awaited_ = 0;
  }

  [[nodiscard]] bool all_arrived() noexcept {
    if (!poll()) return false;
    // g++ warns of a fence under TSan, and on x86 any exchange is one; on AArch64 the load in `wake` already waits for
    // the store in `arrive`.
    fence_.exchange(0);
    common_->wake_word.wake();
    return true;
  }

  /// The first member that `all_arrived` found missing.
  [[nodiscard]] std::size_t awaited() const noexcept { return awaited_; }

  /// Sleeps until all have arrived, for less than a second at most.
  void sleep(Duration limit) noexcept {
    common_->wake_word.sleep_unless([this] { return poll(); }, limit);
  }

  /// Before a failed call throws. Its caller may then reuse a buffer that a member in another process is reading.
  void abandon() noexcept { common_->abandoned_by.store(self_ + 1); }

  /// After `all_arrived`: whether what has been read of the members' buffers may be wrong. `awaited` then says whose.
  [[nodiscard]] bool is_abandoned() noexcept {
    const std::size_t by = common_->abandoned_by.load();
    if (by != 0) awaited_ = by - 1;
    return by != 0;
  }

  /// The leader counts up while data moves between hosts, so that the members waiting for it can tell slow from stuck.
  void count_progress() noexcept { common_->progress_counter.store(progress_counter() + 1, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t progress_counter() const noexcept {
    return common_->progress_counter.load(std::memory_order_relaxed);
  }

 private:
  /// The words that all members write.
  struct Common {
    alignas(2 * kCacheLine) WakeWord wake_word;
    std::atomic<std::size_t> abandoned_by;  ///< One more than that member, or zero.
    alignas(2 * kCacheLine) std::atomic<std::uint64_t> progress_counter;
    alignas(2 * kCacheLine) std::atomic<std::uint64_t> claimed;
    std::atomic<std::uint64_t> published;
  };

  /// Large buffers start near the start of a page, and copies between like offsets are slower.
  [[nodiscard]] static std::size_t mid_page(std::size_t offset) {
    return round_up(offset, kSmallPage) + (kSmallPage / 2);
  }

  [[nodiscard]] static std::size_t slots_offset(std::size_t members) {
    return mid_page(sizeof(Common) + (2 * members * sizeof(Flag)));
  }

  [[nodiscard]] static std::size_t index(std::size_t member, std::uint64_t round) { return (2 * member) + (round % 2); }

  [[nodiscard]] bool poll() noexcept {
    while (awaited_ < members_ && (awaited_ == self_ || flag(awaited_).round.load() == round_)) ++awaited_;
    return awaited_ == members_;
  }

  std::byte* memory_;
  Common* common_;
  Flag* flags_;
  std::byte* slots_;
  std::size_t slot_bytes_;
  std::size_t members_;
  std::size_t self_;
  std::atomic<int> fence_{0};
  std::uint64_t round_ = 0;
  std::size_t awaited_ = 0;
};

}  // namespace lockstep::detail
