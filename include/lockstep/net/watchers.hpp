// The evaluators that have called a worker, to hear when its job ends.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <lockstep/core/failure.hpp>
#include <lockstep/net/connection.hpp>
#include <lockstep/net/handshake.hpp>
#include <lockstep/net/message.hpp>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// The note in the welcome of a worker whose job may go on without it.
inline constexpr std::string_view kElasticNote = "elastic";

/// How long a job that ends waits for the first call of an evaluator that its cluster lists.
inline constexpr std::chrono::seconds kEvaluatorGrace{3};

/// They hear heartbeats, and at last a `Failure` or a `Departure`. Nothing that they do concerns the job.
class Watchers {
 public:
  void accept(Connection& from, const Doorkeeper& doorkeeper, std::string_view note = {}) {
    if (connections_.size() >= kMost) return from.drop();
    from.send(doorkeeper.welcome(std::string{note}));
    from.listen(
        {.on_message = [](Connection& talker, const Message&) { talker.drop(); }, .on_closed = [](const Closure&) {}});
    connections_.push_back(from.shared_from_this());
    has_had_any_ = true;
    if (verdict_) tell_end(from);
  }

  void tick() {
    std::erase_if(connections_, [](const auto& connection) { return !connection->is_open(); });
    for (const auto& connection : connections_) connection->send(Heartbeat{});
  }

  /// The first call counts.
  void end(const std::optional<Failure>& failure) {
    if (verdict_) return;
    verdict_ = failure ? Message{*failure} : Message{Departure{}};
    for (const auto& connection : connections_) tell_end(*connection);
  }

  [[nodiscard]] bool has_had_any() const noexcept { return has_had_any_; }

  /// Whether one has not yet hung up on the news of the end.
  [[nodiscard]] bool is_any_listening() const {
    return verdict_ && std::ranges::any_of(connections_, [](const auto& connection) { return connection->is_open(); });
  }

 private:
  static constexpr std::size_t kMost = 64;

  void tell_end(Connection& watcher) {
    if (verdict_) watcher.send(*verdict_);
    watcher.finish();
  }

  std::vector<std::shared_ptr<Connection>> connections_;
  std::optional<Message> verdict_;
  bool has_had_any_ = false;
};

}  // namespace lockstep::detail
