// A number that no other process or job picks.
#pragma once

#include <sys/random.h>

#include <cerrno>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <system_error>

namespace lockstep::detail {

/// 64 bits from the kernel's generator, to tell jobs and processes apart. @throws std::system_error
[[nodiscard]] inline std::uint64_t random_token() {
  std::uint64_t token = 0;
  if (::getentropy(&token, sizeof token) != 0) throw std::system_error{errno, std::generic_category(), "getentropy"};
  return token;
}

}  // namespace lockstep::detail
