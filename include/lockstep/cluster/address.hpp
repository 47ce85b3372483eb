// Where a worker listens, and how that is read from text.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

namespace lockstep {

/// A worker's host and TCP port.
struct Address {
  std::string host{};      ///< A name or an IP address. From a `Cluster`, it is in lower case and has no brackets.
  std::uint16_t port = 0;  ///< From a `Cluster`, never 0.

  /// "host:port", with an IPv6 address in brackets: "[::1]:2222".
  [[nodiscard]] std::string to_string() const {
    return host.find(':') == std::string::npos ? detail::text(host, ":", port) : detail::text("[", host, "]:", port);
  }

  /// Compares the text, so two names for one host differ.
  friend bool operator==(const Address&, const Address&) = default;
};

namespace detail {

inline constexpr std::size_t kMaxHostBytes = 253;  // as in DNS

/// Reads a whole number such as "7", " -7 " or "7.0". Empty for anything else.
[[nodiscard]] inline std::optional<std::int64_t> parse_whole_number(std::string_view raw) {
  const std::string_view digits = trimmed(raw);
  if (digits.empty()) return std::nullopt;
  std::int64_t number = 0;
  const char* const last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, number);
  const std::string_view rest{end, last};
  // Not "2.000", which may mean two thousand.
  if (error != std::errc{} || (!rest.empty() && rest != ".0")) return std::nullopt;
  return number;
}

[[nodiscard]] inline bool is_host_name(std::string_view host) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz0123456789.-_";
  return !host.empty() && lowered(host).find_first_not_of(allowed) == std::string::npos;
}

/// Checks the alphabet only; the rest is for whoever connects.
[[nodiscard]] inline bool looks_like_ipv6(std::string_view host) {
  const std::size_t percent = host.find('%');
  const std::string_view digits = host.substr(0, percent);
  return std::ranges::count(digits, ':') >= 2 &&
         digits.find_first_not_of("0123456789abcdefABCDEF:.") == std::string_view::npos &&
         (percent == std::string_view::npos || is_host_name(host.substr(percent + 1)));
}

/// `raw` without blanks, and without the "grpc://" that TensorFlow prints before an address.
[[nodiscard]] inline std::string_view without_grpc_scheme(std::string_view raw) {
  constexpr std::string_view scheme = "grpc://";
  std::string_view rest = trimmed(raw);
  if (lowered(rest.substr(0, scheme.size())) != scheme) return rest;
  rest.remove_prefix(scheme.size());
  if (rest.ends_with('/')) rest.remove_suffix(1);
  return rest;
}

/// Reads "host:port" or "[IPv6]:port". @throws ConfigError that starts with `name`.
[[nodiscard]] inline Address parse_address(std::string_view raw, std::string_view name) {
  const auto refusal = [&](std::string_view why) { return ConfigError{text(name, " is ", in_quotes(raw), ", ", why)}; };
  const std::string_view whole = without_grpc_scheme(raw);
  if (whole.find("://") != std::string_view::npos) throw refusal("which is a URL; write just host:port");
  if (whole.find('$') != std::string_view::npos) throw refusal("in which a variable was not expanded");
  if (whole.find_first_of(",;") != std::string_view::npos) {
    throw refusal("which looks like a list; give each host:port its own quotes");
  }
  const std::size_t colon = whole.rfind(':');
  if (colon == std::string_view::npos || whole.ends_with(']') || whole.ends_with(':')) {
    throw refusal("which has no port; write host:port, such as node-a:2222");
  }

  std::string_view host = trimmed(whole.substr(0, colon));
  if (host.empty()) throw refusal("which has no host; write host:port, such as localhost:2222");
  if (host.size() > kMaxHostBytes) throw refusal(text("but a host has at most ", kMaxHostBytes, " characters"));
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
    if (!looks_like_ipv6(host)) throw refusal("but only an IPv6 address goes in brackets");
  } else if (looks_like_ipv6(whole)) {
    throw refusal("but an IPv6 address needs brackets and then a port, such as [::1]:2222");
  } else if (!is_host_name(host)) {
    throw refusal("but a host has only ASCII letters, digits, dots, hyphens and underscores");
  }

  const std::int64_t port = parse_whole_number(whole.substr(colon + 1)).value_or(0);
  if (port < 1 || port > UINT16_MAX) throw refusal("but a port is a number from 1 to 65535");
  const std::size_t zone = std::min(host.find('%'), host.size());  // names an interface, so its case matters
  return {lowered(host.substr(0, zone)).append(host.substr(zone)), static_cast<std::uint16_t>(port)};
}

}  // namespace detail
}  // namespace lockstep
