// The promises of the control protocol, checked against what happened.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/net/plan.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "simulation/history.hpp"
#include "simulation/schedule.hpp"
#include "simulation/tcp.hpp"

namespace lockstep::simulation {

class Judge {
 public:
  Judge(const Schedule& schedule, const History& history)
      : schedule_{&schedule}, lives_{history.lives}, strikes_{history.strikes} {
    for (std::size_t id = 0; id < lives_.size(); ++id) {
      check_end(id);
      check_seat(id);
      if (lives_[id].failed != kNever && !is_truthful(id)) complain(id, "was told an untruth");
    }
    check_profiles();
    for (const Strike& strike : strikes_) check_news_of(strike);
    if (is_harmless()) check_all_finish();
    if (is_single_loss()) check_blame(strikes_.front().fault.victim);
  }

  /// Empty if every promise was kept.
  [[nodiscard]] const std::string& first_complaint() const { return complaint_; }

  /// How many ranks did all their work and were told of no failure.
  [[nodiscard]] std::size_t finishers() const {
    return static_cast<std::size_t>(std::ranges::count_if(lives_, [](const Life& life) {
      return life.formed != kNever && life.left != kNever && life.failed == kNever;
    }));
  }

  /// Whether everything that happened lies well within the limits.
  [[nodiscard]] bool is_harmless() const {
    const auto formed_by = [this](TimePoint moment) {
      return std::cmp_equal(std::ranges::count_if(lives_, [moment](const Life& life) { return life.formed < moment; }),
                            schedule_->workers);
    };
    Duration silence{};
    for (const auto& [fault, at] : strikes_) {
      if (fault.kind == Kind::late) {
        if (fault.length > schedule_->join_limit - 5s) return false;
      } else if (fault.kind == Kind::pause && formed_by(at)) {
        silence += std::min<Duration>(schedule_->liveness_limit * 2 / 5, 500ms);  // two heartbeats, however long it is
      } else {
        silence += fault.length == 0s ? kForever : fault.length;
      }
    }
    return silence <= std::min<Duration>(schedule_->liveness_limit / 2, 2s);
  }

  /// Whether nothing happened but that one worker crashed or never started.
  [[nodiscard]] bool is_single_loss() const {
    if (strikes_.size() != 1) return false;
    const Fault& fault = strikes_.front().fault;
    const auto is_twin = [&fault](const Intruder& each) {
      return each.kind == Intruder::Kind::twin && each.rank == fault.victim;
    };
    return (fault.kind == Kind::crash || (fault.kind == Kind::late && fault.length == kForever)) &&
           std::ranges::none_of(schedule_->intruders, is_twin);
  }

 private:
  using Kind = Fault::Kind;

  [[nodiscard]] static std::string name(std::size_t rank) { return text("worker ", rank, " (node-", rank, ":1)"); }

  [[nodiscard]] static bool says(const Life& life, std::string_view words) {
    return life.failure.message.find(words) != std::string::npos;
  }

  void complain(std::size_t id, std::string_view what) {
    if (!complaint_.empty()) return;
    const Life& life = lives_[id];
    complaint_ = text("process ", id, " ", what, life.failed == kNever ? "" : ": ", life.failure.message);
  }

  [[nodiscard]] bool befell(std::size_t id, Kind kind) const {
    return std::ranges::any_of(
        strikes_, [&](const Strike& strike) { return strike.fault.victim == id && strike.fault.kind == kind; });
  }

  [[nodiscard]] Duration time_frozen(std::size_t id) const {
    Duration total{};
    for (const auto& [fault, at] : strikes_) {
      if (fault.kind == Kind::pause || (fault.kind == Kind::freeze && fault.victim == id)) total += fault.length;
    }
    return total;
  }

  [[nodiscard]] bool survives(std::size_t id) const {
    return lives_[id].started != kNever && !befell(id, Kind::crash) && time_frozen(id) < kForever;
  }

  void check_end(std::size_t id) {
    const Life& life = lives_[id];
    if (!survives(id)) return;
    const TimePoint deadline = life.started + schedule_->join_limit + time_frozen(id) + kTimerGrain;
    if (std::min(life.formed, life.ended()) > deadline) {
      complain(id, "had neither formed nor been told why at its join limit");
    }
    if (life.left == kNever) complain(id, "never ended");
    if (befell(id, Kind::error) && life.failed == kNever) complain(id, "lost a failure that it found itself");
  }

  void check_seat(std::size_t id) {
    const Life& life = lives_[id];
    if (life.is_impostor() && life.welcomed != kNever) complain(id, "is an impostor, and got a seat");
    if (id >= schedule_->workers && !life.rounds.empty() && !lives_[life.rank].rounds.empty()) {
      complain(id, "shared a seat");
    }
  }

  void check_profiles() {
    std::vector<std::uint64_t> agreed;
    for (std::size_t id = 0; id < lives_.size(); ++id) {
      const Life& life = lives_[id];
      for (std::size_t round = 0; round < life.rounds.size(); ++round) {
        if (round == agreed.size()) agreed.push_back(life.rounds[round]);
        if (life.rounds[round] != agreed[round]) complain(id, "got other profiles than the rest");
      }
      if (life.got_wrong_profile) complain(id, "got a profile of another rank or round");
    }
  }

