// A worker's recorders, and the trace and the summary that are made from them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/detail/worker_context.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/profile/clock_map.hpp>
#include <lockstep/profile/summary.hpp>
#include <lockstep/profile/trace_file.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// What the chief has asked for, and so the whole job does.
struct ProfileOptions {
  [[nodiscard]] static ProfileOptions of(const Settings& settings) {
    return {!settings.trace.empty(), settings.summary};
  }

  [[nodiscard]] bool any() const noexcept { return trace || summary; }

  bool trace = false;
  bool summary = false;
};

/// Gathers a worker's records into the trace and the summary. The members that take a replica are collective. Those for
/// one replica run on its thread, and the rest while no replica does.
class Profiler {
 public:
  /// @throws ConfigError, and fails the job, if the chief cannot write the trace.
  [[gnu::cold]] Profiler(const WorkerContext& worker, ProfileOptions options,
                         const std::vector<std::shared_ptr<Recorder>>& recorders)
      : worker_{worker}, options_{options}, recorders_{recorders}, replicas_(recorders.size()) {
    if (!options.trace || worker.worker != 0) return;
    path_ = worker.settings->trace;
    if (file_.emplace(path_).refusal() == 0) return;
    worker.health->report({Failure::Kind::config, refusal() + ". Name a file in a folder that exists on the chief."});
    worker.health->raise();
  }
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  [[gnu::cold]] ~Profiler() = default;

  /// Once, when the devices are set up.
  [[gnu::cold]] void start(std::size_t local_rank, const ErasedReplica& replica) {
    ReplicaRecords& own = replicas_[local_rank];
    if (options_.trace) {
      own.clock.first = own.clock.last = read_clocks(replica);
      own.origin = own.clock.first.at;
      replica.broadcast(std::span{&own.origin, 1}, 0, Purpose::profile);
    }
    recorder(local_rank)
        .start({.trace_bytes = options_.trace ? trace_bytes() : 0, .call_slots = options_.summary ? call_slots() : 0});
    begin_interval(local_rank);
  }

  /// The calling thread is about to drive this replica.
  [[gnu::cold]] void enter(std::size_t local_rank) {
    recorder(local_rank).enter();
    const bool is_first = !std::exchange(replicas_[local_rank].is_entered, true);
    if (is_first && !recorder(local_rank).has_calls()) begin_interval(local_rank);
  }

  /// At the end of a run, when all its calls have ended.
  [[gnu::cold]] void collect(std::size_t local_rank, const ErasedReplica& replica) {
    ReplicaRecords& own = replicas_[local_rank];
    const Nanos now = nanos_now();
    const Recorder::Times times = recorder(local_rank).take_times();
    if (options_.summary) {
      const Summary summary{times, now - own.since, recorder(local_rank).blocked_until(now) - own.blocked, replica};
      if (replica.rank() == 0) summary.log(worker_.settings->log, *worker_.topology);
    }
    if (options_.trace) collect_trace(local_rank, replica);
    replica.barrier(Purpose::profile);  // so that the chief has finished when any run returns
    begin_interval(local_rank);
    own.is_entered = false;
    own.has_collected = true;
  }

  /// Writes what this worker still holds, with no help from the others. Those have files of their own if
  /// `is_cut_short`.
  [[gnu::cold]] void write_partial(bool is_cut_short) noexcept {
    if (!options_.trace || worker_.health->in_child()) return;
    try {
      if (!file_ && is_cut_short && !worker_.settings->trace.empty()) {
        file_.emplace(path_ = worker_.settings->trace + ".worker-" + std::to_string(worker_.worker) + ".json");
      }
      if (file_) write_local_events(is_cut_short);
    } catch (const std::exception&) {
      file_.reset();  // out of memory, and the file is whole as far as it goes
    }
  }

  /// The last thing that a strategy does with it. Calls that were made outside any run are ended by `end_run`.
  [[gnu::cold]] void finish(FunctionRef<void()> end_run) noexcept {
    try {
      if (is_due()) end_run();
    } catch (const std::exception& error) {
      try_allocating([&] { warn(text("the trace or the summary could not be gathered: ", cause_of(error))); });
    }
    write_partial(std::uncaught_exceptions() > exceptions_ || recorder(0).has_calls());
  }

 private:
  struct ReplicaRecords {
    ClockMap clock;
    Nanos origin = 0;
    Nanos since = 0;
    Nanos blocked = 0;        // as of `since`
    Recorder::Events unsent;  // kept until the chief has them
    bool is_entered = false;
    bool has_collected = false;
  };

