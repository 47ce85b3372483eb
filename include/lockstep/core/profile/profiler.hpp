// A worker's recorders, and the trace and the summary that are made from them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/core/error.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/fleet.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/profile/clock_map.hpp>
#include <lockstep/core/profile/company.hpp>
#include <lockstep/core/profile/summary.hpp>
#include <lockstep/core/profile/trace_file.hpp>
#include <lockstep/core/recorder.hpp>
#include <lockstep/core/status_lines.hpp>
#include <lockstep/core/text.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// What the chief has asked for, and so the whole job does.
struct Wishes {
  [[nodiscard]] static Wishes of(const Settings& settings) { return {!settings.trace.empty(), settings.summary}; }

  bool trace = false;
  bool summary = false;
};

/// The members that take a `Company` are collective. Those for one replica run on its thread, and the rest while no
/// replica does.
class Profiler {
 public:
  /// Gives the replicas their recorders, if anything needs them, so it comes before their endpoints and devices.
  /// Null unless there is a wish. @throws ConfigError, and fails the job, if the chief cannot write the trace.
  [[nodiscard, gnu::cold]] static std::unique_ptr<Profiler> make(const Site& site, Wishes wishes, StatusLines* status) {
    const bool is_wanted = wishes.trace || wishes.summary;
    for (int local_rank = 0; local_rank < site.settings->replicas && (is_wanted || status != nullptr); ++local_rank) {
      const auto recorder = site.health->activity(local_rank).recorder = std::make_shared<Recorder>();
      if (status != nullptr) status->watch(recorder);
    }
    return is_wanted ? std::make_unique<Profiler>(site, wishes) : nullptr;
  }

  [[gnu::cold]] Profiler(const Site& site, Wishes wishes)
      : site_{site}, wishes_{wishes}, replicas_(static_cast<std::size_t>(site.settings->replicas)) {
    if (!wishes.trace || site.worker != 0) return;
    path_ = site.settings->trace;
    if (file_.emplace(path_).refusal() == 0) return;
    site.health->report({Failure::Kind::config, refusal() + ". Name a file in a folder that exists on the chief."});
    site.health->raise();
  }
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  [[gnu::cold]] ~Profiler() = default;

  /// Once, when the devices are set up.
  [[gnu::cold]] void start(std::size_t local_rank, const Company& company) {
    Own& own = replicas_[local_rank];
    if (wishes_.trace) {
      own.clock.first = own.clock.last = read_clocks(company);
      own.origin = own.clock.first.at;
      company.broadcast(&own.origin, sizeof(own.origin), 0);
    }
    recorder(local_rank)
        .start({.trace_bytes = wishes_.trace ? trace_bytes() : 0, .call_slots = wishes_.summary ? call_slots() : 0});
    begin_stretch(local_rank);
  }

  /// The calling thread is about to drive this replica.
  [[gnu::cold]] void enter(std::size_t local_rank) {
    recorder(local_rank).enter();
    const bool is_first = !std::exchange(replicas_[local_rank].is_entered, true);
    if (is_first && !recorder(local_rank).has_calls()) begin_stretch(local_rank);
  }

  /// At the end of a run, when all its calls have ended.
  [[gnu::cold]] void collect(std::size_t local_rank, const Company& company) {
    Own& own = replicas_[local_rank];
    const Nanos now = nanos_now();
    const Recorder::Times times = recorder(local_rank).take_times();
    if (wishes_.summary) {
      const Summary summary{times, now - own.since, recorder(local_rank).blocked_until(now) - own.blocked, company};
      if (company.rank == 0) summary.log(site_.settings->log, *site_.topology);
    }
    if (wishes_.trace) collect_trace(local_rank, company);
    company.barrier();  // so that the chief has finished when any run returns
    begin_stretch(local_rank);
    own.is_entered = false;
    own.has_collected = true;
  }

  /// Whether the strategy's end should count as the end of a run. All workers agree, as they make the same calls.
  [[nodiscard]] bool is_due() {
    return !site_.health->failed() && std::uncaught_exceptions() <= exceptions_ &&
           (!replicas_.front().has_collected || recorder(0).has_calls());
  }

  /// Writes what this worker still holds, with no help from the others. Those have files of their own if
  /// `is_cut_short`.
  [[gnu::cold]] void salvage(bool is_cut_short) noexcept {
    if (!wishes_.trace || site_.health->in_child()) return;
    try {
      if (!file_ && is_cut_short && !site_.settings->trace.empty()) {
        file_.emplace(path_ = site_.settings->trace + ".worker-" + std::to_string(site_.worker) + ".json");
      }
      if (file_) write_local_events(is_cut_short);
    } catch (const std::exception&) {
      file_.reset();  // out of memory, and the file is whole as far as it goes
    }
  }

  /// Tells of an error that a destructor cannot throw.
  [[gnu::cold]] void give_up(const std::exception& error) const {
    warn(std::string{"the trace or the summary could not be gathered: "}.append(cause_of(error)));
  }

  /// The last thing that a strategy does with it.
  void finish() noexcept { salvage(std::uncaught_exceptions() > exceptions_ || recorder(0).has_calls()); }

