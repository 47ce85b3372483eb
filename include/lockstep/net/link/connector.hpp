// Dialling another worker until it welcomes or refuses this one.
#pragma once

#include <algorithm>
#include <functional>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/connect_error.hpp>
#include <lockstep/net/link/link.hpp>
#include <lockstep/net/link/network.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <string>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// The dialling end of the handshake: connect, send a `Hello`, and read a `Welcome` or a `Refusal`. After anything else
/// it retries, with backoff. Its owner keeps the deadline, and stops it by letting go of it.
class Connector : public std::enable_shared_from_this<Connector> {
 public:
  struct Handlers {
    /// Given the host of this end.
    std::function<Hello(const std::string&)> make_hello;
    /// The link ends unless this keeps it.
    std::function<void(const std::shared_ptr<Link>&, const Welcome&)> on_welcome;
    std::function<void(const Refusal&)> on_refusal;
    /// It goes on by itself.
    std::function<void(const ConnectError&)> on_error;
  };

  /// `plan` must outlive it.
  [[nodiscard]] static std::shared_ptr<Connector> start(Network& network, const ControlPlan& plan, Address address,
                                                        Handlers handlers) {
    auto connector = std::make_shared<Connector>(network, plan, std::move(address), std::move(handlers));
    connector->retry();
    return connector;
  }

  Connector(Network& network, const ControlPlan& plan, Address address, Handlers handlers)
      : network_{&network}, plan_{&plan}, address_{std::move(address)}, handlers_{std::move(handlers)} {}

  /// Dials again, after a welcome or a refusal.
  void retry() {
    using namespace std::chrono_literals;
    link_.reset();
    timer_ = network_->after(backoff_, guarded(&Connector::connect));
    backoff_ = std::min<Duration>(backoff_ + (backoff_ / 4) + 1ms, 250ms);
  }

 private:
  /// A worker answers sooner than this, so what does not is worth a mention.
  static constexpr std::chrono::milliseconds kSlowAnswer{200};

  /// Keeps this alive through a handler that lets go of it.
  template <class... Arguments>
  [[nodiscard]] std::function<void(Arguments...)> guarded(void (Connector::*member)(Arguments...)) {
    return [weak = weak_from_this(), member](Arguments... arguments) {
      if (const auto self = weak.lock()) ((*self).*member)(std::forward<Arguments>(arguments)...);
    };
  }

  void connect() {
    attempt_ = network_->connect(address_, {.on_link = guarded(&Connector::send_hello),
                                            .on_error = guarded(&Connector::report),
                                            .on_failed = guarded(&Connector::retry)});
  }

  void report(const ConnectError& error) {
    if (error.kind == ConnectError::Kind::nothing && last_error_ != ConnectError::Kind::name) return;
    last_error_ = error.kind;
    handlers_.on_error(error);
  }

  void send_hello(std::shared_ptr<Link> link) {
    link_ = std::move(link);
    Hello hello = handlers_.make_hello(link_->ends().local.host);
    hello.link = link_->id = network_->random_id();
    link_->has_dialled = true;
    to_ = hello.to;
    is_to_anyone_ = hello.intent == Intent::gossip;
    link_->set_handlers({.on_message = guarded(&Connector::read_answer), .on_closed = guarded(&Connector::lose_link)});
    link_->send(std::move(hello));
    timer_ = network_->after(kSlowAnswer, guarded(&Connector::note_slow_answer));
  }

  /// A handshake that an outage has cut would wait out TCP's back-off, which a new one need not. Each gets longer than
  /// the last, for a host or a link that is only slow.
  void note_slow_answer() {
    timer_ = network_->after(std::min(patience_, plan_->settings.liveness_timeout), guarded(&Connector::time_out));
    report(ConnectError::not_lockstep("it accepts a connection but does not answer"));
  }

  void time_out() {
    patience_ = std::min(2 * patience_, plan_->settings.liveness_timeout);
    retry();
  }

  void read_answer(Link& /*link*/, Message message) {
    const auto* const welcome = std::get_if<Welcome>(&message);
    const auto* const refusal = std::get_if<Refusal>(&message);
    if (welcome == nullptr && refusal == nullptr) {
      return lose_link({CloseReason::Cause::not_lockstep, "it sent a message out of turn"});
    }
    const std::shared_ptr<Link> link = end_handshake();
    if (refusal != nullptr) return handlers_.on_refusal({ControlPlan::printable(refusal->why), refusal->other_job});
    link->trust();
    handlers_.on_welcome(link, {ControlPlan::printable(welcome->note)});
  }

  void lose_link(const CloseReason& reason) {
    static_cast<void>(end_handshake());
    if (reason.is_refusal()) {
      const std::string name = is_to_anyone_ ? "the worker at " + address_.to_string() : plan_->name(to_);
      return handlers_.on_refusal(
          {text(name, " cannot be joined: ", reason.why, "."), reason.cause == CloseReason::Cause::other_job});
    }
    // A tunnel or a container's port proxy accepts connections before the worker is there, and drops them.
    retry();
    report(ConnectError::not_lockstep(reason.why));
  }

  [[nodiscard]] std::shared_ptr<Link> end_handshake() {
    timer_.reset();
    link_->set_handlers({});
    return std::exchange(link_, nullptr);
  }

  Network* network_;
  const ControlPlan* plan_;
  Address address_;
  Handlers handlers_;
  ConnectError::Kind last_error_ = ConnectError::Kind::nothing;
  Duration backoff_{};
  Duration patience_ = std::chrono::seconds{5};
  Handle timer_;
  Handle attempt_;
  std::shared_ptr<Link> link_;  // during a handshake
  std::size_t to_ = 0;
  bool is_to_anyone_ = false;
};

}  // namespace lockstep::detail
