// What a ps task does.
#pragma once

#include <cstddef>
#include <lockstep/net/parcel_post.hpp>
#include <lockstep/roles/ps/model_share.hpp>
#include <lockstep/roles/ps/protocol.hpp>
#include <lockstep/roles/ps/served_job.hpp>
#include <map>
#include <utility>

namespace lockstep::detail {

/// It changes its weights only on the dispatcher's word, so all ps tasks take the same steps, and a worker that dies
/// in a push has changed none.
class Server {
 public:
  explicit Server(ServedJob& job) : job_{&job}, share_{job.map, job.self() - job.workers(), job.training.update} {}

  /// Until the job's end. The chief keeps the deadlines, and the control plane watches the chief.
  void serve() {
    for (;;) {
      job_->require_health();
      auto arrival = box_.post.receive(kGlance);
      if (!arrival) {
        if (job_->control().has_chief_left()) job_->lose_link(0, "it ended before the job did");
      } else if (!arrival->parcel) {
        if (arrival->from == Postbox::kDispatcher) job_->lose_link(0, arrival->why);
        waiting_.erase(arrival->from);
      } else if (is(*arrival->parcel, Mail::end) && arrival->from == Postbox::kDispatcher) {
        return job_->take_leave(box_.post, Postbox::kDispatcher);
      } else {
        take(arrival->from, std::move(*arrival->parcel));
      }
    }
  }

 private:
  void take(std::size_t from, Parcel parcel) {
    refusing_malformed(from, [&] {
      if (is(parcel, Mail::greet)) {
        if (job_->agrees_with(parcel)) return;
        if (from == Postbox::kDispatcher) job_->differ_from(0);
        box_.post.send(from, parcel_of(Mail::other_model));
      } else if (is(parcel, Mail::pull) || is(parcel, Mail::fetch)) {
        waiting_[from] = std::move(parcel);
      } else if (is(parcel, Mail::apply) && from == Postbox::kDispatcher) {
        share_.apply(parcel);
      } else if (is(parcel, Mail::stage) || (is(parcel, Mail::assign) && from == 0)) {
        is(parcel, Mail::stage) ? share_.stage(std::move(parcel)) : share_.assign(std::move(parcel));
        box_.post.send(from, parcel_of(Mail::answer));
      } else {
        throw Malformed{};
      }
    });
    std::erase_if(waiting_, [this](const auto& each) { return has_answered(each.first, each.second); });
  }

  [[nodiscard]] bool has_answered(std::size_t to, const Parcel& request) {
    bool is_settled = true;
    refusing_malformed(to, [&] {
      if (!share_.can_answer(request)) return void(is_settled = false);
      box_.post.send(to, is(request, Mail::pull) ? share_.pull(request) : share_.fetch());
    });
    return is_settled;
  }

  void refusing_malformed(std::size_t from, const auto& work) {
    try {
      work();
    } catch (const Malformed&) {
      box_.post.hang_up(from, "it sent a malformed message");
    }
  }

  ServedJob* job_;
  ModelShare share_;
  Postbox box_{*job_};
  std::map<std::size_t, Parcel> waiting_;  // requests for a version that is yet to come
};

}  // namespace lockstep::detail
