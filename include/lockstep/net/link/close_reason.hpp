// Why a link has ended.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <optional>
#include <string>

namespace lockstep::detail {

struct CloseReason {
  enum class Cause : std::uint8_t {
    closed,        ///< By the other end, or by the kernel.
    silent,        ///< Its watch has given up.
    not_lockstep,  ///< The other end is another program, or sent what is no message.
    incompatible,  ///< It has another key or another `LOCKSTEP_SECURITY`.
    other_job      ///< It is incompatible, and of another job or another version too.
  };

  Cause cause = Cause::closed;
  std::string why;  ///< In words that follow the name of the other end.

  /// The rank that an incompatible end says it has. Nothing has proved that.
  std::optional<std::size_t> claimed_rank{};

  /// Whether trying again would end the same way.
  [[nodiscard]] bool is_refusal() const noexcept { return cause == Cause::incompatible || cause == Cause::other_job; }
};

}  // namespace lockstep::detail
