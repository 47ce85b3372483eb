// A worker's requests to the chief's dispatcher and to the ps tasks, and the waiting for their answers.
#pragma once

#include <chrono>
#include <cstddef>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/parcel_post.hpp>
#include <lockstep/roles/ps/protocol.hpp>
#include <lockstep/roles/ps/served_job.hpp>
#include <map>
#include <set>
#include <string>
#include <utility>

namespace lockstep::detail {

class WorkerLinks {
 public:
  using ByTask = std::map<std::size_t, Parcel>;

  /// `own_dispatcher` is empty but on the chief.
  WorkerLinks(ServedJob& job, File own_dispatcher) : job_{&job}, post_{job.plan(), job.map.most_values()} {
    own_dispatcher ? post_.adopt(0, std::move(own_dispatcher)) : job.call(post_, 0);
    for (std::size_t server = 0; server < job.map.servers(); ++server) job.call(post_, job.task_of(server));
    // Nothing moves while the trainer runs, and a handshake must not be left half done.
    while (!post_.is_settled() && !job.health.failed()) post_.work(kGlance);
    job.require_health();
  }

  /// It leaves with the next request.
  void tell_chief(Parcel parcel) { post_.send(0, std::move(parcel)); }

  [[nodiscard]] Parcel ask_chief(Parcel request) {
    ByTask requests;
    requests[0] = std::move(request);
    return std::move(exchange(std::move(requests)).at(0));
  }

  /// Sends all at once, and returns all answers.
  [[nodiscard]] ByTask exchange(ByTask requests) {
    job_->require_health();
    std::set<std::size_t> awaited;
    for (auto& [task, request] : requests) {
      post_.send(task, std::move(request));
      awaited.insert(task);
    }
    SilenceMeter waiting{Clock::now()};
    for (Duration next_warning = job_->settings.liveness_timeout + kSilenceWarning; !awaited.empty();) {
      auto arrival = post_.receive(kGlance);
      job_->require_health();
      if (!arrival) {
        keep_deadline(*awaited.begin(), waiting.tick(Clock::now(), job_->plan().heartbeat_interval() + kGlance),
                      next_warning);
      } else if (arrival->parcel && is(*arrival->parcel, Mail::other_model)) {
        job_->differ_from(arrival->from);
      } else if (arrival->parcel && is(*arrival->parcel, Mail::other_batches)) {
        job_->fail(
            Failure::Kind::config,
            text("all workers must ask for the same batches, but ", job_->plan().name(job_->self()),
                 " has another size, global_batch, shuffle_seed, drop_remainder or number of epochs than the chief."));
      } else if (!arrival->parcel || awaited.erase(arrival->from) == 0) {
        job_->lose_link(arrival->from, arrival->parcel ? "it sent a message out of turn" : arrival->why);
      } else {
        requests[arrival->from] = std::move(*arrival->parcel);
      }
    }
    return requests;
  }

  /// Tells the others that this worker has finished.
  void close() { job_->take_leave(post_, 0); }

 private:
  /// The chief's own deadline comes first, since it can say more.
  void keep_deadline(std::size_t task, Duration waited, Duration& next_warning) {
    if (waited < next_warning && waited < job_->settings.progress_timeout + kSilenceWarning) return;
    next_warning *= 2;
    const std::string wait =
        text(job_->plan().name(job_->self()), " has waited ", std::chrono::floor<std::chrono::seconds>(waited),
             task == 0 ? " for the chief, " : " for ", job_->plan().name(task));
    if (waited < job_->settings.progress_timeout + kSilenceWarning) return job_->warn(wait + "; see its output");
    job_->fail(Failure::Kind::timeout, wait + ", which is past LOCKSTEP_PROGRESS_TIMEOUT. See its output.");
  }

  ServedJob* job_;
  ParcelPost post_;
};

}  // namespace lockstep::detail
