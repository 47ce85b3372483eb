// A failure as a value, which can be sent to other workers and thrown there.
#pragma once

#include <cstdint>
#include <lockstep/core/error.hpp>
#include <string>

namespace lockstep::detail {

struct Failure {
  /// One for each exception class.
  enum class Kind : std::uint8_t { system, config, mismatch, peer_lost, timeout, replica_failed };

  Kind kind = Kind::system;
  std::string message;

  friend bool operator==(const Failure&, const Failure&) = default;

  [[noreturn]] void raise() const {
    switch (kind) {
      case Kind::config:
        throw ConfigError{message};
      case Kind::mismatch:
        throw Mismatch{message};
      case Kind::peer_lost:
        throw PeerLost{message};
      case Kind::timeout:
        throw Timeout{message};
      case Kind::replica_failed:
        throw ReplicaFailed{message};
      case Kind::system:
        break;
    }
    throw Error{message};
  }
};

}  // namespace lockstep::detail
