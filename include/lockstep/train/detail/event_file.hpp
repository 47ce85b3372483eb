// Writing one of TensorBoard's event files, beside those of other writers.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/file.hpp>
#include <lockstep/base/fork.hpp>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <lockstep/data/detail/records/tfrecord_format.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/train/detail/event_format.hpp>
#include <map>
#include <optional>
#include <protozero/pbf_writer.hpp>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A new event file, which grows by a record for each event. What the system refuses is kept, and tried again with the
/// next event, so that the file never has a gap inside a record.
///
/// TensorBoard reads a folder's files in the order of their names, and a point hides its curve's earlier ones from its
/// step on. So a curve belongs to the last file that has it, and an earlier writer that is still alive gives way. No
/// lock could decide that: its holder may be frozen, or a child of a dead process.
class EventFile {
 public:
  /// `elastic` is null unless the job is.
  EventFile(const FileName& folder, LogSink log, const ElasticState* elastic)
      : folder_{make_folder(folder)}, log_{std::move(log)} {
    if (elastic != nullptr) {
      job_ = text("-", hex(elastic->job, 16), "-");
      generation_ = elastic->generation;
    }
    for (std::int64_t stamp = first_free_stamp(); !file_; ++stamp) {
      name_ = text(kEventFilePrefix, stamp, ".lockstep", job_.empty() ? "" : text(job_, generation_));
      file_ = create(path_of(name_));
      if (!file_ && errno != EEXIST && errno != EINTR) throw DataError{refusal(errno)};
    }
    // Under version 2, TensorBoard's Python loader hides points only for a restart event, and then those of all curves.
    add(0, [](protozero::pbf_writer& event) { event.add_string(EventField::kFileVersion, "brain.Event:1"); });
    if (const int code = send(); code != 0) throw DataError{refusal(code)};
  }
  EventFile(const EventFile&) = delete;
  EventFile& operator=(const EventFile&) = delete;
  ~EventFile() {
    if (fork_sensor_.in_child()) return;
    try_allocating([this] {
      if (const int code = send(); code != 0) warn(text(refusal(code), "; the last scalars are lost"));
    });
  }

  void scalar(const std::string& tag, float value, std::int64_t step) {
    if (fork_sensor_.in_child()) return;
    const bool is_new = tags_.insert(tag).second;
    if (role_ == Role::shares && (is_new || Clock::now() >= next_look_)) give_way_to_later_files();
    if (role_ == Role::superseded) return;
    if (is_new) {
      // The Python loader hides a curve's earlier points only if the step falls from one summary to the next.
      add(std::min(step, INT64_MAX - 1) + 1,
          [](protozero::pbf_writer& event) { event.add_message(EventField::kSummary, std::string{}); });
    }
    add(step, [&](protozero::pbf_writer& event) {
      protozero::pbf_writer summary{event, EventField::kSummary};
      protozero::pbf_writer entry{summary, EventField::kSummaryValue};
      entry.add_string(EventField::kTag, tag);
      entry.add_float(EventField::kSimpleValue, value);
    });
    const int code = send();
    if (!std::exchange(is_refused_, code != 0) && code != 0) {
      warn(text(refusal(code), ". Training goes on, and up to 1 MiB of scalars wait for the next try."));
    }
  }

  void flush() {
    if (fork_sensor_.in_child()) return;
    if (const int code = send(); code != 0) throw DataError{refusal(code)};
    if (::fdatasync(file_.get()) != 0 && errno != EINVAL && errno != EINTR) throw DataError{refusal(errno)};
  }

 private:
  enum class Role : std::uint8_t {
    shares,
    has_given_way,
    superseded  ///< By a later group of the same elastic job, which does its steps again.
  };

  static constexpr std::size_t kMaxUnsentBytes = std::size_t{1} << 20U;
  /// How often the folder is listed, at most.
  static constexpr std::chrono::milliseconds kLookInterval{100};

