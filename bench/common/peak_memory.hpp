// The most memory that this process has had resident.
#pragma once

#include <array>
#include <cstddef>
#include <lockstep/data/detail/records/input_file.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace bench {

/// Not from `getrusage`, which counts the memory that the parent had when it forked.
[[nodiscard]] inline std::size_t peak_resident_kib() {
  std::array<char, 8192> text{};
  const lockstep::detail::InputFile file{"/proc/self/status"};
  const std::string status{text.data(), file.read(0, std::as_writable_bytes(std::span{text}))};
  constexpr std::string_view label = "VmHWM:";
  if (status.find(label) == std::string::npos) throw std::runtime_error{"the kernel reports no peak memory"};
  return std::stoul(status.substr(status.find(label) + label.size()));
}

}  // namespace bench
