// Where a worker listens, and how that is read from text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <string>
#include <string_view>
#include <tuple>

namespace lockstep {

// A member of this type is initialised with `= Address()`: nvcc 12.4 and earlier can crash on `{}`.

/// A worker's host and TCP port.
struct Address {
  std::string host{};      ///< A name or an IP address. From a `Cluster`, it is in lower case and has no brackets.
  std::uint16_t port = 0;  ///< 0 if it is left open, for the worker to pick.

  /// "host:port", with an IPv6 address in brackets: "[::1]:2222". Just the host if the port is 0.
  [[nodiscard]] LOCKSTEP_DECL std::string to_string() const;

  /// Compares the text, so two names for one host differ.
  friend bool operator==(const Address&, const Address&) = default;

  /// For lockstep's own messages.
  friend auto fields(Address& address) { return std::tie(address.host, address.port); }
};

namespace detail {

inline constexpr std::size_t kMaxHostBytes = 253;  // as in DNS

[[nodiscard]] LOCKSTEP_DECL bool is_host_name(std::string_view host);

/// Whether `host` is "localhost" or a loopback address. No name is looked up.
[[nodiscard]] LOCKSTEP_DECL bool is_loopback_name(std::string_view host);

/// Checks the alphabet only; the rest is for whoever connects.
[[nodiscard]] LOCKSTEP_DECL bool looks_like_ipv6(std::string_view host);

/// Reads "host:port" or "[IPv6]:port". @throws ConfigError that starts with `origin`.
[[nodiscard]] LOCKSTEP_DECL Address parse_address(std::string_view raw, std::string_view origin);

/// As `parse_address`, but also reads a host alone, with port 0, and ":port", with an empty host. An IPv6 address
/// without brackets is all host.
[[nodiscard]] LOCKSTEP_DECL Address parse_partial_address(std::string_view raw, std::string_view origin);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/cluster/impl/address.ipp>
#endif
