// The control messages between MPI ranks. A rank polls for them while it waits, as does a GPU's watchdog if it may.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/interop/detail/mpi/calls.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

namespace lockstep::detail {

/// The control plane of an MPI job: notices of progress, failure and departure. Any thread that may call MPI can use
/// it. It ignores MPI's errors, which the streams meet too.
class MpiNotices {
 public:
  MpiNotices(MPI_Comm communicator, const Topology& topology, std::size_t self, Health& health)
      : communicator_{communicator},
        topology_{&topology},
        self_{self},
        health_{&health},
        reached_(topology.workers().size()) {
    post_receive();
  }

  /// Passes incoming notices to the health. A rank that `is_stalled` says where it is, and so do all that hear it from
  /// the same call; whoever stays silent is late.
  void exchange(bool is_stalled) {
    const std::scoped_lock lock{mutex_};
    read_all();
    const std::uint64_t calls = health_->slowest_local_replica().calls;
    if (calls > reached_[self_] && (is_stalled || calls <= furthest_)) {
      post_to_all({.calls = calls, .kind = Kind::waiting});
      note_reached(self_, calls);
    }
    static_cast<void>(are_all_sent());
  }

  /// For a rank that waits for its GPU: passes incoming notices to the health, and posts any failure. It never waits.
  void poll() {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    if (!lock || !buffers_) return;
    read_all();
    post_failure();
    static_cast<void>(are_all_sent());
  }

  /// Tells the others of a failure that was found here, once.
  void broadcast_failure() {
    const std::scoped_lock lock{mutex_};
    if (buffers_ && post_failure()) static_cast<void>(poll_until(kGrace, [this] { return are_all_sent(); }));
  }

  /// Says goodbye, and waits a moment for the others'. Returns whether nothing more can arrive or is on its way.
  bool close() noexcept {
    const std::scoped_lock lock{mutex_};
    const bool has_said_goodbye = try_allocating([this] {
      post_failure();
      post_to_all({.calls = health_->slowest_local_replica().calls, .kind = Kind::goodbye});
    });
    bool is_clean = has_said_goodbye && poll_until(kGrace, [this] {
                      read_all();
                      return are_all_sent() && goodbyes_ + 1 == reached_.size();
                    });
    is_clean &= drop_request(buffers_->receive, true);
    for (PendingSend& pending : buffers_->outgoing) {
      for (MPI_Request& send : pending.sends) is_clean &= drop_request(send, false);
    }
    is_clean ? buffers_.reset() : leak_to_mpi(buffers_);
    return is_clean;
  }

 private:
  static constexpr std::chrono::seconds kGrace{1};
  static constexpr std::size_t kMaxMessageBytes = 4000;
  static constexpr int kMaxNoticeBytes = 4096;

  enum class Kind : std::uint8_t { waiting, failure, goodbye };

  struct Notice {
    std::uint64_t calls = 0;
    Kind kind = Kind::waiting;
    Failure::Kind failure = Failure::Kind::system;
    std::string message{};

    friend auto fields(Notice& m) { return std::tie(m.calls, m.kind, m.failure, m.message); }
  };

  struct PendingSend {
    std::string notice;  ///< Encoded.
    std::vector<MPI_Request> sends;
  };

  /// All that MPI holds pointers to.
  struct Buffers {
    std::array<char, kMaxNoticeBytes> incoming{};
    MPI_Request receive = MPI_REQUEST_NULL;
    std::list<PendingSend> outgoing;
  };

  void post_receive() {
    MPI_Irecv(buffers_->incoming.data(), kMaxNoticeBytes, MPI_BYTE, MPI_ANY_SOURCE, kMpiNoticeTag, communicator_,
              &buffers_->receive);
  }

  void read_all() {
    MPI_Status status{};
    int has_come = 0;
    while (buffers_->receive != MPI_REQUEST_NULL && MPI_Test(&buffers_->receive, &has_come, &status) == MPI_SUCCESS &&
           has_come != 0) {
      int bytes = 0;
      MPI_Get_count(&status, MPI_BYTE, &bytes);
      health_->fail_if_out_of_memory([&] {
        const auto notice = decode<Notice>({buffers_->incoming.data(), static_cast<std::size_t>(bytes)});
        if (notice) read(*notice, status.MPI_SOURCE);
      });
      post_receive();
    }
  }

  void read(const Notice& notice, int sender) {
    if (notice.kind == Kind::waiting) {
      note_reached(static_cast<std::size_t>(sender), notice.calls);
    } else if (notice.kind == Kind::failure) {
      all_know_of_failure_ = true;
      health_->adopt({notice.failure, notice.message});
    } else {
      ++goodbyes_;
      health_->note(Departure{.worker = sender, .calls = notice.calls});
    }
  }

  void note_reached(std::size_t worker, std::uint64_t calls) {
    reached_[worker] = calls;
    furthest_ = std::max(furthest_, calls);
    const auto last = std::min_element(reached_.begin(), reached_.end());
    health_->note(SlowestReplica{.rank = topology_->first_rank(static_cast<std::size_t>(last - reached_.begin())),
                                 .calls = *last});
  }

  bool post_failure() {
    if (all_know_of_failure_ || !health_->failed()) return false;
    const Failure& cause = health_->cause();
    post_to_all({.kind = Kind::failure,
                 .failure = cause.kind,
                 .message = std::string{cut_to(cause.message, kMaxMessageBytes)}});
    all_know_of_failure_ = true;
    return true;
  }

  void post_to_all(const Notice& notice) {
    PendingSend& pending =
        buffers_->outgoing.emplace_back(PendingSend{encode(notice), std::vector(reached_.size(), MPI_REQUEST_NULL)});
    const auto bytes = static_cast<int>(pending.notice.size());
    for (std::size_t rank = 0; rank < reached_.size(); ++rank) {
      if (rank == self_) continue;
      MPI_Isend(pending.notice.data(), bytes, MPI_BYTE, static_cast<int>(rank), kMpiNoticeTag, communicator_,
                &pending.sends[rank]);
    }
  }

  [[nodiscard]] bool are_all_sent() {
    buffers_->outgoing.remove_if(
        [](PendingSend& pending) { return std::all_of(pending.sends.begin(), pending.sends.end(), has_ended); });
    return buffers_->outgoing.empty();
  }

  MPI_Comm communicator_;
  const Topology* topology_;
  std::size_t self_;
  Health* health_;
  std::mutex mutex_;
  std::unique_ptr<Buffers> buffers_ = std::make_unique<Buffers>();  // null once closed
  std::vector<std::uint64_t> reached_;                              // the last call that each worker said it was in
  std::uint64_t furthest_ = 0;
  std::size_t goodbyes_ = 0;
  bool all_know_of_failure_ = false;
};

}  // namespace lockstep::detail
