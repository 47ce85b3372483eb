#include "launcher/console/task_output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <lockstep/cluster/detail/json.hpp>
#include <optional>
#include <system_error>
#include <utility>

#include "launcher/system/pipes.hpp"

namespace launcher {
namespace {

/// Nothing for a line that is no report, such as one that a full pipe cut short.
[[nodiscard]] std::optional<StatusReport> parse_report(const std::string& line) try {
  using lockstep::detail::Json;
  const Json json = lockstep::detail::parse_strict_json(line, "a status line");
  const auto field = [&](std::string_view key, Json::Kind kind) {
    const auto found = std::ranges::find(json.items, key, &Json::key);
    return found != json.items.end() && found->kind == kind ? found->spelling : "";
  };
  const auto number = [&](std::string_view key) {
    return std::clamp(std::strtod(field(key, Json::Kind::number).c_str(), nullptr), 0.0, 1e18);
  };
  if (field("state", Json::Kind::string).empty()) return std::nullopt;
  return StatusReport{field("state", Json::Kind::string),
                      number("step"),
                      number("examples"),
                      number("seconds"),
                      number("waiting_seconds"),
                      field("cause", Json::Kind::string),
                      field("own", Json::Kind::word) == "true",
                      number("group"),
                      field("alone", Json::Kind::word) == "true"};
} catch (const ConfigError&) {
  return std::nullopt;
}

[[nodiscard]] std::string output_path(const std::string& folder, TaskId task, Stream stream) {
  return text(folder, "/", task.file_stem(), stream == Stream::out ? ".out" : ".err");
}

}  // namespace

void prepare_output_files(const std::string& folder, const std::vector<TaskId>& tasks) {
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

TaskOutput::TaskOutput(Console& console, WorkerRecord& record, std::string folder)
    : console_{&console}, record_{&record}, folder_{std::move(folder)} {}

void TaskOutput::receive(Stream stream, const std::string& bytes, TimePoint now) {
  if (stream != Stream::status && !folder_.empty())
    console_->append(output_path(folder_, record_->task, stream), bytes);
  LineSplitter& splitter = splitters_.at(static_cast<std::size_t>(stream));
  const std::vector<std::string> lines = splitter.feed(bytes, now);
  if (stream == Stream::status) {
    for (const std::string& line : lines) {
      if (const auto report = parse_report(line)) record_->update(*report, now);
    }
    return;
  }
  print(stream, lines);
  if (!splitter.unfinished().empty()) record_->latest = splitter.unfinished().substr(0, kKeptBytes);
}

void TaskOutput::close() {
  for (const Stream stream : {Stream::out, Stream::error}) {
    const LineSplitter splitter = std::exchange(splitters_.at(static_cast<std::size_t>(stream)), {});
    if (!splitter.unfinished().empty()) print(stream, {splitter.unfinished()});
  }
  record_->is_closed = true;
}

void TaskOutput::print(Stream stream, const std::vector<std::string>& lines) {
  const int descriptor = stream == Stream::out ? STDOUT_FILENO : STDERR_FILENO;
  const std::string tag = text("[", record_->task.tag(), "] ");
  std::string tagged;
  for (const std::string& line : lines) {
    tagged += tag;
    tagged += console_->is_on_table(descriptor) ? fit(line, std::numeric_limits<std::size_t>::max()).text : line;
    tagged += '\n';
    if (trimmed(line).empty()) continue;
    record_->latest = line.substr(0, kKeptBytes);
    record_->last_lines.push_back({record_->latest, console_->is_among_messages(descriptor)});
    if (record_->last_lines.size() > WorkerRecord::kKeptLines) record_->last_lines.pop_front();
  }
  console_->print(descriptor, std::move(tagged));
}

}  // namespace launcher
