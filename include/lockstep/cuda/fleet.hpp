// A worker's GPUs from set-up to teardown. This is what brings in the kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <exception>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/environment.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/fleet.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cuda/connect.hpp>
#include <lockstep/cuda/device.hpp>
#include <lockstep/cuda/engine.hpp>
#include <lockstep/cuda/errand.hpp>
#include <lockstep/cuda/inventory.hpp>
#include <lockstep/cuda/kernels/launch.hpp>
#include <lockstep/cuda/local_barrier.hpp>
#include <lockstep/cuda/nccl_text.hpp>
#include <lockstep/cuda/placement.hpp>
#include <lockstep/cuda/seat.hpp>
#include <lockstep/cuda/watchdog.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// `PlainFleet` documents the public members.
class GpuFleet {
 public:
  static void require(const Settings& settings) {
    const int gpus = require_gpus();
    const std::string seen = text(", but this process sees ", counted(gpus, "GPU"), visibility_note());
    for (const int ordinal : settings.devices) {
      if (ordinal >= 0 && ordinal < gpus) continue;
      throw ConfigError{text("the option devices lists GPU ", ordinal, seen, "; they are numbered from 0")};
    }
    if (settings.devices.empty() && settings.replicas > gpus) {
      throw ConfigError{text("the option replicas is ", settings.replicas, seen,
                             ". To put several replicas on one GPU, list it in the option devices: {0, 0}")};
    }
  }

  explicit GpuFleet(const Site& site)
      : site_{site},
        members_(static_cast<std::size_t>(site.settings->replicas)),
        slots_(members_.size()),
        watchdog_{site, watched()} {}
  GpuFleet(const GpuFleet&) = delete;
  GpuFleet& operator=(const GpuFleet&) = delete;

  /// Lets the collectives end, then frees everything on threads that can be abandoned.
  ~GpuFleet() {
    std::vector<Errand> errands;
    try {
      drain();
      const bool is_free = watchdog_.stop();
      for (Member& member : members_) errands.push_back(release(member));
      // A peer on this host that has yet to end holds NCCL's teardown up, and that is no fault.
      if (is_free) static_cast<void>(all_end_within(errands, site_.settings->liveness_timeout));
    } catch (const std::exception&) {
      for (Member& member : members_) {  // no thread to be had, so the rest is freed on this one
        if (member.watched) member.watched->in_flight.stop();
      }
    }
  }

  template <Endpoint Host>
  void connect(Host& host) {
    Seat seat{site_, host.local_rank(), [&host](const Request& request) { execute_as<void>(host, request); }};
    Member& member = members_[static_cast<std::size_t>(host.local_rank())];
    const std::vector<GpuOffer> offers = seat.gather(offer_of(seat), Purpose::device_set_up);
    std::optional<Placement> placement;
    try {
      placement.emplace(offers, seat.topology());
    } catch (const ConfigError& error) {
      seat.fail(Failure::Kind::config, std::string{cause_of(error)});
    }
    seat.or_fail([&] {
      open(member, seat, placement->ordinal(seat.rank()));
      Connector{*member.device.engine_, *placement, slots_}.connect();
    });
  }

  [[nodiscard]] Cuda& device(std::size_t local_rank) { return members_[local_rank].device; }

  /// "2 CUDA replicas (GPU 0: NVIDIA H100, GPU 1: NVIDIA H100; NCCL 2.28.9)".
  [[nodiscard]] std::string describe() const {
    std::string gpus;
    for (const Member& member : members_) {
      const int ordinal = member.device.ordinal();
      gpus += text(gpus.empty() ? "" : ", ", "GPU ", ordinal, ": ", properties_of(ordinal).name);
    }
    const bool by_peers = members_.front().device.engine_->uses_peer_kernel();
    return text(counted(members_.size(), "CUDA replica"), " (", gpus, "; ",
                by_peers ? "the peer-to-peer kernel in place of " : "", nccl_name(nccl_version()), ")");
  }

  void enter(std::size_t local_rank) { check(cudaSetDevice(device(local_rank).ordinal()), "cudaSetDevice"); }

  void end_run(std::size_t local_rank) {
    const OnGpu current = device(local_rank).enter_job();
    device(local_rank).engine_->end_run();
  }

  /// Peers count on what this worker has enqueued. An exception that is on its way out is not held up for long.
  void drain() {
    const bool unwinds = std::uncaught_exceptions() > exceptions_;
    const Duration limit = unwinds ? site_.settings->liveness_timeout : Duration::max();  // the watchdog has its own
    for (const Member& member : members_) {
      if (!member.poller) continue;
      const Seat& seat = member.device.engine_->seat();
      try {
        if (seat.wait_until(limit, [&] { return !member.watched->in_flight.state().oldest; })) continue;
        seat.fail(Failure::Kind::replica_failed,
                  text(seat.name(), " is ending with an exception, and its collectives have not ended in ", limit));
      } catch (const Error&) {
        return;  // the watchdog aborts, and says why
      }
    }
  }

 private:
  struct Member {
    Member() = default;

    Cuda device;
    std::shared_ptr<Watched> watched = std::make_shared<Watched>();
    std::optional<Errand> poller;
  };

  [[nodiscard]] std::vector<std::shared_ptr<Watched>> watched() const {
    std::vector<std::shared_ptr<Watched>> all;
    all.reserve(members_.size());
    for (const Member& member : members_) all.push_back(member.watched);
    return all;
  }

  [[nodiscard]] static GpuOffer offer_of(const Seat& seat) {
    const Settings& settings = seat.settings();
    GpuOffer offer{.visible = require_gpus(),
                   .nccl_version = nccl_version(),
                   .checks_calls = settings.gpu.check_calls ? 1 : 0,
                   .nccl_host = digest_of(process_environment("NCCL_HOSTID").value_or(""))};
    if (!settings.devices.empty()) offer.asked = settings.devices[static_cast<std::size_t>(seat.local_rank())];
    for (int ordinal = 0; ordinal < offer.visible; ++ordinal) {
      offer.gpus[static_cast<std::size_t>(ordinal)] = digest_of(properties_of(ordinal).uuid.bytes);
    }
    return offer;
  }

  void open(Member& member, const Seat& seat, int ordinal) {
    check(cudaSetDevice(ordinal), text("opening GPU ", ordinal));
    member.watched->abort_switch.bind(ordinal);
    const KernelTable kernels = Launcher::table();
    kernels.preload();
    member.device.engine_ = std::make_unique<Engine>(seat, ordinal, member.watched, barrier_, kernels);
    member.device.norm_ = std::make_unique<NormScratch>();
    member.poller.emplace([watched = member.watched, ordinal] { watched->in_flight.poll(ordinal); });
  }

  [[nodiscard]] Errand release(Member& member) const {
    member.watched->in_flight.stop();
    return Errand{[limit = site_.settings->liveness_timeout, watched = std::move(member.watched),
                   poller = std::move(member.poller), engine = std::move(member.device.engine_),
                   norm = std::move(member.device.norm_)]() mutable {
      if (poller) static_cast<void>(poller->ends_within(limit / 2));
      poller.reset();  // before the rest, which may never return
      if (engine) static_cast<void>(cudaSetDevice(engine->ordinal()));
      watched->communicator.close(limit / 2);
    }};
  }

  Site site_;
  int exceptions_ = std::uncaught_exceptions();
  std::vector<Member> members_;
  LocalBarrier barrier_;
  std::vector<PeerSlot> slots_;
  Watchdog watchdog_;
};

}  // namespace lockstep::detail
