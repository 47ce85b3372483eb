// A job and all that goes wrong in it, drawn from one seed.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "simulation/agenda.hpp"
#include "simulation/dice.hpp"

namespace lockstep::simulation {

struct Fault {
  enum class Kind : std::uint8_t {
    late,     ///< It starts `length` later, or never.
    crash,    ///< Its kernel closes its connections.
    freeze,   ///< For `length`.
    pause,    ///< All processes freeze together, as by Ctrl-Z.
    outage,   ///< Nothing gets from any host to any other for `length`.
    cut,      ///< Nothing gets to it or from it for `length`. TCP then retransmits what was lost.
    cut_in,   ///< The same, one way.
    cut_out,  ///< The other way.
    reset,    ///< Its connections end at both sides, and what is on the way is lost.
    quit,     ///< It leaves in good order, but early.
    error     ///< It finds a failure of its own.
  };
  static constexpr std::array<std::string_view, 11> kNames{"late",   "crash",   "freeze", "pause", "outage", "cut",
                                                           "cut in", "cut out", "reset",  "quit",  "error"};

  [[nodiscard]] bool is_cut() const { return kind == Kind::cut || kind == Kind::cut_in || kind == Kind::cut_out; }
  [[nodiscard]] std::string name() const {
    return text(kNames.at(static_cast<std::size_t>(kind)), " of worker ", victim,
                length == 0s ? "" : text(" for ", length));
  }

  Kind kind = Kind::crash;
  std::size_t victim = 0;
  /// It strikes right after the victim has sent or received this many messages, which finds the narrowest gaps.
  std::size_t step = 0;
  Duration at{};  ///< If `step` is 0.
  Duration length{};
};

/// One more process that claims a rank.
struct Intruder {
  enum class Kind : std::uint8_t { twin, other_job, other_secret, no_secret, other_size, other_addresses };

  Kind kind = Kind::twin;
  std::size_t rank = 0;
  Duration start{};
};

struct Schedule {
  /// Workers that are not late start within this time.
  static constexpr Duration kStartSpread = 500ms;
  /// The longest that a worker takes between two rounds.
  static constexpr Duration kThought = 20ms;
  static constexpr std::size_t kMaxWorkers = 1024;

  explicit Schedule(std::uint64_t own_seed) : seed{own_seed} {
    Dice dice{seed};
    workers = 1 + dice.below(12);
    if (seed % 20 == 0) workers = seed % 100 == 0 ? kMaxWorkers : 32 + dice.below(200);
    rounds = is_small() ? 1 + dice.below(4) : 2;
    has_secret = dice.one_in(2);
    delay = dice.pick<Duration>({100us, 5ms, 50ms});
    liveness_limit = is_small() ? dice.pick<Duration>({1s, 3s, 10s}) : dice.pick<Duration>({1s, 3s});
    join_limit = is_small() ? dice.pick<Duration>({8s, 15s, 40s}) : 8s;
    work = dice.up_to(3 * (liveness_limit + 1s));
    for (auto count = dice.pick({0, 1, 1, 1, 1, 2, 2, 3}); count > 0; --count) add_fault(dice);
    while (workers > 1 && dice.one_in(4)) {
      const auto kind = static_cast<Intruder::Kind>(dice.below(6));
      if (kind == Intruder::Kind::no_secret && !has_secret) continue;
      intruders.push_back({kind, 1 + dice.below(workers - 1), dice.up_to(2 * kStartSpread)});
    }
  }

  /// A job whose only fault is a total outage of up to 90% of its liveness limit, while it forms or soon after.
  [[nodiscard]] static Schedule with_outage(std::uint64_t seed) {
    Schedule schedule{(seed * 20) + 1};
    Dice dice{seed};
    schedule.intruders.clear();
    schedule.liveness_limit = dice.pick<Duration>({20s, 20s, 30s, 60s, 150s});
    schedule.join_limit = 300s;
    schedule.work = 3 * schedule.liveness_limit;
    const Duration longest = schedule.liveness_limit * 9 / 10;
    schedule.faults = {{.kind = Fault::Kind::outage,
                        .victim = dice.below(schedule.workers),
                        .step = dice.one_in(2) && schedule.workers > 1 ? 1 + dice.below(12) : 0,
                        .at = dice.up_to(3s),
                        .length = dice.pick({longest, dice.up_to(longest)})}};
    return schedule;
  }

  [[nodiscard]] bool is_small() const { return workers <= 16; }

  [[nodiscard]] std::string summary() const {
    std::string words = text(counted(workers, "worker"), ", ", counted(rounds, "round"), ", ",
                             counted(intruders.size(), "intruder"), has_secret ? ", a secret" : "", ", delays up to ",
                             delay / 1us, " us, join limit ", join_limit, ", liveness limit ", liveness_limit);
    for (const Fault& fault : faults) words += "; " + fault.name();
    return words;
  }

  std::uint64_t seed;
  std::size_t workers = 0;
  std::size_t rounds = 0;
  bool has_secret = false;
  Duration delay{};  ///< The longest that a message takes.
  Duration liveness_limit{};
  Duration join_limit{};
  Duration work{};  ///< From the last round to a worker's departure.
  std::vector<Fault> faults;
  std::vector<Intruder> intruders;

 private:
  void add_fault(Dice& dice) {
    using enum Fault::Kind;
    Fault fault{
        dice.pick({late, late, crash, crash, crash, freeze, freeze, pause, cut, cut_in, cut_out, reset, quit, error}),
        dice.one_in(3) ? 0 : dice.below(workers)};
    if (dice.one_in(2)) fault.step = 1 + dice.below((8 + (2 * rounds)) * (fault.victim == 0 ? workers : 1));
    fault.at = dice.one_in(4) ? work + dice.up_to(1500ms) : dice.up_to(work + kStartSpread);
    const Duration span = fault.kind == late ? join_limit : liveness_limit;
    const Duration length =
        dice.pick({dice.up_to(span / 2), dice.up_to(3 * span), fault.kind == pause ? span : kForever});
    if (fault.kind == late || fault.kind == freeze || fault.kind == pause || fault.is_cut()) fault.length = length;
    const auto is_alike = [&fault](const Fault& other) {
      return other.kind == fault.kind && (other.victim == fault.victim || fault.kind == pause);
    };
    if (std::ranges::none_of(faults, is_alike)) faults.push_back(fault);
  }
};

}  // namespace lockstep::simulation
