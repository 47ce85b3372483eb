// A file in Chrome's trace event format.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/file.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/base/utf8.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/profile/clock_map.hpp>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// A replica is a process there, and its tracks are threads. After every `flush` the file is whole JSON, also once the
/// disk is full; the next events overwrite its closing brackets.
class TraceFile {
 public:
  /// Replaces the file at `path`.
  [[gnu::cold]] explicit TraceFile(const std::string& path)
      : file_{::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC | O_NOCTTY, 0666)},
        refusal_{file_ ? 0 : errno} {
    pending_ = R"({"displayTimeUnit":"ns","traceEvents":[)";
    flush();
  }

  /// The `errno` that ended the writing, or zero.
  [[nodiscard]] int refusal() const noexcept { return refusal_; }

  /// Says whose events follow, and how to read their times. `origin`, on the chief's clock, is the trace's zero.
  [[gnu::cold]] void begin_replica(std::size_t rank, std::string_view name, const ClockMap& clock, Nanos origin) {
    process_ = rank + 1;  // viewers take 0 for the kernel's idle task
    clock_ = clock;
    origin_ = origin;
    latest_ = clock.first.at;
    named_.reset();
    open("process_name", "M", 0).append(R"(,"args":{"name":)").append(json_string(name, kMaxTextBytes)).append("}}");
    open("process_sort_index", "M", 0).append(R"(,"args":{"sort_index":)").append(std::to_string(rank)).append("}}");
    open("clock", "i", 0);
    number("ts", time_of(clock.first.at));
    append_thousandths(pending_.append(R"(,"s":"p","args":{"offset_us":)"), clock.first.offset);
    number("error_us", std::max(clock.first.error, clock.last.error));
    pending_ += "}}";
  }

  /// Takes what a `Recorder` has kept.
  [[gnu::cold]] void add(std::string_view bytes) {
    for (TraceEvent event; bytes.size() >= sizeof(event) && refusal_ == 0;) {
      std::memcpy(&event, bytes.data(), sizeof(event));
      const std::string_view name = bytes.substr(sizeof(event), event.name_bytes);
      bytes.remove_prefix(sizeof(event) + name.size());
      if (event.track < TraceEvent::kTracks && event.kind <= TraceEvent::Kind::span) add(event, name);
      if (pending_.size() >= kBufferBytes) flush();
    }
  }

  /// A mark across the whole trace, after the replica's last event.
  [[gnu::cold]] void note(std::string_view words) {
    open(words, "i", 0);
    number("ts", time_of(latest_));
    pending_ += R"(,"s":"g","cat":"note"})";
  }

  [[gnu::cold]] void flush() {
    if (refusal_ == 0) {
      const std::size_t bytes = pending_.size();
      refusal_ = write(pending_.append(kClosing));
      if (refusal_ == 0) {
        end_ += static_cast<off_t>(bytes);
      } else if (::ftruncate(file_.get(), end_) == 0) {
        static_cast<void>(write(kClosing));
      }
    }
    pending_.clear();
  }

 private:
  static constexpr std::string_view kClosing = "\n]}\n";
  static constexpr std::size_t kBufferBytes = std::size_t{256} << 10U;
  static constexpr std::size_t kMaxTextBytes = 4096;

  [[gnu::cold]] void add(const TraceEvent& event, std::string_view name) {
    constexpr std::array<std::string_view, 5> categories{"collective", "enqueue", "gpu", "wait", "span"};
    constexpr std::array<std::string_view, TraceEvent::kOtherThreads + 1> tracks{"replica", "background", "GPU",
                                                                                 "another thread"};
    if (!named_[event.track]) {
      named_[event.track] = true;
      open("thread_name", "M", event.track).append(R"(,"args":{"name":")");
      pending_.append(tracks[std::min(event.track, TraceEvent::kOtherThreads)]).append("\"}}");
    }
    const bool is_call = event.kind <= TraceEvent::Kind::gpu;
    open(std::string{name}.append(is_call ? describe(event.call) : ""), "X", event.track);
    pending_.append(R"(,"cat":")").append(categories[static_cast<std::size_t>(event.kind)]).append("\"");
    number("ts", time_of(event.begin));
    number("dur", time_of(event.end) - time_of(event.begin));
    if (is_call) {
      pending_.append(R"(,"args":{"number":)").append(std::to_string(event.call.number));
      pending_.append(R"(,"bytes":)").append(std::to_string(event.call.count * size_of(event.call.type))).append("}");
    }
    pending_ += '}';
    latest_ = std::max(latest_, event.end);
  }

  [[gnu::cold]] std::string& open(std::string_view name, std::string_view phase, std::size_t track) {
    pending_.append(has_events_ ? ",\n" : "\n").append(R"({"name":)").append(json_string(name, kMaxTextBytes));
    has_events_ = true;
    pending_.append(R"(,"ph":")").append(phase).append(R"(","pid":)").append(std::to_string(process_));
    return pending_.append(R"(,"tid":)").append(std::to_string((process_ * 10'000) + track));
  }

  /// The format counts in microseconds.
  [[gnu::cold]] void number(std::string_view key, Nanos value) {
    append_thousandths(pending_.append(",\"").append(key).append("\":"), value);
  }

  [[nodiscard]] Nanos time_of(Nanos own) const { return std::max<Nanos>(clock_.to_chiefs(own) - origin_, 0); }

  [[nodiscard]] int write(std::string_view bytes) const {
    for (off_t at = end_; !bytes.empty();) {
      const ssize_t written = ::pwrite(file_.get(), bytes.data(), bytes.size(), at);
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) return written < 0 ? errno : ENOSPC;
      bytes.remove_prefix(static_cast<std::size_t>(written));
      at += written;
    }
    return 0;
  }

  File file_;
  int refusal_;
  off_t end_ = 0;  // where the closing brackets begin
  std::string pending_;
  bool has_events_ = false;
  std::size_t process_ = 0;
  ClockMap clock_;
  Nanos origin_ = 0;
  Nanos latest_ = 0;
  std::bitset<TraceEvent::kTracks> named_;
};

}  // namespace lockstep::detail
