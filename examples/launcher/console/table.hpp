// The table of --watch.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "launcher/job/worker_record.hpp"

namespace launcher {

/// The layout of the workers' status table.
class Table {
 public:
  /// Rows that fit a terminal of this size, with one row and one column to spare. Where not all workers fit, those that
  /// have failed come first.
  [[nodiscard]] static std::vector<std::string> rows(const std::vector<WorkerRecord>& workers, std::size_t columns,
                                                     std::size_t height);

 private:
  enum Column : std::uint8_t { rank, host, state, step, rate, wait, last, count };
  using Cells = std::array<std::string, count>;
  using Widths = std::array<std::size_t, count>;
  static constexpr std::size_t kGap = 2;

  [[nodiscard]] static std::string state_of(const WorkerRecord& worker);
  [[nodiscard]] static std::string with_prefix(double value);

  /// While a worker runs, rates are of the last few seconds; afterwards, of all its time.
  [[nodiscard]] static Cells cells_of(const WorkerRecord& worker);

  /// A narrow terminal loses the last line, then some of the host's name, then whole columns.
  [[nodiscard]] static Widths widths_of(const std::vector<Cells>& cells, std::size_t room);
  [[nodiscard]] static std::string line_of(const Cells& row, const Widths& widths, std::size_t room);
};

}  // namespace launcher
