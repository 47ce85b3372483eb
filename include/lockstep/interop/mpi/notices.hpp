// What MPI ranks tell each other beside data. A rank listens while it waits, as does a GPU's watchdog if it may.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/topology.hpp>
#include <lockstep/interop/mpi/calls.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// Any thread that may call MPI can use it. It passes over MPI's errors, which the streams meet too.
class MpiNotices {
 public:
  MpiNotices(MPI_Comm communicator, const Topology& topology, std::size_t self, Health& health)
      : communicator_{communicator},
        topology_{&topology},
        self_{self},
        health_{&health},
        reached_(topology.workers().size()) {
    listen();
  }

  /// Hands the health what has come. A rank that `is_held_up` says where it is, and so do all that hear it from the
  /// same call; whoever stays silent is late.
  void exchange(bool is_held_up) {
    const std::scoped_lock lock{mutex_};
    read_all();
    const std::uint64_t calls = health_->local_laggard().calls;
    if (calls > reached_[self_] && (is_held_up || calls <= furthest_)) {
      tell_all({.calls = calls, .kind = Kind::waiting});
      note_reached(self_, calls);
    }
    static_cast<void>(are_all_sent());
  }

  /// For a rank that waits for its GPU: hands the health what has come, and sends off any failure. It never waits.
  void swap_news() {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    if (!lock || !mail_) return;
    read_all();
    tell_news_of_failure();
    static_cast<void>(are_all_sent());
  }

  /// Tells the others of a failure that was found here, once.
  void tell_failure() {
    const std::scoped_lock lock{mutex_};
    if (mail_ && tell_news_of_failure()) static_cast<void>(poll_until(kGrace, [this] { return are_all_sent(); }));
  }

  /// Says goodbye, and waits a moment for the others'. Returns whether nothing more can arrive or is on its way.
  bool close() noexcept {
    const std::scoped_lock lock{mutex_};
    tell_news_of_failure();
    tell_all({.calls = health_->local_laggard().calls, .kind = Kind::goodbye});
    bool is_clean = poll_until(kGrace, [this] {
      read_all();
      return are_all_sent() && goodbyes_ + 1 == reached_.size();
    });
    is_clean &= drop_request(mail_->receive, true);
    for (Letter& letter : mail_->outgoing) {
      for (MPI_Request& send : letter.sends) is_clean &= drop_request(send, false);
    }
    is_clean ? mail_.reset() : leave_to_mpi(mail_);
    return is_clean;
  }

 private:
  static constexpr std::chrono::seconds kGrace{1};

  enum class Kind : std::uint8_t { waiting, failure, goodbye };

  struct Notice {
    std::uint64_t calls = 0;
    Kind kind = Kind::waiting;
    Failure::Kind failure = Failure::Kind::system;
    std::uint16_t length = 0;
    std::array<char, 4000> message{};  ///< Only `length` bytes travel.
  };

  struct Letter {
    Notice notice;
    std::vector<MPI_Request> sends;
  };

  /// All that MPI holds pointers to.
  struct Mail {
    Notice incoming;
    MPI_Request receive = MPI_REQUEST_NULL;
    std::list<Letter> outgoing;
  };

  void listen() {
    MPI_Irecv(&mail_->incoming, sizeof(Notice), MPI_BYTE, MPI_ANY_SOURCE, kMpiNoticeTag, communicator_,
              &mail_->receive);
  }

  void read_all() {
    MPI_Status status{};
    int has_come = 0;
    while (mail_->receive != MPI_REQUEST_NULL && MPI_Test(&mail_->receive, &has_come, &status) == MPI_SUCCESS &&
           has_come != 0) {
      read(mail_->incoming, status.MPI_SOURCE);
      listen();
    }
  }

  void read(const Notice& notice, int sender) {
    if (notice.kind == Kind::waiting) {
      note_reached(static_cast<std::size_t>(sender), notice.calls);
    } else if (notice.kind == Kind::failure) {
      all_know_of_failure_ = true;
      health_->adopt({notice.failure, std::string{notice.message.data(), notice.length}});
    } else {
      ++goodbyes_;
      health_->note(Departure{.worker = sender, .calls = notice.calls});
    }
  }

  void note_reached(std::size_t worker, std::uint64_t calls) {
    reached_[worker] = calls;
    furthest_ = std::max(furthest_, calls);
    const auto last = std::min_element(reached_.begin(), reached_.end());
    health_->note(
        Laggard{.rank = topology_->first_rank(static_cast<std::size_t>(last - reached_.begin())), .calls = *last});
  }

  bool tell_news_of_failure() {
    if (all_know_of_failure_ || !health_->failed()) return false;
    all_know_of_failure_ = true;
    Notice notice{.kind = Kind::failure, .failure = health_->cause().kind};
    const std::string_view message = cut_to(health_->cause().message, notice.message.size());
    notice.length = static_cast<std::uint16_t>(message.copy(notice.message.data(), message.size()));
    tell_all(notice);
    return true;
  }

  void tell_all(const Notice& notice) {
    Letter& letter = mail_->outgoing.emplace_back(Letter{notice, std::vector(reached_.size(), MPI_REQUEST_NULL)});
    const auto bytes = static_cast<int>(offsetof(Notice, message) + notice.length);
    for (std::size_t rank = 0; rank < reached_.size(); ++rank) {
      if (rank == self_) continue;
      MPI_Isend(&letter.notice, bytes, MPI_BYTE, static_cast<int>(rank), kMpiNoticeTag, communicator_,
                &letter.sends[rank]);
    }
  }

  [[nodiscard]] bool are_all_sent() {
    mail_->outgoing.remove_if(
        [](Letter& letter) { return std::all_of(letter.sends.begin(), letter.sends.end(), has_ended); });
    return mail_->outgoing.empty();
  }

  MPI_Comm communicator_;
  const Topology* topology_;
  std::size_t self_;
  Health* health_;
  std::mutex mutex_;
  std::unique_ptr<Mail> mail_ = std::make_unique<Mail>();  // null once closed
  std::vector<std::uint64_t> reached_;                     // the last call that each worker said it was in
  std::uint64_t furthest_ = 0;
  std::size_t goodbyes_ = 0;
  bool all_know_of_failure_ = false;
};

}  // namespace lockstep::detail
