// The shared memory through which the members of a host send each other messages.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/wake_word.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>

namespace lockstep::detail {

/// A view of a host's mailboxes, which start as zeroed memory: one for each ordered pair of members, and for each
/// member a `WakeWord` and a staging buffer. A send ends only once it has been read, so each batch has all of that
/// buffer for its own sends.
class Mailboxes {
 public:
  static constexpr std::size_t kStagingBytes = 256 * kKiB;

  struct Mailbox {
    // The sender writes these.
    alignas(2 * kCacheLine) std::atomic<std::uint64_t> posted;  ///< The number of the message that the rest is about.
    Descriptor message;
    std::uint64_t place;     ///< Within a process, its address. Otherwise where its ring is in the staging buffer.
    std::uint64_t capacity;  ///< Of that ring.
    std::atomic<std::uint64_t> staged;  ///< Its bytes so far.
    /// The receiver's count of the bytes that it has taken of all messages, and one more for the end of each.
    alignas(2 * kCacheLine) std::atomic<std::uint64_t> taken;
  };

  [[nodiscard]] static std::size_t bytes_for(std::size_t members) {
    return members == 1 ? 0 : members * (sizeof(Sleeper) + (members * sizeof(Mailbox)) + kStagingBytes);
  }

  Mailboxes(std::byte* memory, std::size_t members) : memory_{memory}, members_{members} {}

  [[nodiscard]] std::byte* staging(std::size_t member) const noexcept { return memory_ + (member * kStagingBytes); }

  [[nodiscard]] WakeWord& wake_word(std::size_t member) const noexcept { return sleepers()[member].word; }

  [[nodiscard]] Mailbox& mailbox(std::size_t from, std::size_t to) const noexcept {
    return reinterpret_cast<Mailbox*>(sleepers() + members_)[(from * members_) + to];
  }

 private:
  struct Sleeper {
    alignas(2 * kCacheLine) WakeWord word;
  };

  [[nodiscard]] Sleeper* sleepers() const noexcept { return reinterpret_cast<Sleeper*>(staging(members_)); }

  std::byte* memory_;
  std::size_t members_;
};

}  // namespace lockstep::detail
