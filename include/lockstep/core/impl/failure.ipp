// The bodies of core/detail/failure.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/base/utf8.hpp>
#include <lockstep/core/detail/failure.hpp>

namespace lockstep::detail {

Failure Failure::of(const Error& error) {
  Failure failure{.message = std::string{cause_of(error)}};
  if (dynamic_cast<const ConfigError*>(&error) != nullptr) failure.kind = Kind::config;
  if (dynamic_cast<const Mismatch*>(&error) != nullptr) failure.kind = Kind::mismatch;
  if (dynamic_cast<const PeerLost*>(&error) != nullptr) failure.kind = Kind::peer_lost;
  if (dynamic_cast<const Timeout*>(&error) != nullptr) failure.kind = Kind::timeout;
  if (dynamic_cast<const ReplicaFailed*>(&error) != nullptr) failure.kind = Kind::replica_failed;
  if (dynamic_cast<const DataError*>(&error) != nullptr) failure.kind = Kind::data;
  if (dynamic_cast<const Drift*>(&error) != nullptr) failure.kind = Kind::drift;
  return failure;
}

void Failure::raise() const {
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
    case Kind::data:
      throw DataError{message};
    case Kind::drift:
      throw Drift{message};
    case Kind::system:
      break;
  }
  throw Error{message};
}

std::string what_was_thrown() {
  constexpr std::size_t kLongestQuote = 2000;
  try {
    throw;
  } catch (const std::exception& error) {
    return "threw " + as_utf8(in_quotes(cause_of(error), kLongestQuote));
  } catch (...) {
    return "threw something that is not a std::exception";
  }
}

}  // namespace lockstep::detail
