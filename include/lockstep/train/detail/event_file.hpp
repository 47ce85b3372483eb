// TensorBoard's file format.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/file.hpp>
#include <lockstep/base/fork.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/data/detail/records/tfrecord_format.hpp>
#include <lockstep/data/file_name.hpp>
#include <protozero/pbf_writer.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A new event file, which grows by a record for each event. What the system refuses is kept, and tried again with the
/// next event, so that the file never has a gap inside a record.
class EventFile {
 public:
  EventFile(const FileName& folder, LogSink log) : folder_{make_folder(folder)}, log_{std::move(log)} {
    for (std::int64_t stamp = first_free_stamp(); !file_; ++stamp) {
      const std::string path = text(folder_.c_str(), "/", kPrefix, stamp, ".lockstep");
      file_ = File{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666)};
      if (!file_ && errno != EEXIST && errno != EINTR) throw DataError{refusal(errno)};
    }
    add(0, [](protozero::pbf_writer& event) { event.add_string(kFileVersion, "brain.Event:2"); });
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
    if (!std::exchange(has_started_, true)) {
      // Tells TensorBoard to hide what an earlier run wrote from this step on.
      add(step, [](protozero::pbf_writer& event) {
        protozero::pbf_writer{event, kSessionLog}.add_enum(kSessionStatus, kSessionStart);
      });
    }
    add(step, [&](protozero::pbf_writer& event) {
      protozero::pbf_writer summary{event, kSummary};
      protozero::pbf_writer entry{summary, kSummaryValue};
      entry.add_string(kTag, tag);
      entry.add_float(kSimpleValue, value);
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
  static constexpr std::string_view kPrefix = "events.out.tfevents.";
  static constexpr std::size_t kMaxUnsentBytes = std::size_t{1} << 20U;
  // The numbers of TensorFlow's event.proto and summary.proto.
  static constexpr protozero::pbf_tag_type kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;
  static constexpr protozero::pbf_tag_type kSummaryValue = 1, kTag = 1, kSimpleValue = 2, kSessionStatus = 1;
  static constexpr std::int32_t kSessionStart = 1;

  [[nodiscard]] static double wall_time() {
    return std::chrono::duration<double>{std::chrono::system_clock::now().time_since_epoch()}.count();
  }

  /// TensorBoard reads files in the order of their names, and an earlier run's clock may have been ahead of this one.
  [[nodiscard]] std::int64_t first_free_stamp() const {
    auto stamp = static_cast<std::int64_t>(wall_time());
    std::vector<std::string> names;
    static_cast<void>(list_folder(folder_.c_str(), names));  // a folder that cannot be listed may still take a file
    for (const std::string& name : names) {
      if (!name.starts_with(kPrefix)) continue;
      std::uint32_t earlier = 0;
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), earlier);
      stamp = std::max(stamp, std::int64_t{earlier} + 1);
    }
    return stamp;
  }

  void add(std::int64_t step, const auto& fill) {
    if (unsent_.size() >= kMaxUnsentBytes) return;
    std::string message;
    protozero::pbf_writer event{message};
    event.add_double(kWallTime, wall_time());
    event.add_int64(kStep, step);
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
  bool has_started_ = false;
  bool is_refused_ = false;
};

}  // namespace lockstep::detail
