// What all simulated processes share.
#pragma once

#include <cstdint>
#include <functional>
#include <lockstep/net/link/frame.hpp>
#include <ostream>

#include "simulation/agenda.hpp"
#include "simulation/dice.hpp"
#include "simulation/paths.hpp"
#include "simulation/tcp.hpp"

namespace lockstep::simulation {

/// A frame that a process has just sent, or has just handled.
struct Step {
  Process* process;
  const Process* peer;
  const Frame* frame;
  bool is_sending;

  template <class Alternative>
  [[nodiscard]] bool carries() const {
    return static_cast<unsigned char>(frame->head.at(FrameHeader::kBytes)) == Message{Alternative{}}.index();
  }
};

struct World {
  /// `trace` may be null.
  World(std::uint64_t seed, Delays delays, std::ostream* trace)
      : dice{seed}, agenda{trace}, paths{agenda}, tcp{agenda, dice, paths, delays} {}

  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() = default;

  Dice dice;
  Agenda agenda;
  Paths paths;
  Tcp tcp;
  std::function<void(const Step&)> on_step;
};

}  // namespace lockstep::simulation
