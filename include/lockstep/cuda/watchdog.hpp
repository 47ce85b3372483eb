// The thread that gives work on the GPUs a deadline, and frees the GPUs when the job has failed.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/fleet.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/progress_meter.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cuda/abort_switch.hpp>
#include <lockstep/cuda/communicator.hpp>
#include <lockstep/cuda/errand.hpp>
#include <lockstep/cuda/in_flight.hpp>
#include <lockstep/cuda/nccl_text.hpp>
#include <lockstep/cuda/vigil.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// What other threads see of one replica's GPU. They may be abandoned, so they share it.
struct Watched {
  Communicator communicator;
  InFlight in_flight;
  AbortSwitch abort_switch;
  Vigil vigil;
};

/// One for each worker. A replica's own thread may sit in the user's `cudaMemcpy` behind a collective that will never
/// end, so it cannot be the one to abort. This thread makes no CUDA call, so the driver cannot hold it up.
class Watchdog {
 public:
  Watchdog(const Site& site, const std::vector<std::shared_ptr<Watched>>& replicas) : site_{site} {
    const ProgressMeter progress{site.health->sections(), site.settings->progress_timeout, Clock::now()};
    for (const auto& watched : replicas) {
      watches_.push_back({.watched = watched, .standing = progress});
      aborts_.emplace_back([watched] {
        if (!watched->abort_switch.await()) return;
        watched->communicator.abort();
      });
    }
    thread_ = std::thread{[this] { serve(); }};
  }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { static_cast<void>(stop()); }

  /// If the job has failed, this returns once the communicators are aborted. False if that is stuck.
  [[nodiscard]] bool stop() {
    {
      const std::scoped_lock lock{mutex_};
      stopped_ = true;
    }
    changed_.notify_all();
    if (thread_.joinable()) thread_.join();
    watches_.clear();
    return !is_stuck_;
  }

 private:
  static constexpr std::chrono::milliseconds kTick{20};

  /// How long each thing has been so for the oldest launch of one replica.
  struct Watch {
    std::shared_ptr<Watched> watched;
    InFlight::Ticket finished = 0;
    ProgressMeter standing;
    SilenceMeter deserted{Clock::now()};
    SilenceMeter broken{Clock::now()};
  };

  void serve() {
    block_signals();
    while (pause() && !site_.health->failed()) {
      site_.health->listen();
      for (std::size_t local_rank = 0; local_rank < watches_.size(); ++local_rank) {
        if (const auto failure = judge(local_rank, Clock::now())) site_.health->report(*failure);
      }
    }
    const bool has_failed = site_.health->failed();
    // Asked first, since another worker's abort may end them meanwhile.
    bool spoils = has_collectives_in_flight();
    if (has_failed && site_.topology->workers().size() > 1) std::this_thread::sleep_for(Vigil::kHoldOfAbort);
    spoils |= has_collectives_in_flight();
    // All at once, because one communicator's abort may wait for the others of its host.
    for (const Watch& watch : watches_) watch.watched->abort_switch.decide(has_failed);
    if (has_failed && spoils) {
      // The user's own synchronising calls will now return as if all were well, and may be the last that a program
      // makes.
      warn(text("the job has failed, so the collectives on this worker's GPUs may end with garbage. The cause: ",
                site_.health->cause().message));
    }
    is_stuck_ = !all_end_within(aborts_, site_.settings->liveness_timeout) && has_failed;
    if (is_stuck_) report_stuck(site_.health->cause().message);
  }

  [[nodiscard]] bool has_collectives_in_flight() const {
    return std::ranges::any_of(watches_,
                               [](const Watch& watch) { return watch.watched->in_flight.state().oldest.has_value(); });
  }

  [[nodiscard]] bool pause() {
    std::unique_lock lock{mutex_};
    return !changed_.wait_for(lock, kTick, [this] { return stopped_; });
  }

  [[nodiscard]] static bool lasts(bool holds, SilenceMeter& meter, TimePoint now, Duration limit) {
    if (!holds) meter.heard(now);
    return holds && meter.tick(now, 5 * kTick) >= limit;
  }

  [[nodiscard]] std::optional<Failure> judge(std::size_t local_rank, TimePoint now) {
    Watch& watch = watches_[local_rank];
    watch.watched->vigil.tick(now);
    const Settings& settings = *site_.settings;
    const InFlight::State state = watch.watched->in_flight.state();
    const bool stands = std::exchange(watch.finished, state.finished) == state.finished && state.oldest;
    const auto departure = site_.health->departure();
    const auto error = stands ? watch.watched->communicator.error() : std::nullopt;
    const auto name = [&] {
      return site_.topology->replica_name(site_.topology->first_rank(site_.worker) + static_cast<int>(local_rank));
    };
    const auto position = [&] {
      // Only calls that were compared have a number.
      const std::string number = settings.gpu.check_calls ? text("collective #", state.oldest->number, ", ") : "";
      return text(name(), " has enqueued ", number, describe(*state.oldest));
    };

    if (!state.fault.empty()) return Failure{Failure::Kind::system, text(name(), ": ", state.fault)};
    if (lasts(error.has_value(), watch.broken, now, grace_for(error.value_or(ncclSuccess), site_)))
      return nccl_failure(*error, position());
    // A worker that has ended one of our launches has seen all GPUs begin it. The user's own may only send.
    const bool may_be_served = stands && settings.gpu.check_calls && state.oldest->purpose == Purpose::native_call;
    if (lasts(stands && departure && !may_be_served, watch.deserted, now, settings.liveness_timeout)) {
      return Failure{Failure::Kind::peer_lost,
                     text(position(), ", but it has not ended ", settings.liveness_timeout, " after ",
                          site_.topology->worker_name(static_cast<std::size_t>(departure->worker)),
                          " left the job. That worker's own output may say why it stopped.")};
    }
    if (!stands) watch.standing.moved(now);
    if (!watch.standing.runs_out(now, 5 * kTick)) return std::nullopt;
    return Failure{Failure::Kind::timeout,
                   text(position(), ", but it has not ended in ", watch.standing.limit(), ". ",
                        settings.gpu.check_calls ? "All replicas have enqueued it"
                                                 : "Replicas may have made different calls, which the option "
                                                   "gpu.check_calls would name. If not",
                        ", either a kernel ahead of it on some replica's stream is still running (if it is only slow, "
                        "raise ",
                        watch.standing.setting(), "), or no data gets through. ", kNcclNetworkHint)};
  }

  void report_stuck(const std::string& cause) const {
    warn(text("NCCL has not let go of the GPU ", site_.settings->liveness_timeout,
              " after the job failed, so a thread ",
              "that waits for the GPU may never wake; end this process. The cause: ", cause));
    if (site_.settings->gpu.on_stuck) site_.settings->gpu.on_stuck(cause);
  }

  void warn(const std::string& message) const { write_log(site_.settings->log, LogLevel::warning, message); }

  Site site_;
  std::vector<Watch> watches_;
  std::vector<Errand> aborts_;
  bool is_stuck_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
