// The bodies of cluster/address.hpp.
#pragma once

#include <algorithm>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep {

std::string Address::to_string() const {
  if (port == 0) return host;
  return host.find(':') == std::string::npos ? detail::text(host, ":", port) : detail::text("[", host, "]:", port);
}

namespace detail {

bool is_host_name(std::string_view host) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz0123456789.-_";
  return !host.empty() && lowered(host).find_first_not_of(allowed) == std::string::npos;
}

bool is_loopback_name(std::string_view host) {
  return lowered(host) == "localhost" || host == "::1" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string_view::npos);
}

bool looks_like_ipv6(std::string_view host) {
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

/// The parser of one address. Every error starts with `name`, the variable or entry that holds it.
class AddressParser {
 public:
  AddressParser(std::string_view raw, std::string_view name)
      : raw_{raw}, name_{name}, whole_{without_grpc_scheme(raw)} {
    if (whole_.find("://") != std::string_view::npos) refuse("which is a URL; write just host:port");
    if (whole_.find('$') != std::string_view::npos) refuse("in which a variable was not expanded");
    if (whole_.find_first_of(",;") != std::string_view::npos) {
      refuse("which looks like a list; give each host:port its own quotes");
    }
  }

  [[nodiscard]] Address whole() const {
    const std::size_t colon = whole_.rfind(':');
    if (colon == std::string_view::npos || whole_.ends_with(']') || whole_.ends_with(':')) {
      refuse("which has no port; write host:port, such as node-a:2222");
    }
    if (colon == 0) refuse("which has no host; write host:port, such as localhost:2222");
    if (looks_like_ipv6(whole_)) refuse("but an IPv6 address needs brackets and then a port, such as [::1]:2222");
    return {host(trimmed(whole_.substr(0, colon))), port(whole_.substr(colon + 1))};
  }

  [[nodiscard]] Address partial() const {
    if (whole_.empty()) refuse("but must be host:port, a host or :port");
    if (looks_like_ipv6(whole_)) return {folded(whole_), 0};
    const std::size_t colon = whole_.rfind(':');
    if (colon == 0) return {"", port(whole_.substr(1))};
    if (colon != std::string_view::npos && !whole_.ends_with(']')) return whole();
    // A resolver would take "2222" for the address 0.0.8.174.
    if (parse_whole_number(whole_)) refuse(text("which is no host; a port alone is written :", whole_));
    return {host(whole_), 0};
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    throw ConfigError{text(name_, " is ", in_quotes(raw_), ", ", why)};
  }

  [[nodiscard]] static std::string folded(std::string_view part) {
    const std::size_t zone = std::min(part.find('%'), part.size());  // names an interface, so its case matters
    return lowered(part.substr(0, zone)).append(part.substr(zone));
  }

  [[nodiscard]] std::string host(std::string_view part) const {
    if (part.size() > kMaxHostBytes) refuse(text("but a host has at most ", kMaxHostBytes, " characters"));
    if (part.starts_with('[') && part.ends_with(']')) {
      part = part.substr(1, part.size() - 2);
      if (!looks_like_ipv6(part)) refuse("but only an IPv6 address goes in brackets");
    } else if (!is_host_name(part)) {
      refuse("but a host has only ASCII letters, digits, dots, hyphens and underscores");
    }
    return folded(part);
  }

  [[nodiscard]] std::uint16_t port(std::string_view part) const {
    const std::int64_t number = parse_whole_number(part).value_or(0);
    if (number < 1 || number > UINT16_MAX) refuse("but a port is a number from 1 to 65535");
    return static_cast<std::uint16_t>(number);
  }

  std::string_view raw_;
  std::string_view name_;
  std::string_view whole_;
};

Address parse_address(std::string_view raw, std::string_view origin) { return AddressParser{raw, origin}.whole(); }

Address parse_partial_address(std::string_view raw, std::string_view origin) {
  return AddressParser{raw, origin}.partial();
}

}  // namespace detail
}  // namespace lockstep
