// One rank's connection to an MPI job, from joining to goodbye.
#pragma once

#include <mpi.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/interop/detail/mpi/allocations.hpp>
#include <lockstep/interop/detail/mpi/calls.hpp>
#include <lockstep/interop/detail/mpi/join.hpp>
#include <lockstep/interop/detail/mpi/notices.hpp>
#include <lockstep/interop/detail/mpi/streams.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The communicator, streams and notices of one rank. It closes them at its end, or in `MPI_Finalize` if that is first.
class MpiLink {
 public:
  /// Collective over `communicator`.
  MpiLink(MPI_Comm communicator, const Settings& settings, Health& health)
      : roster_{join_mpi(communicator, settings)},
        topology_{topology_of(roster_)},
        health_{&health},
        shared_computer_{settings.transport == Transport::tcp
                             ? std::nullopt
                             : std::optional{topology_.workers()[roster_.self].computer}},
        notices_{roster_.communicator, topology_, roster_.self, health} {
    // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, so a strategy that outlives it still says
    // goodbye.
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, &on_deletion, &key_, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key_, this);
    // Another thread, such as a GPU's watchdog, leaves the broadcast to the trainer's next call on its GPU, or `close`.
    health.spread_with([this](const Failure& /*failure*/) {
      if (may_call_mpi()) notices_.broadcast_failure();
    });
    health.listen_with([this] {
      if (may_call_mpi()) notices_.poll();
    });
  }
  MpiLink(const MpiLink&) = delete;
  MpiLink& operator=(const MpiLink&) = delete;
  ~MpiLink() {
    if (!is_open_) return;
    before_finalize_ = nullptr;
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    MPI_Comm_free_keyval(&key_);
  }

  [[nodiscard]] const MpiRoster& roster() const noexcept { return roster_; }
  [[nodiscard]] const MpiRankInfo& own() const noexcept { return roster_.members[roster_.self]; }
  [[nodiscard]] const Topology& topology() const noexcept { return topology_; }
  [[nodiscard]] bool is_open() const noexcept { return is_open_; }
  [[nodiscard]] MpiNotices& notices() noexcept { return notices_; }
  [[nodiscard]] MpiAllocations& allocations() noexcept { return allocations_; }

  /// New streams, which last until this closes. @throws Error if MPI has too few tags for them.
  [[nodiscard]] MpiStreams& open_streams(const std::vector<StreamName>& names) {
    for (const StreamName& name : names) {
      if (name.number <= static_cast<std::uint64_t>(largest_tag_ - kFirstMpiDataTag)) continue;
      throw Error{
          text("this MPI has tags only up to ", largest_tag_, "; use fewer groups, or fewer replicas on each rank")};
    }
    const std::scoped_lock lock{streams_mutex_};
    return streams_.emplace_back(roster_.communicator, topology_, names, *health_, allocations_, shared_computer_);
  }

  /// Whether MPI's thread level lets the calling thread make calls.
  [[nodiscard]] bool allows_this_thread() const noexcept {
    return !is_funneled_ || std::this_thread::get_id() == first_thread_;
  }

  void require_thread_level() const {
    if (allows_this_thread()) return;
    health_->report({Failure::Kind::config, kWrongMpiThread});
    health_->raise();
  }

  /// The trainer is now on the calling thread, which may therefore call MPI.
  void note_caller() noexcept { caller_.store(std::this_thread::get_id(), std::memory_order_relaxed); }

  /// Sets what `MPI_Finalize` does before the goodbye, if it comes while this lives.
  void before_finalize(std::function<void()> action) { before_finalize_ = std::move(action); }

  void require_open() const {
    if (is_open_) return;
    health_->report({Failure::Kind::config, "MPI_Finalize has been called, so this strategy can make no more calls"});
    health_->raise();
  }

 private:
  /// Each rank counts as a host, so all that passes between processes goes through `MpiStreams`.
  [[nodiscard]] static Topology topology_of(const MpiRoster& roster) {
    std::vector<Topology::Worker> workers;
    workers.reserve(roster.members.size());
    std::map<std::string, std::size_t> computers;
    for (const MpiRankInfo& member : roster.members) {
      const std::size_t computer = computers.try_emplace(member.host.data(), computers.size()).first->second;
      workers.push_back({member.host.data(), member.replicas, workers.size(), computer});
    }
    return Topology{std::move(workers)};
  }

  [[nodiscard]] static int find_largest_tag() {
    int* tag = nullptr;
    int is_set = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&tag), &is_set);
    return is_set != 0 ? *tag : 32'767;  // the least that the standard allows
  }

  [[nodiscard]] bool may_call_mpi() const noexcept {
    return own().is_thread_multiple || std::this_thread::get_id() == caller_.load();
  }

  static int on_deletion(MPI_Comm /*self*/, int /*key*/, void* link, void* /*unused*/) {
    static_cast<MpiLink*>(link)->close();
    return MPI_SUCCESS;
  }

  void close() noexcept {
    note_caller();
    if (before_finalize_) health_->fail_if_out_of_memory(before_finalize_);
    is_open_ = false;
    bool is_clean = notices_.close();
    for (MpiStreams& streams : streams_) is_clean &= streams.close();
    // MPI gives a freed communicator's identity to a later one, and with it any message that was never received.
    if (is_clean && !health_->failed()) MPI_Comm_free(&roster_.communicator);
  }

  MpiRoster roster_;
  Topology topology_;
  Health* health_;
  std::optional<std::size_t> shared_computer_;  // whose ranks may read our slots
  int largest_tag_ = find_largest_tag();
  MpiAllocations allocations_;
  std::mutex streams_mutex_;
  std::list<MpiStreams> streams_;
  MpiNotices notices_;
  bool is_funneled_ = is_mpi_funneled();
  std::thread::id first_thread_ = std::this_thread::get_id();
  std::atomic<std::thread::id> caller_{first_thread_};
  std::function<void()> before_finalize_;
  int key_ = MPI_KEYVAL_INVALID;
  bool is_open_ = true;
};

}  // namespace lockstep::detail
