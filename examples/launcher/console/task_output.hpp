// Where a worker's output goes: the console, its files and its record.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "launcher/agent/protocol.hpp"
#include "launcher/console/console.hpp"
#include "launcher/console/lines.hpp"
#include "launcher/job/worker_record.hpp"
#include "launcher/library.hpp"
#include "launcher/options/task_id.hpp"

namespace launcher {

/// Empties the files of an earlier job. @throws Error if they cannot be written.
void prepare_output_files(const std::string& folder, const std::vector<TaskId>& tasks);

/// The receiver of one task's output: it splits lines, prints and saves them, and parses status reports.
class TaskOutput {
 public:
  /// `folder` is empty for no files.
  TaskOutput(Console& console, WorkerRecord& record, std::string folder);
  void receive(Stream stream, const std::string& bytes, TimePoint now);

  /// Gives the last lines their ends.
  void close();

 private:
  static constexpr std::size_t kKeptBytes = 4096;

  void print(Stream stream, const std::vector<std::string>& lines);

  Console* console_;
  WorkerRecord* record_;
  std::string folder_;
  std::array<LineSplitter, 3> splitters_;  ///< By `Stream`.
};

}  // namespace launcher
