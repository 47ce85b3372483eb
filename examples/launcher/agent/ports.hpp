// Reserving a port for a worker that has not started yet.
#pragma once

#include <cstdint>

#include "launcher/library.hpp"

namespace launcher {

/// A reserved port: a socket that is bound but does not listen. The kernel then gives the port to nobody who asks for a
/// free one, while a worker that names it and sets SO_REUSEADDR, as servers do, can listen there. So there is no race.
class PortReservation {
 public:
  /// 0 takes any free port. @throws Error if another program has `wanted`.
  explicit PortReservation(std::uint16_t wanted);
  [[nodiscard]] std::uint16_t number() const noexcept { return number_; }

  /// A second socket on the port, to answer probes until the worker starts.
  [[nodiscard]] File listen() const;

 private:
  [[noreturn]] static void refuse(std::uint16_t port);
  [[nodiscard]] static File bound(std::uint16_t port);

  File socket_;
  std::uint16_t number_ = 0;
};

}  // namespace launcher
