// The dispatcher's part in the search for a job's newest checkpoint.
#pragma once

#include <cstddef>
#include <lockstep/net/ps_transport.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Passes the chief's requests on to the other workers, and their reports back, since only the dispatcher has links to
/// them.
class SearchRelay {
 public:
  SearchRelay(PsTransport& transport, std::size_t workers, bool searches)
      : transport_{&transport}, workers_{workers}, has_ended_{!searches} {}

  /// Whether the message was part of the search. @throws MalformedMessage
  [[nodiscard]] bool handle(std::size_t worker, PsMessage& message) {
    if (is(message, PsMessageType::disk) && worker != 0) {
      reports_[worker] = record_of<DiskReport>(message);
      if (!has_ended_ && reports_[worker].loaded) values_ = std::move(message.values);
    } else if (is(message, PsMessageType::search) && worker == 0) {
      for (const std::size_t asked : record_of<DiskRequest>(message).workers) {
        if (reports_.erase(asked) != 0) transport_->send(asked, message);
      }
      is_chief_waiting_ = true;
    } else if (is(message, PsMessageType::search_ended) && worker == 0) {
      has_ended_ = true;
    } else {
      return false;
    }
    answer();
    return true;
  }

  /// A worker whose report the chief is waiting for, if it is any but those that `is_excused` holds for.
  [[nodiscard]] std::optional<std::size_t> awaited(const auto& is_excused) const {
    for (std::size_t worker = 1; is_chief_waiting_ && worker < workers_; ++worker) {
      if (!reports_.contains(worker) && !is_excused(worker)) return worker;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<std::size_t> awaited() const {
    return awaited([](std::size_t /*worker*/) { return false; });
  }

 private:
  void answer() {
    if (has_ended_) {
      for (const auto& [worker, report] : std::exchange(reports_, {})) {
        if (report.awaits_request()) transport_->send(worker, make_message(PsMessageType::search_ended));
      }
    } else if (is_chief_waiting_ && reports_.size() + 1 == workers_) {
      std::vector<DiskReport> all(workers_);
      for (const auto& [worker, report] : reports_) all[worker] = report;
      transport_->send(0, make_message(PsMessageType::reply, all, std::exchange(values_, {})));
      is_chief_waiting_ = false;
    }
  }

  PsTransport* transport_;
  std::size_t workers_;
  bool has_ended_;
  bool is_chief_waiting_ = false;
  std::map<std::size_t, DiskReport> reports_;  // by worker
  std::vector<float> values_;                  // of the one that has loaded its checkpoint
};

}  // namespace lockstep::detail
