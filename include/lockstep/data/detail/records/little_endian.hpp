// Reading a number from the bytes of a file.
#pragma once

#include <cstddef>
#include <cstring>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// The number stored at `bytes`. Both architectures are little-endian, as the files are.
template <class T>
[[nodiscard]] T load_little_endian(const std::byte* bytes) noexcept {
  T value{};
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

}  // namespace lockstep::detail
