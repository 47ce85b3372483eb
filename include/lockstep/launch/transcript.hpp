// Where a worker's output goes: the console, its files and its record.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <limits>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/console.hpp>
#include <lockstep/launch/lines.hpp>
#include <lockstep/launch/protocol.hpp>
#include <lockstep/launch/record.hpp>
#include <lockstep/launch/task_id.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

/// Nothing for a line that is no report, such as one that a full pipe cut short.
[[nodiscard]] inline std::optional<Report> parse_report(const std::string& line) {
  const auto json = nlohmann::json::parse(line, nullptr, false);
  const auto field = [&](const char* key) {
    return json.contains(key) && json[key].is_primitive() ? json[key] : nlohmann::json{};
  };
  const auto words = [&](const char* key) { return field(key).is_string() ? field(key).get<std::string>() : ""; };
  const auto number = [&](const char* key) {
    return field(key).is_number() ? std::clamp(field(key).get<double>(), 0.0, 1e18) : 0;
  };
  if (words("state").empty()) return std::nullopt;
  return Report{words("state"),
                number("step"),
                number("examples"),
                number("seconds"),
                number("waiting_seconds"),
                words("cause"),
                field("own").is_boolean() && field("own").get<bool>()};
}

[[nodiscard]] inline std::string output_path(const std::string& folder, TaskId task, Stream stream) {
  return text(folder, "/", task.file_stem(), stream == Stream::out ? ".out" : ".err");
}

/// Empties the files of an earlier job. @throws Error if they cannot be written.
inline void prepare_output_files(const std::string& folder, const std::vector<TaskId>& tasks) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw Error{text("cannot make the folder ", path_in_quotes(folder), ": ", error.message())};
  for (const TaskId task : tasks) {
    for (const Stream stream : {Stream::out, Stream::error}) {
      const std::string path = output_path(folder, task, stream);
      if (!File{::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)}) {
        fail_with_errno("write " + path_in_quotes(path));
      }
    }
  }
}

class Transcript {
 public:
  /// `folder` is empty for no files.
  Transcript(Console& console, WorkerRecord& record, std::string folder)
      : console_{&console}, record_{&record}, folder_{std::move(folder)} {}

  void hear(Stream stream, const std::string& bytes, TimePoint now) {
    if (stream != Stream::status && !folder_.empty())
      console_->append(output_path(folder_, record_->task, stream), bytes);
    LineSplitter& splitter = splitters_.at(static_cast<std::size_t>(stream));
    const std::vector<std::string> lines = splitter.feed(bytes, now);
    if (stream == Stream::status) {
      for (const std::string& line : lines) {
        if (const auto report = parse_report(line)) record_->hear(*report, now);
      }
      return;
    }
    print(stream, lines);
    if (!splitter.unfinished().empty()) record_->latest = splitter.unfinished().substr(0, kKeptBytes);
  }

  /// Gives the last lines their ends.
  void close() {
    for (const Stream stream : {Stream::out, Stream::error}) {
      const LineSplitter splitter = std::exchange(splitters_.at(static_cast<std::size_t>(stream)), {});
      if (!splitter.unfinished().empty()) print(stream, {splitter.unfinished()});
    }
    record_->is_closed = true;
  }

 private:
  static constexpr std::size_t kKeptBytes = 4096;

  void print(Stream stream, const std::vector<std::string>& lines) {
    const int descriptor = stream == Stream::out ? STDOUT_FILENO : STDERR_FILENO;
    const std::string tag = text("[", record_->task.tag(), "] ");
    std::string tagged;
    for (const std::string& line : lines) {
      tagged += tag;
      tagged += console_->is_on_table(descriptor) ? fit(line, std::numeric_limits<std::size_t>::max()).text : line;
      tagged += '\n';
      if (trimmed(line).empty()) continue;
      record_->latest = line.substr(0, kKeptBytes);
      record_->last_lines.push_back(record_->latest);
      if (record_->last_lines.size() > WorkerRecord::kKeptLines) record_->last_lines.pop_front();
    }
    console_->print(descriptor, std::move(tagged));
  }

  Console* console_;
  WorkerRecord* record_;
  std::string folder_;
  std::array<LineSplitter, 3> splitters_;  ///< By `Stream`.
};

}  // namespace lockstep::detail::launcher
