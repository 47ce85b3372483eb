// The chief's background thread, which feeds the `BatchScheduler` and carries out its actions.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/signals.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/library_thread.hpp>
#include <lockstep/net/ps_transport.hpp>
#include <lockstep/roles/detail/ps/batch_scheduler.hpp>
#include <lockstep/roles/detail/ps/job.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <lockstep/roles/detail/ps/search_relay.hpp>
#include <map>
#include <new>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// The chief's server of batches. It keeps the job's progress limit, and ends the ps tasks when the chief's worker, and
/// all others, have finished.
class Dispatcher {
 public:
  explicit Dispatcher(PsJob& job) : job_{&job}, scheduler_{rules_of(job)}, transport_{job.make_transport()} {
    for (std::size_t task = 0; task < job.plan().addresses.size(); ++task) active_.insert(task);
    transport_.listen();
    for (std::size_t server = 0; server < job.map.servers(); ++server) {
      transport_.dial(job.task_of(server), PsTransport::Caller::dispatcher);
      transport_.send(job.task_of(server), job.hello());
    }
  }
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() {
    is_abandoned_.store(true);
    if (thread_.joinable()) thread_.join();
  }

  /// For the chief's worker to connect to, before `start`.
  [[nodiscard]] PsTransport& transport() noexcept { return transport_; }

  void start() {
    thread_ =
        start_thread("the chief's dispatcher", [this] { job_->health.fail_if_out_of_memory([this] { serve(); }); });
  }

  /// Until the job has ended or failed.
  void wait() { thread_.join(); }

 private:
  /// Worth a warning even if no worker waits for it.
  static constexpr std::chrono::minutes kLongStep{1};

  [[nodiscard]] static BatchScheduler::Rules rules_of(const PsJob& job) {
    BatchScheduler::Rules rules{.workers = job.workers(),
                                .max_staleness = job.training.max_staleness,
                                .saves = !job.training.checkpoints.empty(),
                                .save_every = job.training.checkpoint_every,
                                .least_timeout = job.settings.first_stall_warning()};
    if (job.training.gradients_per_step)
      rules.gradients_per_step = static_cast<std::size_t>(*job.training.gradients_per_step);
    return rules;
  }

  [[nodiscard]] Duration tick_interval() const { return job_->plan().heartbeat_interval() + kHealthCheckInterval; }

  /// The `BatchScheduler`'s clock. It stands still while this process is stopped, so no batch becomes overdue
  /// meanwhile.
  [[nodiscard]] TimePoint running_time() { return TimePoint{running_.tick(Clock::now(), tick_interval())}; }

  void serve() {
    block_signals();
    try {
      while (!active_.empty() && !is_abandoned_.load() && !job_->health.failed()) turn();
    } catch (const std::bad_alloc&) {
      job_->health.report({Failure::Kind::system, text(job_->plan().name(0), " failed: ", kOutOfMemory)});
    } catch (const std::exception& error) {
      job_->health.report({Failure::Kind::system, text(job_->plan().name(0), " failed: ", cause_of(error))});
    }
  }

  void turn() {
    if (auto event = transport_.receive(kHealthCheckInterval)) {
      try {
        if (!event->message) {
          handle_disconnect(event->from, event->why);
        } else if (is(*event->message, PsMessageType::finished)) {
          remove_task(event->from);
        } else {
          handle(event->from, *event->message);
        }
      } catch (const MalformedMessage&) {
        transport_.disconnect(event->from, "it sent a malformed message");
      }
    }
    if (job_->health.failed()) return;
    expire_disconnected();
    require_disks();
    for (const BatchScheduler::Action& action : scheduler_.take_actions(running_time()))
      std::visit([this](const auto& each) { perform(each); }, action);
    if (!active_.empty() && *active_.begin() >= job_->workers() && !std::exchange(has_ended_, true))
      tell_servers(make_message(PsMessageType::end));
    keep_deadline();
  }

  void handle(std::size_t worker, PsMessage& message) {
    if (worker >= job_->workers()) throw MalformedMessage{};
    if (relay_.handle(worker, message)) return note_progress();
    if (is(message, PsMessageType::hello)) {
      if (!job_->agrees_with(message)) transport_.send(worker, make_message(PsMessageType::other_model));
      disconnected_.erase(worker);
      if (has_ended_) return transport_.disconnect(worker, "the job has ended");
      active_.insert(worker);
    } else if (is(message, PsMessageType::next_batch)) {
      digests_[worker] = record_of<Digest>(message).value;
      check_digests();
      scheduler_.asked(worker, running_time());
    } else if (is(message, PsMessageType::pushed)) {
      const auto [serial, version] = record_of<PushReport>(message);
      const bool counts = scheduler_.pushed(worker, serial, version, running_time());
      transport_.send(worker, make_message(PsMessageType::reply, PushResult{counts}));
    } else if (is(message, PsMessageType::stop)) {
      scheduler_.stop();
    } else if (is(message, PsMessageType::start) && worker == 0) {
      const auto plan = record_of<TrainingPlan>(message);
      chiefs_digest_ = plan.digest;
      check_digests();
      scheduler_.start(plan);
    } else if (is(message, PsMessageType::saved) && worker == 0) {
      scheduler_.saved();
    } else {
      throw MalformedMessage{};
    }
  }

  /// To go on without a worker's disk might be to start behind the newest checkpoint.
  void require_disks() const {
    const auto lost = relay_.awaited([this](std::size_t worker) { return active_.contains(worker); });
    if (!lost) return;
    job_->fail(Failure::Kind::peer_lost,
               text(job_->plan().name(*lost), " was lost while the job looked for its newest checkpoint, which that ",
                    "worker may have. Start the job again."));
  }