  /// What comes before a replica's events.
  struct EventsHeader {
    ClockMap clock;
    std::uint64_t bytes = 0;
    std::uint64_t dropped = 0;
  };

  /// Whether the strategy's end should count as the end of a run. All workers agree, as they make the same calls.
  [[nodiscard]] bool is_due() {
    return !worker_.health->failed() && std::uncaught_exceptions() <= exceptions_ &&
           (!replicas_.front().has_collected || recorder(0).has_calls());
  }

  [[nodiscard]] Recorder& recorder(std::size_t local_rank) const { return *recorders_[local_rank]; }

  /// A replica's part of what the whole job may keep.
  [[nodiscard]] std::size_t share_of(std::size_t whole) const {
    return std::bit_floor(whole / std::clamp<std::size_t>(static_cast<std::size_t>(worker_.topology->size()), 8, 2048));
  }
  [[nodiscard]] std::size_t trace_bytes() const { return share_of(std::size_t{128} << 20U); }
  [[nodiscard]] std::size_t call_slots() const { return share_of(std::size_t{1} << 21U); }

  void begin_interval(std::size_t local_rank) {
    ReplicaRecords& own = replicas_[local_rank];
    own.since = nanos_now();
    own.blocked = recorder(local_rank).blocked_until(own.since);
  }

  [[gnu::cold]] void collect_trace(std::size_t local_rank, const ErasedReplica& replica) {
    ReplicaRecords& own = replicas_[local_rank];
    Recorder::Events& events = own.unsent = recorder(local_rank).take_events();
    own.clock.last = read_clocks(replica);
    ClockMap clock;
    std::uint64_t dropped = 0;
    std::string received;
    for (std::size_t rank = 0; rank < replica.size(); ++rank) {
      EventsHeader header{own.clock, events.bytes.size(), events.dropped};
      replica.broadcast(std::span{&header, 1}, rank, Purpose::profile);
      std::string& bytes = rank == replica.rank() ? events.bytes : received;
      bytes.resize(std::min<std::size_t>(header.bytes, trace_bytes()));
      replica.broadcast(std::span{bytes}, rank, Purpose::profile);
      // A worker has one clock, so its replicas get one map.
      const std::size_t worker = worker_.topology->place(static_cast<int>(rank)).worker;
      if (std::cmp_equal(worker_.topology->first_rank(worker), rank)) clock = header.clock;
      if (replica.rank() == 0) write_events(rank, clock, bytes, header.dropped);
      if (rank == replica.rank()) events = {};
      dropped += header.dropped;
    }
    own.clock.first = own.clock.last;
    if (replica.rank() != 0) return;
    flush();
    if (dropped != 0) warn("the trace lacks the end of this run: " + overflow(dropped));
  }

  [[gnu::cold]] void write_local_events(bool is_cut_short) {
    const auto first_rank = static_cast<std::size_t>(worker_.topology->first_rank(worker_.worker));
    const bool has_news = is_cut_short && !std::exchange(has_told_of_end_, true);
    for (std::size_t local_rank = 0; local_rank < replicas_.size(); ++local_rank) {
      for (const auto& events : {std::exchange(replicas_[local_rank].unsent, {}), recorder(local_rank).take_events()}) {
        if (events.bytes.empty()) continue;
        write_events(first_rank + local_rank, replicas_.front().clock, events.bytes, events.dropped);
      }
    }
    if (has_news) {
      file_->note(worker_.health->failed() ? "the job failed: " + worker_.health->cause().message
                                           : "an exception ended this");
    }
    flush();
    if (has_news && file_->refusal() == 0 && worker_.topology->workers().size() > 1) {
      warn("the run was cut short, so each worker writes its own part of the trace; this one's is in " +
           path_in_quotes(path_));
    }
  }

  [[gnu::cold]] void write_events(std::size_t rank, const ClockMap& clock, std::string_view bytes,
                                  std::uint64_t dropped) {
    const std::string name = worker_.topology->replica_name(static_cast<int>(rank));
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
    write_log(worker_.settings->log, LogLevel::warning, message);
  }

  WorkerContext worker_;
  ProfileOptions options_;
  std::vector<std::shared_ptr<Recorder>> recorders_;
  int exceptions_ = std::uncaught_exceptions();
  std::vector<ReplicaRecords> replicas_;
  std::string path_;
  std::optional<TraceFile> file_;  // in the chief's worker, and in others once they are cut short
  bool has_told_of_end_ = false;
  bool has_told_of_refusal_ = false;
};

}  // namespace lockstep::detail
