// CRC-32C (Castagnoli), by the fastest method that this processor has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/data/detail/records/little_endian.hpp>
#include <span>

namespace lockstep::detail {

/// `before` is the CRC of the message up to `bytes`.
[[nodiscard]] LOCKSTEP_DECL std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t before = 0) noexcept;

/// Whether `crc32c` needs no prefetching to read this many bytes from memory at full speed.
[[nodiscard]] LOCKSTEP_DECL bool crc_fetches_well(std::size_t bytes) noexcept;

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/data/impl/crc32c.ipp>
#endif
