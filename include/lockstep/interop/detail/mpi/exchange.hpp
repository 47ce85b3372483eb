// The algorithms between hosts, over MPI.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/cores.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/endpoint.hpp>
#include <lockstep/collectives/inter_host_exchange.hpp>
#include <lockstep/collectives/inter_host_operation.hpp>
#include <lockstep/collectives/shared_workspace.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/interop/detail/mpi/link.hpp>
#include <memory>
#include <optional>
#include <span>
#include <thread>

namespace lockstep::detail {

/// The streams as a `Channel`. `MpiExchange` does the sleeping.
struct MpiChannel {
  [[nodiscard]] std::size_t send(std::size_t host, std::span<const std::byte> head,
                                 std::span<const std::byte> body) const {
    return streams->send(host, head, body);
  }
  [[nodiscard]] std::size_t receive(std::size_t host, std::span<std::byte> head, std::span<std::byte> body) const {
    return streams->receive(host, head, body);
  }
  static void begin() {}
  static void forget() {}
  static void sleep(Duration /*limit*/) {}

  MpiStreams* streams;
};

/// The `InterHostOperation` over MPI. An exchange ends only when its sends have, since MPI may move nothing while this
/// rank computes.
class MpiExchange final : public InterHostOperation {
 public:
  MpiExchange(MpiLink& link, const Tuning& tuning, const Settings& settings, Health& health)
      : link_{&link},
        exchange_{InterHostContext{&link.topology(), link.roster().self, &health}, tuning, MpiChannel{&link.streams()}},
        stalled_after_{std::min(
            {Duration{std::chrono::seconds{1}}, settings.liveness_timeout / 2, settings.progress_timeout / 2})} {}

  void start(const Exchange& exchange, Descriptor& call) override {
    link_->require_thread_level();
    link_->note_caller();
    link_->require_open();
    pending_rank_.reset();
    asleep_since_.reset();
    exchange_.start(exchange, call);
  }

  Progress advance() override {
    const Progress progress = pending_rank_ ? Progress::done : exchange_.advance();
    if (progress == Progress::moved) asleep_since_.reset();
    if (progress != Progress::done) return progress;
    pending_rank_ = link_->streams().pending_rank();
    return pending_rank_ ? Progress::blocked : Progress::done;
  }

  /// MPI has no way to sleep until a message comes, so this polls with a backoff.
  void sleep(Duration limit) override {
    if (!asleep_since_) asleep_since_ = Clock::now();
    const Duration waited = Clock::now() - *asleep_since_;
    link_->notices().exchange(waited >= stalled_after_);
    std::this_thread::sleep_for(std::min(limit, std::clamp<Duration>(waited / 100, kShortestSleep, kLongestSleep)));
  }

  [[nodiscard]] int awaited() const override {
    return pending_rank_ ? link_->topology().first_rank(*pending_rank_) : exchange_.awaited();
  }

 private:
  static constexpr std::chrono::microseconds kShortestSleep{10};
  static constexpr std::chrono::milliseconds kLongestSleep{1};

  MpiLink* link_;
  InterHostExchange<MpiChannel> exchange_;
  Duration stalled_after_;
  std::optional<std::size_t> pending_rank_;  // set once only sends are left
  std::optional<TimePoint> asleep_since_;
};

[[nodiscard]] inline std::unique_ptr<GroupResources> make_mpi_group(MpiLink& link, const Settings& settings,
                                                                    Health& health) {
  const std::size_t ranks = link.roster().members.size();
  const int cores = usable_cores();
  if (settings.replicas > cores) {
    write_log(settings.log, LogLevel::warning,
              text("MPI rank ", link.roster().self, " has ", settings.replicas, " replicas on ", counted(cores, "core"),
                   ". If the launcher has bound it, try mpirun --bind-to none"));
  }
  if (ranks == 1) return make_thread_group(settings, cores);
  int on_this_host = 0;
  for (const MpiRankInfo& member : link.roster().members) {
    if (member.host == link.own().host) on_this_host += member.replicas;
  }
  const auto members = static_cast<std::size_t>(settings.replicas);
  const Tuning tuning = tune(
      {.members = members,
       .hosts = ranks,
       .crowded = settings.replicas > cores || on_this_host > static_cast<int>(std::thread::hardware_concurrency()),
       .segment = settings.segment_bytes,
       .algorithm = settings.algorithm});
  auto group = std::make_unique<GroupResources>(
      GroupResources{.topology = link.topology(),
                     .worker = link.roster().self,
                     .tuning = tuning,
                     .workspace = allocate_private(SharedWorkspace::bytes_for(members, tuning, true))});
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    if (link.roster().members[rank].host == link.own().host) group->colocated.push_back(rank);
  }
  group->inter_host = std::make_unique<MpiExchange>(link, group->tuning, settings, health);
  return group;
}

}  // namespace lockstep::detail
