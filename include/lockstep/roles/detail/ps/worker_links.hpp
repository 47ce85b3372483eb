// A worker's requests to the chief's dispatcher and to the ps tasks, and the waiting for their answers.
#pragma once

#include <cstddef>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/net/ps_transport.hpp>
#include <lockstep/roles/detail/ps/job.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <map>
#include <set>
#include <string>
#include <utility>

namespace lockstep::detail {

/// A worker's request-and-reply calls, with their deadline.
class WorkerLinks {
 public:
  using ByTask = std::map<std::size_t, PsMessage>;

  /// `own_dispatcher` is null but on the chief.
  WorkerLinks(PsJob& job, PsTransport* own_dispatcher) : job_{&job}, transport_{job.make_transport()} {
    own_dispatcher != nullptr ? transport_.connect_in_memory(*own_dispatcher)
                              : transport_.dial(0, PsTransport::Caller::worker);
    transport_.send(0, job.hello());
    for (std::size_t server = 0; server < job.map.servers(); ++server) {
      transport_.dial(job.task_of(server), PsTransport::Caller::worker);
      transport_.send(job.task_of(server), job.hello());
    }
  }

  void tell_chief(PsMessage message) { transport_.send(0, std::move(message)); }

  [[nodiscard]] PsMessage ask_chief(PsMessage request) {
    ByTask requests;
    requests[0] = std::move(request);
    return std::move(exchange(std::move(requests)).at(0));
  }

  /// Sends all at once, and returns all answers.
  [[nodiscard]] ByTask exchange(ByTask requests) {
    job_->require_health();
    std::set<std::size_t> awaited;
    for (auto& [task, request] : requests) {
      transport_.send(task, std::move(request));
      awaited.insert(task);
    }
    return await(std::move(awaited));
  }

  /// The chief's answer to what it was last told.
  [[nodiscard]] PsMessage hear_chief() { return std::move(await({0}).at(0)); }

  /// Tells the others that this worker has finished.
  void close() { job_->finish(transport_, 0); }

 private:
  [[nodiscard]] ByTask await(std::set<std::size_t> awaited) {
    ByTask answers;
    // The chief's own deadline comes first, since it can say more.
    Deadline deadline{Clock::now(), job_->settings.progress_timeout + kSilenceWarning,
                      job_->settings.first_stall_warning() + kSilenceWarning};
    const auto warn = [&] { job_->warn(describe_wait(*awaited.begin(), deadline.warned_at()) + "; see its output"); };
    if (!poll_until(deadline, [&] { return receive_answers(awaited, answers); }, warn)) {
      job_->fail(Failure::Kind::timeout, describe_wait(*awaited.begin(), deadline.limit()) +
                                             ", which is past LOCKSTEP_PROGRESS_TIMEOUT. See its output.");
    }
    return answers;
  }

  /// Takes answers for as long as they keep coming, and returns whether all have.
  [[nodiscard]] bool receive_answers(std::set<std::size_t>& awaited, ByTask& answers) {
    while (!awaited.empty()) {
      auto event = transport_.receive(kHealthCheckInterval);
      job_->require_health();
      if (!event) return false;
      if (event->message && is(*event->message, PsMessageType::other_model)) job_->fail_for_other_model(event->from);
      if (event->message && is(*event->message, PsMessageType::other_batches)) {
        job_->fail(
            Failure::Kind::config,
            text("all workers must ask for the same batches, but ", job_->plan().name(job_->self()),
                 " has another size, global_batch, shuffle_seed, drop_remainder or number of epochs than the chief."));
      }
      if (!event->message || awaited.erase(event->from) == 0) {
        job_->fail_for_lost_link(event->from, event->message ? "it sent a message out of turn" : event->why);
      }
      answers[event->from] = std::move(*event->message);
    }
    return true;
  }

  [[nodiscard]] std::string describe_wait(std::size_t task, Duration waited) const {
    return text(job_->plan().name(job_->self()), " has waited ", waited, task == 0 ? " for the chief, " : " for ",
                job_->plan().name(task));
  }

  PsJob* job_;
  PsTransport transport_;
};

}  // namespace lockstep::detail
