// Measurements as a table in the manner of nccl-tests, or as JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <span>

#include "common/measurement.hpp"

namespace bench {

/// Empty if nothing was checked.
[[nodiscard]] std::optional<std::uint64_t> total_wrong(std::span<const Measurement> measurements);

/// 0, or 1 if any result was wrong.
[[nodiscard]] int exit_status(std::span<const Measurement> measurements);

/// @name The table, in parts, so that each row can appear as soon as it is measured.
/// @{
void print_header(std::ostream& out);
void print_row(std::ostream& out, const Measurement& measurement);
void print_footer(std::ostream& out, std::span<const Measurement> measurements);
/// @}

/// One object on one line. `measurements` must not be empty.
void print_json(std::ostream& out, std::span<const Measurement> measurements);

}  // namespace bench
