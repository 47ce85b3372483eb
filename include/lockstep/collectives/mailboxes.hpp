// The shared memory through which the members of a host send each other messages.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/distance_probe.hpp>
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

  /// Where the payload of a message is.
  struct Placement {
    std::uint64_t address = 0;    ///< In the process of both ends; zero if it is staged.
    std::uint32_t ring = 0;       ///< Where its ring is in the sender's staging buffer,
    std::uint32_t capacity = 0;   ///< and how large.
    std::uint64_t has_probe = 0;  ///< Whether the sender has just written its `probe`.
    std::uint64_t staged = 0;     ///< The bytes that were in it when the message was posted.
  };

  /// The counts run on over all messages, with one more for the end of each.
  struct Mailbox {
    // The sender writes these.
    alignas(2 * kCacheLine) std::atomic<std::uint64_t> posted;  ///< The number of the message that the rest is about.
    Descriptor message;
    std::array<std::byte, sizeof(Placement)> payload;  ///< If it fits, and otherwise its `Placement`.
    alignas(kCacheLine) std::atomic<std::uint64_t> staged;
    // The receiver writes these.
    alignas(2 * kCacheLine) std::atomic<std::uint64_t> taken;
    std::atomic<bool> is_far;
  };

  [[nodiscard]] static std::size_t bytes_for(std::size_t members) {
    return members == 1 ? 0 : members * (sizeof(Sleeper) + (members * sizeof(Mailbox)) + kMemberBytes);
  }

  Mailboxes(std::byte* memory, std::size_t members) : memory_{memory}, members_{members} {}

  [[nodiscard]] std::byte* staging(std::size_t member) const noexcept { return memory_ + (member * kMemberBytes); }
  [[nodiscard]] std::byte* probe(std::size_t member) const noexcept { return staging(member) + kStagingBytes; }

  [[nodiscard]] WakeWord& wake_word(std::size_t member) const noexcept { return sleepers()[member].word; }

  [[nodiscard]] Mailbox& mailbox(std::size_t from, std::size_t to) const noexcept {
    return reinterpret_cast<Mailbox*>(sleepers() + members_)[(from * members_) + to];
  }

 private:
  static constexpr std::size_t kMemberBytes = kStagingBytes + DistanceProbe::kBytes;

  struct Sleeper {
    alignas(2 * kCacheLine) WakeWord word;
  };

  [[nodiscard]] Sleeper* sleepers() const noexcept { return reinterpret_cast<Sleeper*>(staging(members_)); }

  std::byte* memory_;
  std::size_t members_;
};

}  // namespace lockstep::detail