 private:
  struct Own {
    ClockMap clock;
    Nanos origin = 0;
    Nanos since = 0;
    Nanos blocked = 0;              // as of `since`
    Recorder::Events on_their_way;  // kept until the chief has them
    bool is_entered = false;
    bool has_collected = false;
  };

  /// What comes before a replica's events.
  struct Parcel {
    ClockMap clock;
    std::uint64_t bytes = 0;
    std::uint64_t dropped = 0;
  };

  [[nodiscard]] Recorder& recorder(std::size_t local_rank) const {
    return *site_.health->activity(static_cast<int>(local_rank)).recorder;
  }

  /// A replica's part of what the whole job may keep.
  [[nodiscard]] std::size_t share_of(std::size_t whole) const {
    return std::bit_floor(whole / std::clamp<std::size_t>(static_cast<std::size_t>(site_.topology->size()), 8, 2048));
  }
  [[nodiscard]] std::size_t trace_bytes() const { return share_of(std::size_t{128} << 20U); }
  [[nodiscard]] std::size_t call_slots() const { return share_of(std::size_t{1} << 21U); }

  void begin_stretch(std::size_t local_rank) {
    Own& own = replicas_[local_rank];
    own.since = nanos_now();
    own.blocked = recorder(local_rank).blocked_until(own.since);
  }

  [[gnu::cold]] void collect_trace(std::size_t local_rank, const Company& company) {
    Own& own = replicas_[local_rank];
    Recorder::Events& events = own.on_their_way = recorder(local_rank).take_events();
    own.clock.last = read_clocks(company);
    ClockMap clock;
    std::uint64_t dropped = 0;
    std::string received;
    for (std::size_t rank = 0; rank < company.size; ++rank) {
      Parcel parcel{own.clock, events.bytes.size(), events.dropped};
      company.broadcast(&parcel, sizeof(parcel), rank);
      std::string& bytes = rank == company.rank ? events.bytes : received;
      bytes.resize(std::min<std::size_t>(parcel.bytes, trace_bytes()));
      company.broadcast(bytes.data(), bytes.size(), rank);
      // A worker has one clock, so its replicas get one map.
      const std::size_t worker = site_.topology->place(static_cast<int>(rank)).worker;
      if (std::cmp_equal(site_.topology->first_rank(worker), rank)) clock = parcel.clock;
      if (company.rank == 0) write_events(rank, clock, bytes, parcel.dropped);
      if (rank == company.rank) events = {};
      dropped += parcel.dropped;
    }
    own.clock.first = own.clock.last;
    if (company.rank != 0) return;
    flush();
    if (dropped != 0) warn("the trace lacks the end of this run: " + overflow(dropped));
  }

  [[gnu::cold]] void write_local_events(bool is_cut_short) {
    const auto first_rank = static_cast<std::size_t>(site_.topology->first_rank(site_.worker));
    const bool has_news = is_cut_short && !std::exchange(has_told_of_end_, true);
    for (std::size_t local_rank = 0; local_rank < replicas_.size(); ++local_rank) {
      for (const auto& events :
           {std::exchange(replicas_[local_rank].on_their_way, {}), recorder(local_rank).take_events()}) {
        if (events.bytes.empty()) continue;
        write_events(first_rank + local_rank, replicas_.front().clock, events.bytes, events.dropped);
      }
    }
    if (has_news) {
      file_->note(site_.health->failed() ? "the job failed: " + site_.health->cause().message
                                         : "an exception ended this");
    }
    flush();
    if (has_news && file_->refusal() == 0 && site_.topology->workers().size() > 1) {
      warn("the run was cut short, so each worker writes its own part of the trace; this one's is in " +
           path_in_quotes(path_));
    }
  }

  [[gnu::cold]] void write_events(std::size_t rank, const ClockMap& clock, std::string_view bytes,
                                  std::uint64_t dropped) {
    const std::string name = site_.topology->replica_name(static_cast<int>(rank));
    file_->begin_replica(rank, name, clock, replicas_.front().origin);
    file_->add(bytes);
    if (dropped != 0) file_->note(name + ": " + overflow(dropped));
  }

  [[nodiscard, gnu::cold]] std::string overflow(std::uint64_t dropped) const {
    return std::to_string(dropped)
        .append(" later events were dropped, as a replica keeps ")
        .append(std::to_string(trace_bytes() >> 10U))
        .append(" KiB of them in one run");
  }

  [[gnu::cold]] void flush() {
    file_->flush();
    if (file_->refusal() != 0 && !std::exchange(has_told_of_refusal_, true)) warn(refusal());
  }

  [[nodiscard, gnu::cold]] std::string refusal() const {
    return "cannot write the trace " + path_in_quotes(path_) + " (LOCKSTEP_TRACE): " + error_text(file_->refusal());
  }

  [[gnu::cold]] void warn(const std::string& message) const {
    write_log(site_.settings->log, LogLevel::warning, message);
  }

  Site site_;
  Wishes wishes_;
  int exceptions_ = std::uncaught_exceptions();
  std::vector<Own> replicas_;
  std::string path_;
  std::optional<TraceFile> file_;  // in the chief's worker, and in others once they are cut short
  bool has_told_of_end_ = false;
  bool has_told_of_refusal_ = false;
};

}  // namespace lockstep::detail