  [[nodiscard]] bool is_truthful(std::size_t id) const {
    const Life& life = lives_[id];
    switch (life.failure.kind) {
      case Failure::Kind::peer_lost:
        return is_rightly_lost(life);
      case Failure::Kind::config:
        return is_rightly_refused(life);
      case Failure::Kind::timeout:
        return says(life, "did not form") && std::ranges::any_of(lives_, [&](const Life& any) {
                 return any.started + schedule_->join_limit <= std::min(life.failed, any.formed);
               });
      default:
        return std::ranges::any_of(strikes_, [&life](const Strike& strike) {
          return strike.fault.kind == Kind::error && strike.fault.name() == life.failure.message;
        });
    }
  }

  [[nodiscard]] bool is_rightly_lost(const Life& told) const {
    const auto is_named = [&told](std::size_t rank) { return told.failure.message.starts_with(name(rank)); };
    return std::ranges::any_of(strikes_, [&](const Strike& strike) {
      const Fault& fault = strike.fault;
      if (strike.at > told.failed) return false;
      // The two ends of a bad link can only blame each other.
      const bool is_on_its_link = fault.victim == 0 || is_named(0) || is_named(fault.victim);
      if (fault.is_cut()) return is_on_its_link && says(told, "nothing was heard");
      if (fault.kind == Kind::reset) return is_on_its_link && says(told, "closed the connection");
      return is_named(fault.victim) && ((fault.kind == Kind::crash && says(told, "closed the connection")) ||
                                        (fault.kind == Kind::freeze && says(told, "nothing was heard")) ||
                                        (fault.kind == Kind::quit && says(told, "ended before")));
    });
  }

  [[nodiscard]] bool is_rightly_refused(const Life& life) const {
    constexpr std::array<std::string_view, 6> reasons{
        "another process has joined", "its job is", "another key", "another key", "its cluster has", "other addresses"};
    const auto is_rival = [&life](const Life& other) {
      return &other != &life && other.rank == life.rank && other.confirmed <= life.failed;
    };
    return says(life, reasons.at(static_cast<std::size_t>(life.intrusion.value_or(Intruder::Kind::twin)))) &&
           (life.is_impostor() || std::ranges::any_of(lives_, is_rival));
  }

  /// How soon the others must know of `fault`; `kForever` if they need not.
  [[nodiscard]] Duration notice_for(const Fault& fault) const {
    if (fault.kind == Kind::crash || fault.kind == Kind::error || fault.kind == Kind::reset)
      return 2 * schedule_->delay;
    // A chief that only cannot hear gets its warning out, and then waits for that to be acknowledged.
    if (fault.kind == Kind::cut_in && fault.victim == 0) return kSilenceWarning + schedule_->liveness_limit + 1s;
    return fault.kind == Kind::freeze || fault.is_cut() ? schedule_->liveness_limit + 1s : kForever;
  }

  /// How long `fault` can hold up the news of another. After a cut, TCP's back-off may take as long again.
  [[nodiscard]] Duration hindrance_of(const Fault& fault) const {
    if (fault.length == kForever) return schedule_->liveness_limit + 1s;
    return fault.is_cut() ? (2 * fault.length) + Tcp::kFirstTimeout : fault.length;
  }

  void check_news_of(const Strike& strike) {
    const std::size_t victim = strike.fault.victim;
    TimePoint deadline = strike.at + notice_for(strike.fault);
    for (const Strike& other : strikes_) {
      if (&other == &strike || other.fault.kind == Kind::late) continue;
      deadline += hindrance_of(other.fault);
    }
    if (strike.fault.length != 0s && strike.at + strike.fault.length <= deadline) return;  // it healed in time
    const Life& struck = lives_[victim];
    const bool leaves_first = struck.left <= deadline && struck.left < struck.failed;
    if (deadline >= kNever || struck.confirmed >= strike.at || struck.failed < strike.at || leaves_first) return;
    for (std::size_t id = 0; id < lives_.size(); ++id) {
      const Life& life = lives_[id];
      if (!survives(id) || life.confirmed >= strike.at || life.joined >= strike.at) continue;
      if (id == victim && (id == 0 || !strike.fault.is_cut())) continue;
      // Once the chief has left, any later call fails.
      if (std::min(life.ended(), life.saw_chief_leave) > deadline) {
        complain(id, text("heard too late of the ", strike.fault.name()));
      }
    }
  }

  void check_all_finish() {
    for (std::size_t id = 0; id < lives_.size(); ++id) {
      if (lives_[id].joined != kNever && lives_[id].failed != kNever) complain(id, "failed in a harmless schedule");
    }
    if (finishers() != schedule_->workers) complain(0, "did not form its cluster in a harmless schedule");
  }

  void check_blame(std::size_t victim) {
    const Life* first = nullptr;
    for (std::size_t id = 0; id < lives_.size(); ++id) {
      const Life& life = lives_[id];
      if (id == victim || life.failed == kNever || life.failure.kind == Failure::Kind::config) continue;
      if (life.joined == kNever && says(life, "cannot reach the chief, " + name(0))) continue;
      if (first == nullptr) first = &life;
      if (life.failure.message != first->failure.message) complain(id, "names another cause than the rest");
      const bool is_blamed = life.failure.message.starts_with(name(victim) + " is lost") ||
                             (says(life, "no word from " + name(victim)) && !says(life, "; worker "));
      if (!is_blamed) complain(id, text("does not blame worker ", victim, " alone"));
    }
  }

  const Schedule* schedule_;
  std::span<const Life> lives_;
  std::span<const Strike> strikes_;
  std::string complaint_;
};

}  // namespace lockstep::simulation
