// The chief's background thread, which feeds the `Foreman` and carries out its actions.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/core/signals.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/parcel_post.hpp>
#include <lockstep/roles/ps/foreman.hpp>
#include <lockstep/roles/ps/protocol.hpp>
#include <lockstep/roles/ps/served_job.hpp>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// It keeps the job's progress limit. It ends the ps tasks when the chief's worker, and all others, have finished.
class Dispatcher {
 public:
  explicit Dispatcher(ServedJob& job) : job_{&job}, foreman_{rules_of(job)} {
    std::array<int, 2> pair{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) != 0)
      throw Error{text("the chief cannot open a socket: ", error_text(errno))};
    own_worker_ = File{pair[0]};
    box_.post.adopt(0, File{pair[1]});
    for (std::size_t task = 0; task < job.plan().addresses.size(); ++task) present_.insert(task);
    for (std::size_t server = 0; server < job.map.servers(); ++server)
      job.call(box_.post, job.task_of(server), kDispatcherLane);
    thread_ = std::thread{[this] { serve(); }};
  }
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() {
    is_abandoned_.store(true);
    if (thread_.joinable()) thread_.join();
  }

  /// The chief's worker's end of its link.
  [[nodiscard]] File take_own_link() { return std::move(own_worker_); }

  /// Until the job has ended or failed.
  void wait() { thread_.join(); }

 private:
  /// Worth a warning even if no worker waits for it.
  static constexpr std::chrono::minutes kLongStep{1};

  [[nodiscard]] static Foreman::Rules rules_of(const ServedJob& job) {
    Foreman::Rules rules{.workers = job.workers(),
                         .max_staleness = job.training.max_staleness,
                         .saves = !job.training.checkpoints.empty(),
                         .save_every = job.training.checkpoint_every,
                         .least_patience = job.settings.liveness_timeout};
    if (job.training.gradients_per_step)
      rules.gradients_per_step = static_cast<std::size_t>(*job.training.gradients_per_step);
    return rules;
  }

  void serve() {
    block_signals();
    try {
      while (!present_.empty() && !is_abandoned_.load() && !job_->health.failed()) turn();
    } catch (const std::exception& error) {
      job_->health.report({Failure::Kind::system, text(job_->plan().name(0), " failed: ", cause_of(error))});
    }
  }

  void turn() {
    if (const auto arrival = box_.post.receive(kGlance)) {
      try {
        if (!arrival->parcel) {
          lose(arrival->from, arrival->why);
        } else if (is(*arrival->parcel, Mail::finished)) {
          see_off(arrival->from);
        } else {
          hear(arrival->from, *arrival->parcel);
        }
      } catch (const Malformed&) {
        box_.post.hang_up(arrival->from, "it sent a malformed message");
      }
    }
    if (job_->health.failed()) return;
    stop_awaiting_news();
    for (const Foreman::Action& action : foreman_.think(Clock::now()))
      std::visit([this](const auto& each) { perform(each); }, action);
    if (!present_.empty() && *present_.begin() >= job_->workers() && !std::exchange(has_ended_, true))
      tell_servers(parcel_of(Mail::end));
    keep_deadline();
  }

  void hear(std::size_t worker, const Parcel& parcel) {
    if (worker >= job_->workers()) throw Malformed{};
    if (is(parcel, Mail::greet)) {
      if (!job_->agrees_with(parcel)) box_.post.send(worker, parcel_of(Mail::other_model));
      unexplained_.erase(worker);
      if (has_ended_) return box_.post.hang_up(worker, "the job has ended");
      present_.insert(worker);
    } else if (is(parcel, Mail::ask)) {
      wishes_[worker] = record_in<std::uint64_t>(parcel);
      check_wishes();
      foreman_.asked(worker, Clock::now());
    } else if (is(parcel, Mail::pushed)) {
      const auto [serial, version] = record_in<std::array<std::uint64_t, 2>>(parcel);
      const bool counts = foreman_.pushed(worker, serial, version, Clock::now());
      box_.post.send(worker, parcel_of(Mail::answer, {counts ? 1U : 0U}));
    } else if (is(parcel, Mail::stop)) {
      foreman_.stop();
    } else if (is(parcel, Mail::start) && worker == 0) {
      const auto syllabus = record_in<Syllabus>(parcel);
      chiefs_wish_ = syllabus.digest;
      check_wishes();
      foreman_.start(syllabus);
    } else if (is(parcel, Mail::saved) && worker == 0) {
      foreman_.saved();
    } else {
      throw Malformed{};
    }
  }

  void check_wishes() {
    if (!chiefs_wish_) return;
    for (const auto& [worker, wish] : std::exchange(wishes_, {})) {
      if (wish != *chiefs_wish_) box_.post.send(worker, parcel_of(Mail::other_batches));
    }
  }

  /// A task that fails closes its link too, and its news may come later, by way of the control plane. So another can
  /// have a worker's batch at once, but the job cannot end yet.
  void lose(std::size_t task, const std::string& why) {
    if (!present_.contains(task) || job_->health.failed()) return;
    if (task >= job_->workers()) job_->lose_link(task, why);
    if (task == 0 || why == Postbox::kDeparted) return see_off(task);
    unexplained_[task] = Clock::now() + job_->settings.liveness_timeout;
    foreman_.left(task);
    note_progress();
  }

  /// No news comes of a worker that lives, and has not noticed that its link is cut.
  void stop_awaiting_news() {
    const auto overdue =
        std::ranges::find_if(unexplained_, [](const auto& each) { return each.second <= Clock::now(); });
    if (overdue != unexplained_.end()) see_off(overdue->first);
  }

  void see_off(std::size_t task) {
    if (task == 0 && (foreman_.phase() == Foreman::Phase::dealing || foreman_.phase() == Foreman::Phase::saving)) {
      job_->warn(
          "the chief has left its loop, so the job ends early, with no further checkpoint. To end it with one, call "
          "stop()");
    }
    present_.erase(task);
    unexplained_.erase(task);
    foreman_.left(task);
    note_progress();
  }

  void tell_servers(const Parcel& parcel) {
    for (std::size_t server = 0; server < job_->map.servers(); ++server) box_.post.send(job_->task_of(server), parcel);
  }

  void perform(const Foreman::Deal& deal) { box_.post.send(deal.worker, parcel_with(Mail::ticket, deal.ticket)); }
  void perform(const Foreman::Save& save) {
    box_.post.send(0, parcel_with(Mail::save, Standing{save.position, foreman_.first_step()}));
  }
  void perform(const Foreman::Done& done) {
    box_.post.send(done.worker, parcel_with(Mail::done, Standing{done.position, foreman_.first_step()}));
  }

  void perform(const Foreman::Apply& apply) {
    Parcel order = parcel_of(Mail::apply, {apply.version, apply.last_dealt, apply.terms.size()});
    for (const Ticket& term : apply.terms) order.numbers.insert(order.numbers.end(), {term.serial, term.count});
    order.numbers.insert(order.numbers.end(), apply.out.begin(), apply.out.end());
    tell_servers(order);
    note_progress();
  }

  void perform(const Foreman::Overdue& overdue) const {
    job_->warn(text(job_->plan().name(overdue.worker), " has held its batch for ", overdue.held,
                    ", so another worker gets it"));
  }

  void perform(const Foreman::Abandon& abandon) {
    job_->warn(
        text("the job ends without ", job_->plan().name(abandon.worker), ", which has not come back from its batch"));
    box_.post.hang_up(abandon.worker, "it is stuck");
    see_off(abandon.worker);
  }

  void note_progress() {
    stall_.heard(Clock::now());
    next_warning_ = job_->settings.liveness_timeout;
  }

  void keep_deadline() {
    const bool keeps_waiting = foreman_.is_anyone_idle() || !present_.contains(0);
    if (!keeps_waiting && foreman_.phase() != Foreman::Phase::dealing) return note_progress();
    const Duration stall = stall_.tick(Clock::now(), job_->plan().heartbeat_interval() + kGlance);
    if (stall >= job_->settings.progress_timeout) {
      job_->fail(Failure::Kind::timeout, text("the job has stood still for ", job_->settings.progress_timeout,
                                              " (LOCKSTEP_PROGRESS_TIMEOUT): ", obstacle(), "."));
    }
    if (stall < (keeps_waiting ? next_warning_ : std::max<Duration>(next_warning_, kLongStep))) return;
    next_warning_ = 2 * stall;
    job_->warn(text("the job has stood still for ", std::chrono::floor<std::chrono::seconds>(stall), ": ", obstacle()));
  }

  [[nodiscard]] std::string obstacle() const {
    const ControlPlan& plan = job_->plan();
    switch (foreman_.phase()) {
      case Foreman::Phase::starting:
        return text("the chief, ", plan.name(0), ", has not begun its loop over the batches");
      case Foreman::Phase::dealing:
        return text(plan.name(foreman_.slowest()), " has not pushed the gradients of its batch");
      case Foreman::Phase::saving:
        return text("a checkpoint is due, but the chief, ", plan.name(0), ", has not come back for its next batch");
      case Foreman::Phase::done:
        break;
    }
    return text(plan.name(present_.empty() ? 0 : *present_.begin()), " has not finished");
  }

  ServedJob* job_;
  Foreman foreman_;
  Postbox box_{*job_};
  File own_worker_;
  std::set<std::size_t> present_;                 // the tasks that have not finished
  std::map<std::size_t, TimePoint> unexplained_;  // workers among them whose link has ended, and how long they count
  std::map<std::size_t, std::uint64_t> wishes_;   // that are not yet compared with the chief's
  std::optional<std::uint64_t> chiefs_wish_;
  bool has_ended_ = false;
  SilenceMeter stall_{Clock::now()};
  Duration next_warning_ = job_->settings.liveness_timeout;
  std::atomic<bool> is_abandoned_{false};
  std::thread thread_;
};

}  // namespace lockstep::detail
