// Measurements as a table in the manner of nccl-tests, or as JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "common/measurement.hpp"

namespace bench {

/// Empty if nothing was checked.
[[nodiscard]] std::optional<std::uint64_t> total_wrong(std::span<const Measurement> measurements);

/// 0, or 1 if any result was wrong.
[[nodiscard]] int exit_status(std::span<const Measurement> measurements);

[[nodiscard]] std::string with_decimals(double value, int decimals);

[[nodiscard]] std::string ping_or(std::optional<double> ping_ns, const char* otherwise);

using Cells = std::vector<std::string>;

/// One line of a table, after `margin`.
void print_cells(std::ostream& out, char margin, const Cells& cells);

/// @name The table, in parts, so that each row can appear as soon as it is measured. Further columns go on the right.
/// @{
void print_header(std::ostream& out, const Cells& further_titles = {}, const Cells& further_units = {});
void print_row(std::ostream& out, const Measurement& measurement, const Cells& further = {});
void print_footer(std::ostream& out, std::span<const Measurement> measurements);
/// @}

/// Further members, as JSON text in which each one follows a comma.
struct FurtherJson {
  std::vector<std::string> of_rows{};  ///< Empty, or one for each measurement.
  std::string of_whole{};
};

/// One object on one line. `measurements` must not be empty.
void print_json(std::ostream& out, std::span<const Measurement> measurements, const FurtherJson& further = {});

}  // namespace bench
