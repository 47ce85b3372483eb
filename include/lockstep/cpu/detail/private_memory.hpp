// Zeroed, aligned memory that belongs to one process.
#pragma once

#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/bytes.hpp>
#include <lockstep/base/config.hpp>
#include <memory>

namespace lockstep::detail {

/// Refuses what can never fit. Linux might grant it, and kill some process once the pages are touched.
LOCKSTEP_DECL void require_memory(std::size_t bytes);

/// Maps `bytes` of `file`, or of fresh memory if that is -1. @throws Error
[[nodiscard]] LOCKSTEP_DECL std::shared_ptr<std::byte> map_memory(std::size_t bytes, int file);

/// `bytes` of zeroes, aligned to a cache line. From 4 KiB up they are whole pages, which cost nothing until they are
/// touched. @throws Error
[[nodiscard]] LOCKSTEP_DECL std::shared_ptr<std::byte> allocate_private(std::size_t bytes);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/cpu/impl/private_memory.ipp>
#endif
