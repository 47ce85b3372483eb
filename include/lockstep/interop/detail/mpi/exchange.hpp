// The transport between hosts, over MPI.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/cores.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/group_resources.hpp>
#include <lockstep/collectives/inter_host_exchange.hpp>
#include <lockstep/collectives/inter_host_operation.hpp>
#include <lockstep/collectives/inter_host_transport.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/interop/detail/mpi/link.hpp>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

namespace lockstep::detail {

/// A `Channel` over `MpiStreams`. MPI may move nothing while this rank computes, so bytes can stay `unsent`.
class MpiChannel final : public Channel {
 public:
  MpiChannel(MpiLink& link, MpiStreams& streams, const Settings& settings)
      : link_{&link},
        streams_{&streams},
        stalled_after_{std::min(
            {Duration{std::chrono::seconds{1}}, settings.liveness_timeout / 2, settings.progress_timeout / 2})} {}

  void begin() override {
    link_->require_thread_level();
    link_->note_caller();
    link_->require_open();
    asleep_since_.reset();
  }

  std::size_t send(std::size_t stream, std::span<const std::byte> head, std::span<const std::byte> body) override {
    return noted(streams_->send(stream, head, body));
  }

  std::size_t receive(std::size_t stream, std::span<std::byte> head, std::span<std::byte> body) override {
    return noted(streams_->from(stream).receive(head, body));
  }

  /// MPI has no way to sleep until a message comes, so this polls with a backoff.
  void sleep(Duration limit) override {
    if (!asleep_since_) asleep_since_ = Clock::now();
    const Duration waited = Clock::now() - *asleep_since_;
    link_->notices().exchange(waited >= stalled_after_);
    std::this_thread::sleep_for(std::min(limit, std::clamp<Duration>(waited / 100, kShortestSleep, kLongestSleep)));
  }

  void forget() override {}

  [[nodiscard]] std::optional<std::size_t> unsent() override { return streams_->unsent(); }

  [[nodiscard]] std::size_t slot_bytes() const override { return streams_->body_bytes(); }
  [[nodiscard]] std::span<const std::byte> peek(std::size_t stream) override { return streams_->from(stream).peek(); }
  void skip(std::size_t stream, std::size_t bytes) override { streams_->from(stream).skip(noted(bytes)); }
  [[nodiscard]] std::span<std::byte> room(std::size_t stream, std::size_t bytes) override {
    return streams_->room(stream, bytes);
  }

 private:
  static constexpr std::chrono::microseconds kShortestSleep{10};
  static constexpr std::chrono::milliseconds kLongestSleep{1};

  std::size_t noted(std::size_t moved) {
    if (moved != 0) asleep_since_.reset();
    return moved;
  }

  MpiLink* link_;
  MpiStreams* streams_;
  Duration stalled_after_;
  std::optional<TimePoint> asleep_since_;
};

/// The `InterHostTransport` of `MpiMirrored`.
class MpiTransport final : public InterHostTransport {
 public:
  MpiTransport(MpiLink& link, const Settings& settings) : link_{&link}, settings_{&settings} {}

  [[nodiscard]] std::unique_ptr<Channel> open(const Topology& /*job*/, const std::vector<StreamName>& names,
                                              std::size_t /*sockets*/) override {
    return std::make_unique<MpiChannel>(*link_, link_->open_streams(names), *settings_);
  }

  [[nodiscard]] std::unique_ptr<InterHostOperation> connect_leader(const InterHostContext& context,
                                                                   const Tuning& tuning) override {
    return make_inter_host_exchange(*this, context, tuning);
  }

  void note_allocation(const std::shared_ptr<std::byte>& memory, std::size_t bytes) override {
    link_->allocations().add(memory, bytes);
  }

 private:
  MpiLink* link_;
  const Settings* settings_;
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
  const bool is_crowded =
      settings.replicas > cores || on_this_host > static_cast<int>(std::thread::hardware_concurrency());
  auto group = std::make_unique<GroupResources>(
      link.topology(), link.roster().self,
      TuningInputs{.crowded = is_crowded, .segment = settings.segment_bytes, .algorithm = settings.algorithm});
  group->complete(std::make_shared<MpiTransport>(link, settings), health);
  return group;
}

}  // namespace lockstep::detail
