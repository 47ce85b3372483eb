// The last thing seen of a worker that cannot be reached, each with its hint.
#pragma once

#include <cstdint>
#include <lockstep/base/text.hpp>
#include <string>
#include <string_view>
#include <system_error>

namespace lockstep::detail {

struct ConnectError {
  /// From the least telling to the most.
  enum class Kind : std::uint8_t { nothing, refused, unreachable, name, not_lockstep, lockstep };

  Kind kind = Kind::nothing;
  std::string words = "no answer yet (is a firewall dropping packets to it?)";

  /// Of a failed `connect`.
  [[nodiscard]] static ConnectError of(std::error_code error) {
    if (error == std::errc::connection_refused) {
      return {Kind::refused, "connection refused (nothing listens there: has it started, with that port?)"};
    }
    if (error == std::errc::host_unreachable || error == std::errc::network_unreachable) {
      return {Kind::unreachable, "no route to it (is that host up, and on a network that this one reaches?)"};
    }
    if (error == std::errc::timed_out) {
      return {Kind::unreachable, "timed out (is that host down, or a firewall dropping packets to its port?)"};
    }
    return {Kind::unreachable, error.message()};
  }

  [[nodiscard]] static ConnectError no_such_name(std::string_view resolvers_words) {
    return {Kind::name, text("no such name (", resolvers_words, "; check its spelling, DNS and /etc/hosts)")};
  }

  /// It takes the place of an error about the name, and of no other.
  [[nodiscard]] static ConnectError name_found() { return {}; }

  [[nodiscard]] static ConnectError slow_lookup() {
    return {Kind::name, "the lookup of its name has not finished (is DNS answering? an IP address needs none)"};
  }

  [[nodiscard]] static ConnectError not_lockstep(std::string_view why) {
    return {Kind::not_lockstep, text("not lockstep, or not ready: ", why, " (does another program have that port?)")};
  }
};

/// `sentences` without the last full stop, to stand inside another message.
[[nodiscard]] inline std::string as_clause(std::string_view sentences) {
  if (sentences.ends_with('.')) sentences.remove_suffix(1);
  return std::string{sentences};
}

}  // namespace lockstep::detail
