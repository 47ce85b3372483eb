// A failure as a value, which can be sent to other workers and thrown there.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/error.hpp>
#include <string>

namespace lockstep::detail {

struct Failure {
  /// One for each exception class.
  enum class Kind : std::uint8_t { system, config, mismatch, peer_lost, timeout, replica_failed, data, drift };

  Kind kind = Kind::system;
  std::string message;

  friend bool operator==(const Failure&, const Failure&) = default;

  /// The value that raises an exception of the same class and text.
  [[nodiscard]] LOCKSTEP_DECL static Failure of(const Error& error);

  [[noreturn]] LOCKSTEP_DECL void raise() const;
};

/// For the exception that is being handled: `threw "its text"`.
[[nodiscard]] LOCKSTEP_DECL std::string what_was_thrown();

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/failure.ipp>
#endif
