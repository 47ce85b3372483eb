// The exceptions that lockstep throws.
#pragma once

#include <exception>
#include <lockstep/base/config.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace lockstep {
namespace detail {

inline constexpr std::string_view kMessagePrefix = "lockstep: ";

/// An exception's text, for quoting inside another message of ours.
[[nodiscard]] inline std::string_view cause_of(const std::exception& error) {
  const std::string_view message = error.what();
  return message.starts_with(kMessagePrefix) ? message.substr(kMessagePrefix.size()) : message;
}

}  // namespace detail

/// The base of everything lockstep throws. Thrown as itself when the system refuses a resource: memory, a port.
/// `what()` starts with "lockstep: " and names the cause.
class Error : public std::runtime_error {
 public:
  /// Puts "lockstep: " before `message`.
  explicit Error(const std::string& message) : std::runtime_error{std::string{detail::kMessagePrefix} + message} {}
};

/// An option, a variable, a cluster description or an argument is not valid.
class ConfigError : public Error {
 public:
  using Error::Error;
};

/// Input cannot be read or written, is damaged, or is not what it was said to be. The message names the file, and the
/// offset where there is one.
class DataError : public Error {
 public:
  using Error::Error;
};

/// Replicas made different collective calls, or one stopped calling while the others went on.
class Mismatch : public Error {
 public:
  using Error::Error;
};

/// Tensors that should be the same on all replicas are not.
class Drift : public Error {
 public:
  using Error::Error;
};

/// Another worker died, froze or was cut off.
class PeerLost : public Error {
 public:
  using Error::Error;
};

/// The cluster did not form within the join limit, or a collective stood still past the progress limit.
class Timeout : public Error {
 public:
  using Error::Error;
};

/// Another replica's function threw. The message names that replica and quotes its exception.
class ReplicaFailed : public Error {
 public:
  using Error::Error;
};

}  // namespace lockstep
