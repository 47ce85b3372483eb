// Staging slots that a rank on the same computer reads in place.
#pragma once

#include <sys/ipc.h>
#include <sys/shm.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/random_token.hpp>
#include <lockstep/collectives/channel.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <memory>
#include <new>

namespace lockstep::detail {

/// In each direction of a stream.
inline constexpr std::size_t kMpiSlots = Channel::kSlots;

/// Where another process finds a `SharedSlots`.
struct SharedSlotsName {
  std::uint64_t token = 0;  ///< Tells it from a segment of the same number in another IPC namespace.
  std::uint64_t offset = 0;
  std::int64_t segment = -1;
};

/// A System V segment that only this user may attach. It needs no descriptor and no name in a file system, and ends
/// with the last process that has it.
struct SharedSegment {
  /// One without memory if the system refuses.
  [[nodiscard]] static SharedSegment make(std::size_t bytes) {
    const int id = ::shmget(IPC_PRIVATE, bytes, 0600);
    if (id < 0) return {};
    void* const address = ::shmat(id, nullptr, 0);
    ::shmctl(id, IPC_RMID, nullptr);  // Linux still lets others attach it
    return {id, own(address)};
  }

  /// One without memory if it cannot be had, or is shorter than `bytes`.
  [[nodiscard]] static SharedSegment attach(int id, std::size_t bytes) {
    shmid_ds status{};
    if (::shmctl(id, IPC_STAT, &status) != 0 || status.shm_segsz < bytes) return {};
    return {id, own(::shmat(id, nullptr, 0))};
  }

  int id = -1;
  std::shared_ptr<std::byte> memory{};

 private:
  [[nodiscard]] static std::shared_ptr<std::byte> own(void* address) {
    if (reinterpret_cast<std::intptr_t>(address) == -1) return {};
    return {static_cast<std::byte*>(address), [](std::byte* start) { ::shmdt(start); }};
  }
};

/// The send slots of one stream, in the sender's `SharedSegment`. The sender names them in its messages, and uses them
/// once the receiver has attached. So nobody waits for an answer, and where attaching fails, MPI goes on carrying all.
class SharedSlots {
 public:
  [[nodiscard]] static constexpr std::size_t bytes_for(std::size_t slot_bytes) {
    return sizeof(Control) + (kMpiSlots * slot_bytes);
  }

  /// None.
  SharedSlots() = default;

  /// For the sender: makes them at `offset` in `segment`, which must have memory.
  [[nodiscard]] static SharedSlots make(const SharedSegment& segment, std::size_t offset, std::size_t slot_bytes) {
    const SharedSlotsName name{.token = random_token(), .offset = offset, .segment = segment.id};
    new (segment.memory.get() + offset) Control{.token = name.token};
    return {segment, name, slot_bytes};
  }

  /// For the receiver. None if they are out of its reach.
  [[nodiscard]] static SharedSlots attach(const SharedSlotsName& name, std::size_t slot_bytes) {
    const SharedSegment segment =
        SharedSegment::attach(static_cast<int>(name.segment), name.offset + bytes_for(slot_bytes));
    if (!segment.memory) return {};
    SharedSlots slots{segment, name, slot_bytes};
    if (slots.control().token != name.token) return {};
    slots.control().is_attached.store(true, std::memory_order_relaxed);
    return slots;
  }

  [[nodiscard]] const SharedSlotsName& name() const noexcept { return name_; }
  [[nodiscard]] bool exist() const noexcept { return memory_ != nullptr; }
  [[nodiscard]] bool are_attached() const { return exist() && control().is_attached.load(std::memory_order_relaxed); }

  [[nodiscard]] std::byte* data(std::size_t slot) const {
    return memory_.get() + name_.offset + sizeof(Control) + (slot * slot_bytes_);
  }

  /// @name The sender fills a slot, and the receiver empties it.
  /// @{
  [[nodiscard]] bool is_full(std::size_t slot) const {
    return control().slots[slot].is_full.load(std::memory_order_acquire);
  }
  void set_full(std::size_t slot, bool is_now_full) const {
    control().slots[slot].is_full.store(is_now_full, std::memory_order_release);
  }
  /// @}

 private:
  struct alignas(2 * kCacheLine) SlotState {
    std::atomic<bool> is_full{false};
  };

  struct Control {
    std::uint64_t token = 0;
    std::atomic<bool> is_attached{false};
    std::array<SlotState, kMpiSlots> slots{};
  };

  SharedSlots(const SharedSegment& segment, const SharedSlotsName& name, std::size_t slot_bytes)
      : memory_{segment.memory}, name_{name}, slot_bytes_{slot_bytes} {}

  [[nodiscard]] Control& control() const { return *reinterpret_cast<Control*>(memory_.get() + name_.offset); }

  std::shared_ptr<std::byte> memory_;
  SharedSlotsName name_;
  std::size_t slot_bytes_ = 0;
};

}  // namespace lockstep::detail
