// How every TCP connection starts, as two state machines with no sockets.
//
//   caller                    listener
//   Hello      ---------->    is it my job?
//              <----------    Challenge    } only with a secret. The listener proves itself last, so a stranger who
//   Proof      ---------->                 } calls gets nothing to guess the secret from.
//              <----------    Welcome, or at any point a Refusal
#pragma once

#include <cstdint>
#include <lockstep/core/text.hpp>
#include <lockstep/net/frame.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <lockstep/net/secret.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// Covers both challenges and all of the `Hello`, so a proof fits no other connection, worker or direction.
[[nodiscard]] inline std::string proof_of(const Secret& secret, std::string_view role, const Hello& hello,
                                          std::string_view challenge) {
  return secret.exists() ? secret.sign(text(role, " ", encode(hello, 0), challenge)) : "";
}

/// The other end has sent something that has no place in a handshake.
struct OutOfTurn {};

class Caller {
 public:
  /// `Proof` is to be sent. The others end the handshake.
  using Step = std::variant<Proof, Welcome, Refusal, OutOfTurn>;

  Caller(const ControlPlan& plan, Hello hello) : plan_{&plan}, secret_{plan.settings.secret}, hello_{std::move(hello)} {
    hello_.nonce = secret_.make_nonce();
  }

  /// The first thing to send.
  [[nodiscard]] const Hello& hello() const noexcept { return hello_; }

  [[nodiscard]] Step received(const Message& message) {
    return std::visit(Overloaded{[this](const Challenge& challenge) { return answer(challenge); },
                                 [this](const Welcome& welcome) { return verify(welcome); },
                                 [](const Refusal& refusal) -> Step {
                                   return Refusal{ControlPlan::printable(refusal.why), refusal.other_job};
                                 },
                                 [](const auto&) -> Step { return OutOfTurn{}; }},
                      message);
  }

 private:
  [[nodiscard]] Step answer(const Challenge& challenge) {
    if (!secret_.exists() || challenge_) return OutOfTurn{};
    challenge_ = challenge.nonce;
    return Proof{proof_of(secret_, "caller", hello_, *challenge_)};
  }

  [[nodiscard]] Step verify(const Welcome& welcome) const {
    if (!secret_.exists() ||
        (challenge_ && Secret::matches(welcome.code, proof_of(secret_, "listener", hello_, *challenge_)))) {
      return Welcome{.note = ControlPlan::printable(welcome.note)};
    }
    return Refusal{text("whatever answers as ", plan_->name(hello_.to),
                        " did not prove that it knows LOCKSTEP_SECRET, so ", plan_->name(hello_.from),
                        " will not talk to it. Check that address.")};
  }

  const ControlPlan* plan_;
  Secret secret_;
  Hello hello_;
  std::optional<std::string> challenge_;
};

class Doorkeeper {
 public:
  /// A worker of this job, which has proved that if there is a secret. Send it `welcome()` or `refusal(...)`.
  struct Guest {};
  /// `Challenge` and `Refusal` are to be sent. All but the first end the handshake.
  using Step = std::variant<Challenge, Guest, Refusal, OutOfTurn>;

  explicit Doorkeeper(const ControlPlan& plan) : plan_{&plan}, secret_{plan.settings.secret} {}

  [[nodiscard]] Step received(const Message& message) {
    const State state = std::exchange(state_, State::ended);
    if (const auto* hello = std::get_if<Hello>(&message); hello != nullptr && state == State::waiting)
      return greet(*hello);
    const auto* proof = std::get_if<Proof>(&message);
    if (proof == nullptr || state != State::challenging) return OutOfTurn{};
    if (Secret::matches(proof->code, proof_of(secret_, "caller", hello_, challenge_))) return admit();
    return refusal("its LOCKSTEP_SECRET is a different one. Give all workers the same.");
  }

  /// What the caller says of itself. Trust it only of a `Guest`.
  [[nodiscard]] const Hello& hello() const noexcept { return hello_; }

  [[nodiscard]] Welcome welcome(std::string note = "") const {
    return {proof_of(secret_, "listener", hello_, challenge_), std::move(note)};
  }

  /// The same words go to the caller and to this worker's log.
  [[nodiscard]] Refusal refusal(std::string_view why) const {
    const std::string self = plan_->name(plan_->self);
    const std::string caller = hello_.intent == Intent::watch ? "an evaluator" : text("a ", plan_->title(hello_.from));
    return {text(plan_->self == 0 ? text("the chief, ", self, ",") : self, " refused ", caller, ": ", why)};
  }

 private:
  enum class State : std::uint8_t { waiting, challenging, ended };

  static constexpr std::string_view kCure = " Give all workers the same cluster, and end those of an earlier job.";

  [[nodiscard]] Step greet(const Hello& hello) {
    if (hello.intent > Intent::parcels) return OutOfTurn{};
    hello_ = hello;
    if (hello.job != plan_->hello(hello.intent, 0).job) {
      return Refusal{
          refusal(text("its job is ", ControlPlan::printable(hello.job_name, 100), ", but this one is ",
                       plan_->job_name(), ". End the workers of the earlier job, or give each job its own ports."))
              .why,
          true};
    }
    if (hello.nonce.empty() == secret_.exists()) {
      return refusal(text(secret_.exists() ? "it has no LOCKSTEP_SECRET, but this job has one"
                                           : "it has a LOCKSTEP_SECRET, but this job has none",
                          ". Give all workers the same."));
    }
    if (!secret_.exists()) return admit();
    state_ = State::challenging;
    challenge_ = secret_.make_nonce();
    return Challenge{challenge_};
  }

  [[nodiscard]] Step admit() const {
    // Anyone on this host can listen on one of the other ports, and pass a worker's proof on as their own.
    const bool is_search =
        hello_.intent == Intent::search || (hello_.intent == Intent::gossip && hello_.searched_port != 0);
    if (is_search && hello_.searched_port != plan_->addresses[plan_->self].port) {
      return Refusal{
          refusal(text("it called port ", hello_.searched_port, ", and something there passed the call on.")).why,
          true};
    }
    if (hello_.intent == Intent::gossip || hello_.intent == Intent::watch) return Guest{};
    const std::size_t workers = plan_->addresses.size();
    if (hello_.workers != workers || hello_.from >= workers) {
      return refusal(
          text("its cluster has ", counted(hello_.workers, plan_->noun()), ", but this one has ", workers, ".", kCure));
    }
    if (hello_.cluster != plan_->cluster)
      return refusal(text("its cluster lists other addresses than this one.", kCure));
    if (hello_.to != plan_->self) {
      return refusal(text("it wanted worker ", hello_.to,
                          ", whose address leads here. Check that address, and LOCKSTEP_ADVERTISE."));
    }
    return Guest{};
  }

  const ControlPlan* plan_;
  Secret secret_;
  State state_ = State::waiting;
  Hello hello_;
  std::string challenge_;
};

}  // namespace lockstep::detail
