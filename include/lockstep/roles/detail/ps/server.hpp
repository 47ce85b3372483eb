// What a ps task does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/net/ps_transport.hpp>
#include <lockstep/roles/detail/ps/job.hpp>
#include <lockstep/roles/detail/ps/parameter_shard.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The loop of a ps task. It changes its weights only when the dispatcher says so, so all ps tasks take the same steps,
/// and a worker that dies in a push has changed none.
class PsServer {
 public:
  explicit PsServer(PsJob& job)
      : job_{&job}, shard_{job.map, job.self() - job.workers(), job.training.update}, transport_{job.make_transport()} {
    transport_.listen();
  }

  /// Until the job's end. The chief keeps the deadlines, and the control plane watches the chief.
  void serve() {
    for (;;) {
      job_->require_health();
      auto event = transport_.receive(kHealthCheckInterval);
      if (!event) {
        if (job_->control().has_chief_left()) job_->fail_for_lost_link(0, "it ended before the job did");
      } else if (!event->message) {
        if (event->from == PsTransport::kDispatcher) job_->fail_for_lost_link(0, event->why);
        waiting_.erase(event->from);
      } else if (is(*event->message, PsMessageType::end) && event->from == PsTransport::kDispatcher) {
        return job_->finish(transport_, PsTransport::kDispatcher);
      } else {
        handle(event->from, std::move(*event->message));
      }
    }
  }

 private:
  /// A `pull`, or without slices a `fetch`, which waits for its version.
  struct PendingRead {
    std::uint64_t least_version;
    std::optional<std::vector<TensorSlice>> slices;
  };

  void handle(std::size_t from, PsMessage message) {
    disconnect_if_malformed(from, [&] {
      if (is(message, PsMessageType::hello)) {
        if (job_->agrees_with(message)) return;
        if (from == PsTransport::kDispatcher) job_->fail_for_other_model(0);
        transport_.send(from, make_message(PsMessageType::other_model));
      } else if (is(message, PsMessageType::pull)) {
        auto request = record_of<PullRequest>(message);
        waiting_[from] = {request.least_version, std::move(request.slices)};
      } else if (is(message, PsMessageType::fetch)) {
        waiting_[from] = {record_of<Version>(message).value, std::nullopt};
      } else if (is(message, PsMessageType::apply) && from == PsTransport::kDispatcher) {
        shard_.apply(record_of<ApplyRequest>(message));
      } else if (is(message, PsMessageType::push)) {
        const auto request = record_of<PushRequest>(message);
        shard_.stage(request, std::move(message.values));
        transport_.send(from, make_message(PsMessageType::reply));
      } else if (is(message, PsMessageType::assign) && from == 0) {
        const auto version = record_of<Version>(message);
        shard_.assign(version.value, std::move(message.values));
        transport_.send(from, make_message(PsMessageType::reply));
      } else {
        throw MalformedMessage{};
      }
    });
    std::erase_if(waiting_, [this](const auto& each) { return try_reply(each.first, each.second); });
  }

  /// False if it must wait on.
  [[nodiscard]] bool try_reply(std::size_t to, const PendingRead& read) {
    const std::optional<std::uint64_t> version = shard_.version();
    if (!version || *version < read.least_version) return false;
    disconnect_if_malformed(to, [&] {
      transport_.send(to, make_message(PsMessageType::reply, Version{*version},
                                       read.slices ? shard_.pull(*read.slices) : shard_.fetch()));
    });
    return true;
  }

  void disconnect_if_malformed(std::size_t from, const auto& work) {
    try {
      work();
    } catch (const MalformedMessage&) {
      transport_.disconnect(from, "it sent a malformed message");
    }
  }

  PsJob* job_;
  ParameterShard shard_;
  PsTransport transport_;
  std::map<std::size_t, PendingRead> waiting_;  // by peer
};

}  // namespace lockstep::detail
