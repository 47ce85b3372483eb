// The bodies of data/detail/records/crc32c.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/data/detail/records/crc32c_methods.hpp>
#include <span>
#include <type_traits>

namespace lockstep::detail {

bool crc_fetches_well(std::size_t bytes) noexcept {
  static const bool is_by_instruction = [] {
    bool is_fastest = false;
    for_each_crc_method([&]<class Method>(Method /*method*/) {
      if (Method::supported()) is_fastest = std::is_same_v<Method, CrcByInstruction>;
    });
    return is_fastest;
  }();
  return is_by_instruction && bytes >= 3 * CrcByInstruction::kPagedPart;
}

std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t before) noexcept {
  static const auto extend = [] {
    auto* fastest = &CrcByTable::extend;
    for_each_crc_method([&]<class Method>(Method /*method*/) {
      if (Method::supported()) fastest = &Method::extend;
    });
    return fastest;
  }();
  return ~extend(~before, bytes);
}

}  // namespace lockstep::detail
