// The sending end of a stream of MPI messages.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <lockstep/base/bytes.hpp>
#include <lockstep/cpu/detail/kernels/copies.hpp>
#include <lockstep/interop/detail/mpi/calls.hpp>
#include <lockstep/interop/detail/mpi/shared_slots.hpp>
#include <lockstep/interop/detail/mpi/stream_end.hpp>
#include <memory>
#include <span>
#include <utility>

namespace lockstep::detail {

/// Sends from its slots, or from memory that it can keep alive. Its members are as in `Channel`.
class MpiSender {
 public:
  /// MPI sends less than this at once, with the frame.
  static constexpr std::size_t kLeastShared = 2 * kKiB;

  explicit MpiSender(const MpiStreamEnd& end) : end_{end} {}

  /// The receiver learns of them from the next frame.
  void offer(SharedSlots slots) { shared_ = std::move(slots); }

  /// Whether a body is long enough to make up for the two short messages around a loan.
  [[nodiscard]] bool would_lend(std::size_t body_bytes) const {
    return body_bytes >= kLeastLent && !loan_ && !shared_.are_attached();
  }

  /// The next body lies in `memory`. Most of it is then sent from there.
  void lend(std::shared_ptr<std::byte> memory) {
    if (memory) loan_ = std::make_unique<Loan>(Loan{std::move(memory)});
  }

  [[nodiscard]] std::span<std::byte> room(std::size_t bytes) {
    if (!end_.is_over(end_.requests[end_.next])) return {};
    if (bytes < kLeastShared || !shared_.are_attached()) return {own_payload(), bytes};
    return {shared_.data(end_.next), shared_.is_full(end_.next) ? 0 : bytes};
  }

  std::size_t send(std::span<const std::byte> head, std::span<const std::byte> body) {
    if (loan_) return send_on_loan(head, body);
    if (body.data() == own_payload() || (shared_.exist() && body.data() == shared_.data(end_.next))) {
      return post_frame(body, 0);
    }
    const std::size_t most = end_.slot_bytes - sizeof(MpiFrame);
    head = head.first(std::min(head.size(), most));
    return stage(head, body.first(std::min(body.size(), most - head.size())), 0);
  }

  [[nodiscard]] bool are_all_sent() {
    return std::ranges::all_of(end_.requests, [this](MPI_Request& request) { return end_.is_over(request); });
  }

  /// Says whether MPI is done with the slots.
  [[nodiscard]] bool close() noexcept {
    const bool is_clean = end_.drop_requests(false);
    if (!is_clean) leak_to_mpi(loan_);
    return is_clean;
  }

 private:
  static constexpr std::size_t kLeastLent = kMiB;

  /// A body whose first and last cache line are copied. The first announces the rest. The last follows only once MPI
  /// has read the rest, so no receiver ends its call on memory that a failed sender has reused.
  struct Loan {
    std::shared_ptr<std::byte> memory;
    bool is_announced = false;
  };

  [[nodiscard]] std::byte* own_payload() const { return end_.slot(end_.next) + sizeof(MpiFrame); }

  std::size_t send_on_loan(std::span<const std::byte> head, std::span<const std::byte> body) {
    if (!loan_->is_announced) {
      const std::size_t moved = stage(head, body.first(kCacheLine), body.size() - (2 * kCacheLine));
      loan_->is_announced = moved != 0;
      return moved;
    }
    if (body.size() > kCacheLine) {
      if (!end_.is_over(end_.requests[end_.next])) return 0;
      body = body.first(std::min(body.size() - kCacheLine, end_.slot_bytes - MpiStreamEnd::kSlotExtra));
      post(body);
      return body.size();
    }
    if (!are_all_sent()) return 0;
    loan_.reset();
    return stage({}, body, 0);
  }

  std::size_t stage(std::span<const std::byte> head, std::span<const std::byte> body, std::size_t lent_bytes) {
    const std::span<std::byte> payload = room(head.size() + body.size());
    if (payload.empty()) return 0;
    copy_bytes(payload.data(), head.data(), head.size());
    copy_bytes(payload.data() + head.size(), body.data(), body.size());
    return post_frame(payload, lent_bytes);
  }

  /// `payload` is from `room`.
  std::size_t post_frame(std::span<const std::byte> payload, std::size_t lent_bytes) {
    const bool is_shared = payload.data() != own_payload();
    const MpiFrame frame{
        .slots = shared_.name(), .shared_bytes = is_shared ? payload.size() : 0, .lent_bytes = lent_bytes};
    std::memcpy(end_.slot(end_.next), &frame, sizeof frame);
    if (is_shared) shared_.set_full(end_.next, true);
    post({end_.slot(end_.next), sizeof frame + payload.size() - frame.shared_bytes});
    return payload.size();
  }

  void post(std::span<const std::byte> message) {
    end_.require(MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, end_.rank, end_.tag,
                           end_.communicator, &end_.requests[end_.next]));
    end_.advance();
  }

  MpiStreamEnd end_;
  SharedSlots shared_;
  std::unique_ptr<Loan> loan_;
};

}  // namespace lockstep::detail
