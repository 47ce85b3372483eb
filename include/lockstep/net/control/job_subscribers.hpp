// The evaluators that have called a worker, to hear when its job ends.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/net/link/link_manager.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// The note in the welcome of a worker whose job may go on without it.
inline constexpr std::string_view kElasticNote = "elastic";

/// How long a job that ends waits for the first call of an evaluator that its cluster lists.
inline constexpr std::chrono::seconds kEvaluatorGrace{3};

/// The service for `Intent::watch`. Subscribers hear heartbeats, and at last a `Failure` or a `Departure`. Nothing that
/// they do concerns the job.
class JobSubscribers {
 public:
  JobSubscribers(LinkManager& manager, const ControlPlan& plan, std::string_view note = {})
      : manager_{&manager},
        note_{note},
        service_{manager.serve(Intent::watch,
                               {&plan, [this](const auto& link, const Hello& /*hello*/) { accept(link); }})} {}

  JobSubscribers(const JobSubscribers&) = delete;
  JobSubscribers& operator=(const JobSubscribers&) = delete;
  ~JobSubscribers() = default;

  void tick() {
    std::erase_if(links_, [](const auto& link) { return !link->is_open(); });
    for (const auto& link : links_) link->send(Heartbeat{});
  }

  /// The first call counts.
  void end(const std::optional<Failure>& failure) {
    if (verdict_) return;
    verdict_ = failure ? Message{*failure} : Message{Departure{}};
    for (const auto& link : links_) tell_end(*link);
  }

  [[nodiscard]] bool has_had_any() const noexcept { return has_had_any_; }

  /// Whether one has not yet hung up on the news of the end.
  [[nodiscard]] bool is_any_listening() const {
    return verdict_ && std::ranges::any_of(links_, [](const auto& link) { return link->is_open(); });
  }

  [[nodiscard]] bool is_delivering() const { return verdict_ && std::ranges::any_of(links_, &Link::is_delivering); }

 private:
  static constexpr std::size_t kMaxSubscribers = 64;

  void accept(const std::shared_ptr<Link>& link) {
    if (links_.size() >= kMaxSubscribers) return;
    links_.push_back(link);
    has_had_any_ = true;
    manager_->watch(*link, LinkWatch::Evidence::segments);
    link->set_handlers({.on_message = [](Link& talker, const Message& /*message*/) { talker.drop(); }});
    link->send(Welcome{note_});
    if (verdict_) tell_end(*link);
  }

  void tell_end(Link& subscriber) {
    if (verdict_) subscriber.send(*verdict_);
    subscriber.finish();
  }

  LinkManager* manager_;
  std::string note_;
  std::vector<std::shared_ptr<Link>> links_;
  std::optional<Message> verdict_;
  bool has_had_any_ = false;
  Handle service_;
};

}  // namespace lockstep::detail