  [[nodiscard]] static File create(const std::string& path) {
    return File{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666)};
  }

  [[nodiscard]] std::string path_of(const std::string& name) const { return text(folder_.c_str(), "/", name); }

  [[nodiscard]] std::vector<std::string> event_files() const {
    std::vector<std::string> names;
    static_cast<void>(list_folder(folder_.c_str(), names));  // a folder that cannot be listed may still take a file
    std::erase_if(names, [](const std::string& name) { return !name.starts_with(kEventFilePrefix); });
    return names;
  }

  /// That of the group which has written the file. This writer's own, if the file is not of the same elastic job.
  [[nodiscard]] std::uint64_t generation_of(std::string_view name) const {
    const std::size_t start = job_.empty() ? std::string_view::npos : name.find(job_);
    if (start == std::string_view::npos) return generation_;
    return parse_decimal<std::uint64_t>(name.substr(start + job_.size())).value_or(generation_);
  }

  void give_way_to_later_files() {
    std::optional<std::string> shared;
    for (const std::string& name : event_files()) {
      const std::uint64_t generation = generation_of(name);
      if (generation > generation_) {
        role_ = Role::superseded;
        return;
      }
      if (!shared && name > name_ && generation == generation_) shared = tag_shared_with(name);
    }
    next_look_ = Clock::now() + kLookInterval;
    if (!shared) return;
    role_ = Role::has_given_way;
    const std::string news = text("a later TensorBoard writer has the curve ", in_quotes(*shared), " in ",
                                  folder_.quoted(), " too. Give each run a folder of its own. ");
    try {
      move_to_subfolder();
      warn(text(news, "This one goes on, with all its points, in ", folder_.quoted()));
    } catch (const DataError& error) {
      warn(text(news, "This one cannot move out: ", cause_of(error)));
    }
  }

  [[nodiscard]] std::optional<std::string> tag_shared_with(const std::string& name) {
    EventTags& other = later_[name];
    try {
      if (const InputFile file{path_of(name), O_NONBLOCK}; file.is_regular()) other.catch_up(file);
    } catch (const DataError&) {
      return std::nullopt;  // it is gone, or another user's
    }
    const auto found = std::ranges::find_if(tags_, [&](const std::string& tag) { return other.tags().contains(tag); });
    return found != tags_.end() ? std::optional{*found} : std::nullopt;
  }

  /// TensorBoard shows a subfolder as another run. The file is copied, since the later writer may be resuming from it.
  void move_to_subfolder() {
    const InputFile written{path_of(name_)};
    const std::string folder = make_folder(path_of("writer-" + name_.substr(kEventFilePrefix.size())));
    File copy = create(text(folder, "/", name_));
    if (!copy) throw DataError{refusal(errno)};
    std::vector<std::byte> buffer(kMaxUnsentBytes);
    for (std::uint64_t offset = 0; const std::size_t count = written.read(offset, buffer); offset += count) {
      std::span<const std::byte> bytes{buffer.data(), count};
      if (const int code = write_all(copy.get(), bytes); code != 0) throw DataError{refusal(code)};
    }
    folder_ = FileName{folder};
    file_ = std::move(copy);
  }

  [[nodiscard]] static double wall_time() {
    return std::chrono::duration<double>{std::chrono::system_clock::now().time_since_epoch()}.count();
  }

  /// TensorBoard reads files in the order of their names, and an earlier run's clock may have been ahead of this one.
  [[nodiscard]] std::int64_t first_free_stamp() const {
    auto stamp = static_cast<std::int64_t>(wall_time());
    for (const std::string& name : event_files()) {
      std::uint32_t earlier = 0;
      std::from_chars(name.data() + kEventFilePrefix.size(), name.data() + name.size(), earlier);
      stamp = std::max(stamp, std::int64_t{earlier} + 1);
    }
    return stamp;
  }

  void add(std::int64_t step, const auto& fill) {
    if (unsent_.size() >= kMaxUnsentBytes) return;
    std::string message;
    protozero::pbf_writer event{message};
    event.add_double(EventField::kWallTime, wall_time());
    event.add_int64(EventField::kStep, step);
    fill(event);
    const auto keep = [this](std::span<const std::byte> bytes) {
      for (const std::byte each : bytes) unsent_.push_back(each);
    };
    const auto record = std::as_bytes(std::span{message});
    const std::uint32_t checksum = record_checksum(record);
    keep(record_header(record.size()));
    keep(record);
    keep(std::as_bytes(std::span{&checksum, 1}));
  }

  /// Returns zero, or the `errno` that stopped it.
  [[nodiscard]] int send() {
    std::span<const std::byte> rest = unsent_;
    const int code = write_all(file_.get(), rest);
    unsent_.erase(unsent_.begin(), unsent_.end() - std::ssize(rest));
    return code;
  }

  [[nodiscard]] std::string refusal(int code) const {
    return text("cannot write TensorBoard events in the folder ", folder_.quoted(), ": ", error_text(code));
  }

  void warn(const std::string& message) const { write_log(log_, LogLevel::warning, message); }

  FileName folder_;
  LogSink log_;
  ForkSensor fork_sensor_;
  File file_;
  std::vector<std::byte> unsent_;
  std::string name_;
  std::string job_;  // in the names of an elastic job's files, before the generation
  std::uint64_t generation_ = 0;
  std::set<std::string> tags_;
  std::map<std::string, EventTags> later_;  // by file name
  TimePoint next_look_{};
  Role role_ = Role::shares;
  bool is_refused_ = false;
};

}  // namespace lockstep::detail
