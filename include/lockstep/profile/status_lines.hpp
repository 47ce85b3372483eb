// The lines by which a worker tells its launcher how it is doing.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/file.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/signals.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/base/utf8.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/detail/step_counter.hpp>
#include <lockstep/core/log.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Writes a line of JSON on the worker's state twice a second. Only its own thread writes, and that has its signals
/// blocked, so a reader that goes away raises no `SIGPIPE`. A line that a FIFO has no room for is dropped whole. Safe
/// to use from any thread.
class StatusLines {
 public:
  enum class State : std::uint8_t { joining, running, failed, done };

  /// Begins as `joining`. What the system refuses is a warning.
  [[gnu::cold]] StatusLines(std::string path, const LogSink& log) : path_{std::move(path)} {
    file_ = File{::open(path_.c_str(), kFlags | O_CREAT, 0666)};
    int refusal = file_ || errno == ENXIO ? 0 : errno;  // a FIFO may get its reader later
    try {
      if (refusal == 0) thread_ = std::thread{[this] { serve(); }};
    } catch (const std::system_error& error) {
      refusal = error.code().value();
    }
    if (refusal != 0) {
      write_log(log, LogLevel::warning,
                text("no status lines go to ", path_in_quotes(path_), " (LOCKSTEP_STATUS): ", error_text(refusal)));
    }
    std::unique_lock lock{mutex_};
    announce(lock);
  }
  StatusLines(const StatusLines&) = delete;
  StatusLines& operator=(const StatusLines&) = delete;

  /// Ends as `done`, unless it has failed.
  [[gnu::cold]] ~StatusLines() {
    {
      const std::scoped_lock lock{mutex_};
      if (state_ != State::failed) state_ = State::done;
      is_ending_ = true;
    }
    changed_.notify_all();
    if (thread_.joinable()) thread_.join();
  }

  [[nodiscard]] const std::shared_ptr<StepCounter>& steps() const noexcept { return steps_; }

  /// Adds a replica to the average of the time blocked.
  [[gnu::cold]] void watch(std::shared_ptr<Recorder> recorder) {
    const std::scoped_lock lock{mutex_};
    recorders_.push_back(std::move(recorder));
  }

  /// Before the replicas of an elastic job's new group are watched. The time so far stays counted.
  [[gnu::cold]] void enter_group(std::uint64_t generation) {
    const std::scoped_lock lock{mutex_};
    group_ = generation;
    recorders_.clear();
    blocked_before_ = blocked_;
  }

  /// This worker's strategy has no other worker, whatever a launcher may have started.
  void note_alone() {
    const std::scoped_lock lock{mutex_};
    is_alone_ = true;
  }

  /// Goes from that state, and from no other, to `running`.
  [[gnu::cold]] void run_after(State before) {
    std::unique_lock lock{mutex_};
    if (state_ != before) return;
    state_ = State::running;
    announce(lock);
  }

  /// From now on, what other workers do is no failure of this one.
  void close() {
    const std::scoped_lock lock{mutex_};
    is_closing_ = true;
  }

  /// The first cause stays. Returns once the line is written, because the process may be about to end.
  [[gnu::cold]] void fail(std::string_view cause, bool is_own) {
    std::unique_lock lock{mutex_};
    if (state_ == State::failed || (is_closing_ && !is_own)) return;
    state_ = State::failed;
    failure_.clear();
    try_allocating([&] {
      failure_ = ",\"cause\":" + json_string(cause, kMaxCauseBytes) + (is_own ? ",\"own\":true" : ",\"own\":false");
    });
    announce(lock);
  }

 private:
  static constexpr int kFlags = O_WRONLY | O_NONBLOCK | O_APPEND | O_CLOEXEC | O_NOCTTY;
  static constexpr std::size_t kMaxCauseBytes = PIPE_BUF - 256;
  static constexpr std::chrono::milliseconds kInterval{500};
  static constexpr std::chrono::milliseconds kLongestWrite{1000};  // only a file system that hangs takes so long

  void announce(std::unique_lock<std::mutex>& lock) {
    const std::uint64_t change = ++changes_;
    changed_.notify_all();
    if (thread_.joinable()) changed_.wait_for(lock, kLongestWrite, [&] { return written_ >= change; });
  }

  [[gnu::cold]] void serve() {
    block_signals();
    std::unique_lock lock{mutex_};
    for (bool is_last = false; !is_last;) {
      changed_.wait_for(lock, kInterval, [this] { return is_ending_ || written_ != changes_; });
      is_last = is_ending_;
      const std::uint64_t change = changes_;
      std::string next;
      try_allocating([&] { next = line(); });  // or this line is left out
      lock.unlock();
      if (!file_) file_ = File{::open(path_.c_str(), kFlags)};
      [[maybe_unused]] const ssize_t taken = ::write(file_.get(), next.data(), next.size());
      lock.lock();
      written_ = change;
      changed_.notify_all();
    }
  }

  [[nodiscard, gnu::cold]] std::string line() {
    constexpr std::array<std::string_view, 4> names{"joining", "running", "failed", "done"};
    const Nanos now = nanos_now();
    Nanos blocked = blocked_before_;
    for (const auto& recorder : recorders_) blocked += recorder->blocked_until(now) / std::ssize(recorders_);
    blocked_ = std::max(blocked_, blocked);  // a wait may begin between the two readings
    std::string out = "{\"state\":\"";
    out.append(names[static_cast<std::size_t>(state_)]).append("\",\"step\":").append(std::to_string(steps_->steps));
    out.append(",\"examples\":").append(std::to_string(steps_->examples));
    append_thousandths(out.append(",\"seconds\":"), (now - began_) / 1'000'000);
    append_thousandths(out.append(",\"waiting_seconds\":"), blocked_ / 1'000'000);
    if (group_ != 0) out.append(",\"group\":").append(std::to_string(group_));
    if (is_alone_) out.append(",\"alone\":true");
    if (state_ == State::failed)
      out.append(failure_.empty() ? R"(,"cause":"out of memory","own":true)" : failure_.c_str());
    return out.append("}\n");
  }

  std::string path_;
  File file_;
  Nanos began_ = nanos_now();
  std::shared_ptr<StepCounter> steps_ = std::make_shared<StepCounter>();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Recorder>> recorders_;
  Nanos blocked_ = 0;
  Nanos blocked_before_ = 0;
  State state_ = State::joining;
  std::uint64_t group_ = 0;
  std::string failure_;  // empty if there was no memory for it
  std::uint64_t changes_ = 0;
  std::uint64_t written_ = 0;
  bool is_alone_ = false;
  bool is_closing_ = false;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
