// The receiving end of a stream of MPI messages.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <lockstep/cpu/detail/kernels/copies.hpp>
#include <lockstep/interop/detail/mpi/shared_slots.hpp>
#include <lockstep/interop/detail/mpi/stream_end.hpp>
#include <span>
#include <utility>

namespace lockstep::detail {

/// Receives into its slots, whose receives are posted in the order that messages match them in. Its members are as in
/// `Channel`.
class MpiReceiver {
 public:
  explicit MpiReceiver(const MpiStreamEnd& end) : end_{end} {}

  std::size_t receive(std::span<std::byte> head, std::span<std::byte> body) {
    const std::size_t taken = take(head);
    return taken < head.size() ? taken : taken + take(body);
  }

  [[nodiscard]] std::span<const std::byte> peek() {
    if (!unread_.empty()) return unread_;
    for (std::size_t slot = 0; !has_posted_ && slot < kMpiSlots; ++slot) post(slot);
    has_posted_ = true;
    MPI_Status status{};
    if (!end_.is_over(end_.requests[end_.next], &status)) return {};
    int bytes = 0;
    end_.require(MPI_Get_count(&status, MPI_BYTE, &bytes));
    unread_ = {end_.slot(end_.next), static_cast<std::size_t>(bytes)};
    reads_shared_ = false;
    if (lent_bytes_ != 0) {
      lent_bytes_ -= unread_.size();
    } else {
      read_frame();
    }
    return unread_;
  }

  void skip(std::size_t bytes) {
    unread_ = unread_.subspan(bytes);
    if (bytes == 0 || !unread_.empty()) return;
    if (reads_shared_) shared_.set_full(end_.next, false);
    post(end_.next);
    end_.advance();
  }

  /// Says whether MPI is done with the slots.
  [[nodiscard]] bool close() noexcept { return end_.drop_requests(true); }

 private:
  void post(std::size_t slot) {
    end_.require(MPI_Irecv(end_.slot(slot), static_cast<int>(end_.slot_bytes), MPI_BYTE, end_.rank, end_.tag,
                           end_.communicator, &end_.requests[slot]));
  }

  void read_frame() {
    MpiFrame frame;
    std::memcpy(&frame, unread_.data(), sizeof frame);
    if (frame.slots.segment >= 0 && !std::exchange(has_been_offered_, true)) {
      shared_ = SharedSlots::attach(frame.slots, end_.slot_bytes);
    }
    lent_bytes_ = frame.lent_bytes;
    reads_shared_ = frame.shared_bytes != 0;
    unread_ = unread_.subspan(sizeof frame);
    if (reads_shared_) unread_ = {shared_.data(end_.next), frame.shared_bytes};
  }

  /// From one message at most, so that what it returns is still in the cache when it is used.
  std::size_t take(std::span<std::byte> into) {
    if (into.empty()) return 0;
    const std::span<const std::byte> come = peek();
    const std::size_t taken = std::min(into.size(), come.size());
    copy_bytes(into.data(), come.data(), taken);
    skip(taken);
    return taken;
  }

  MpiStreamEnd end_;
  SharedSlots shared_;
  std::span<const std::byte> unread_;  // of the message in the next slot
  std::size_t lent_bytes_ = 0;         // that are still to come
  bool has_posted_ = false;
  bool has_been_offered_ = false;
  bool reads_shared_ = false;
};

}  // namespace lockstep::detail