  void check_digests() {
    if (!chiefs_digest_) return;
    for (const auto& [worker, digest] : std::exchange(digests_, {})) {
      if (digest != *chiefs_digest_) transport_.send(worker, make_message(PsMessageType::other_batches));
    }
  }

  /// A task that fails closes its link too, and its failure may arrive later, over the control plane. So a worker's
  /// batch is reassigned at once, but the job cannot end yet.
  void handle_disconnect(std::size_t task, const std::string& why) {
    if (!active_.contains(task) || job_->health.failed()) return;
    if (task >= job_->workers()) job_->fail_for_lost_link(task, why);
    if (task == 0 || why == PsTransport::kDeparted) return remove_task(task);
    disconnected_.insert_or_assign(task, Deadline{Clock::now(), job_->settings.liveness_timeout});
    scheduler_.left(task);
    note_progress();
  }

  /// The control plane never reports a worker that lives, and has not noticed that its link is cut.
  void expire_disconnected() {
    for (auto& [worker, deadline] : disconnected_) {
      if (deadline.tick(Clock::now(), tick_interval()) == Deadline::Status::expired) return remove_task(worker);
    }
  }

  void remove_task(std::size_t task) {
    if (task == 0 &&
        (scheduler_.phase() == BatchScheduler::Phase::running || scheduler_.phase() == BatchScheduler::Phase::saving)) {
      job_->warn(
          "the chief has left its loop, so the job ends early, with no further checkpoint. To end it with one, call "
          "stop()");
    }
    active_.erase(task);
    disconnected_.erase(task);
    scheduler_.left(task);
    note_progress();
  }

  void tell_servers(const PsMessage& message) {
    for (std::size_t server = 0; server < job_->map.servers(); ++server)
      transport_.send(job_->task_of(server), message);
  }

  void perform(const BatchScheduler::Assign& assign) {
    transport_.send(assign.worker, make_message(PsMessageType::batch, assign.assignment));
  }
  void perform(const BatchScheduler::Save& save) {
    transport_.send(0, make_message(PsMessageType::save, TrainingProgress{save.position, scheduler_.first_step()}));
  }
  void perform(const BatchScheduler::Done& done) {
    transport_.send(done.worker,
                    make_message(PsMessageType::done, TrainingProgress{done.position, scheduler_.first_step()}));
  }

  void perform(const BatchScheduler::Apply& apply) {
    ApplyRequest request{.version = apply.version, .last_serial = apply.last_serial, .outstanding = apply.outstanding};
    for (const BatchAssignment& term : apply.terms) request.terms.push_back({term.serial, term.count});
    tell_servers(make_message(PsMessageType::apply, request));
    note_progress();
  }

  void perform(const BatchScheduler::Overdue& overdue) const {
    job_->warn(text(job_->plan().name(overdue.worker), " has held its batch for ", overdue.held,
                    ", so another worker gets it"));
  }

  void perform(const BatchScheduler::Abandon& abandon) {
    job_->warn(
        text("the job ends without ", job_->plan().name(abandon.worker), ", which has not come back from its batch"));
    transport_.disconnect(abandon.worker, "it is stuck");
    remove_task(abandon.worker);
  }

  void note_progress() { stall_.restart(Clock::now()); }

  void keep_deadline() {
    const bool keeps_waiting = scheduler_.is_anyone_idle() || relay_.awaited() || !active_.contains(0);
    if (!keeps_waiting && scheduler_.phase() != BatchScheduler::Phase::running) return note_progress();
    const Deadline::Status status = stall_.tick(Clock::now(), tick_interval());
    if (status == Deadline::Status::expired) {
      job_->fail(Failure::Kind::timeout, text("the job has stood still for ", job_->settings.progress_timeout,
                                              " (LOCKSTEP_PROGRESS_TIMEOUT): ", obstacle(), "."));
    }
    if (status == Deadline::Status::fine || (!keeps_waiting && stall_.warned_at() < kLongStep)) return;
    job_->warn(text("the job has stood still for ", stall_.warned_at(), ": ", obstacle()));
  }

  [[nodiscard]] std::string obstacle() const {
    const ControlPlan& plan = job_->plan();
    if (const auto worker = relay_.awaited())
      return text(plan.name(*worker), " is reading its checkpoints, or has the newest and has not called run()");
    switch (scheduler_.phase()) {
      case BatchScheduler::Phase::starting:
        return text("the chief, ", plan.name(0), ", has not begun its loop over the batches");
      case BatchScheduler::Phase::running:
        return text(plan.name(scheduler_.slowest()), " has not pushed the gradients of its batch");
      case BatchScheduler::Phase::saving:
        return text("a checkpoint is due, but the chief, ", plan.name(0), ", has not come back for its next batch");
      case BatchScheduler::Phase::done:
        break;
    }
    return text(plan.name(active_.empty() ? 0 : *active_.begin()), " has not finished");
  }

  PsJob* job_;
  BatchScheduler scheduler_;
  PsTransport transport_;
  SearchRelay relay_{transport_, job_->workers(), !job_->training.checkpoints.empty()};
  std::set<std::size_t> active_;                  // the tasks that have not finished
  std::map<std::size_t, Deadline> disconnected_;  // workers among them whose link has ended, and how long they count
  std::map<std::size_t, std::uint64_t> digests_;  // of the batches asked for, until compared with the chief's
  std::optional<std::uint64_t> chiefs_digest_;
  bool has_ended_ = false;
  IdleTimer running_{Clock::now()};
  Deadline stall_{Clock::now(), job_->settings.progress_timeout, job_->settings.first_stall_warning()};
  std::atomic<bool> is_abandoned_{false};
  std::thread thread_;
};

}  // namespace lockstep::detail
