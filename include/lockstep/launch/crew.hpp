// The worker processes of one host, as their agent sees them.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/process.hpp>
#include <lockstep/launch/protocol.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

/// Starts workers, and tells `line` what they write and how they end. It decides nothing.
class Crew {
 public:
  Crew(Line& line, std::string folder) : line_{&line}, folder_{std::move(folder)} {}

  /// A program that cannot be run ends as it would in a shell: with a message and status 126.
  void start(const std::string& rank, Spawn plan, bool has_terminal) {
    try {
      const std::string fifo = text(folder_, "/status.", rank);
      ::mkfifo(fifo.c_str(), S_IRUSR | S_IWUSR);
      File status{::open(fifo.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC)};  // as a writer too, so it never ends
      if (status) plan.variables["LOCKSTEP_STATUS"] = fifo;
      const File nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
      Pipe out = has_terminal ? make_terminal() : make_pipe();
      Pipe error = make_pipe();
      plan.streams = {nothing.get(), out.writer.get(), error.writer.get()};
      const pid_t pid = spawn(std::move(plan));
      workers_.push_back(
          {rank, pid, {non_blocking(std::move(out.reader)), non_blocking(std::move(error.reader)), std::move(status)}});
    } catch (const Error& error) {
      forward(rank, Stream::error, text(cause_of(error), "\n"));
      line_->send({Say::ended, {rank, text(W_EXITCODE(126, 0))}});
      line_->send({Say::closed, {rank}});
    }
  }

  /// To each worker's process group, so that it gets through a wrapper script.
  void signal(int number) {
    is_stopping_ = number != SIGKILL;
    for (const Worker& worker : workers_) worker.signal(number);
  }

  void dismiss(const std::string& rank) const {
    const auto worker = std::ranges::find(workers_, rank, &Worker::rank);
    if (worker != workers_.end()) worker->signal(SIGKILL);
  }

  void credit(std::int64_t bytes) noexcept { window_ += bytes; }

  void watch(Waiter& waiter) const {
    for (const Worker& worker : workers_) {
      for (const Stream stream : kStreams) {
        if (has_room(stream)) waiter.add(worker.files[static_cast<std::size_t>(stream)]);
      }
    }
  }

  void advance(TimePoint now) {
    // Each in turn goes first, so that a chatty one cannot use up the window every time.
    if (!workers_.empty()) std::ranges::rotate(workers_, workers_.begin() + 1);
    for (Worker& worker : workers_) {
      for (const Stream stream : kStreams) {
        if (has_room(stream)) relay(worker, stream);
      }
    }
    reap(now);
    for (Worker& worker : workers_) {
      if (is_over(worker, now)) close(worker);
    }
    std::erase_if(workers_, [](const Worker& worker) { return worker.pid == 0; });
  }

 private:
  static constexpr std::array kStreams{Stream::status, Stream::out, Stream::error};
  /// For a `tee` that the worker has left behind.
  static constexpr std::chrono::milliseconds kLinger{500};

  struct Worker {
    std::string rank;
    pid_t pid;
    std::array<File, 3> files;  ///< By `Stream`.
    std::optional<TimePoint> ended{};

    void signal(int number) const {
      if (::kill(-pid, number) != 0 && !ended) ::kill(pid, number);
    }
  };

  /// A status must get through while output is held back.
  [[nodiscard]] bool has_room(Stream stream) const noexcept {
    return stream == Stream::status ? line_->backlog() < 4 * kOutputWindow : window_ > 0;
  }

  void forward(const std::string& rank, Stream stream, std::string bytes) {
    window_ -= static_cast<std::int64_t>(bytes.size());
    line_->send({Say::output, {rank, text(static_cast<int>(stream)), std::move(bytes)}});
  }

  std::size_t relay(Worker& worker, Stream stream) {
    std::string bytes = read_some(worker.files[static_cast<std::size_t>(stream)]);
    const std::size_t count = bytes.size();
    if (count > 0) forward(worker.rank, stream, std::move(bytes));
    return count;
  }

  /// Sends as much as the largest pipe holds, window or not.
  void drain(Worker& worker) {
    for (const Stream stream : kStreams) {
      for (std::size_t total = 0, count = 1; count > 0 && total <= (1U << 20U); total += count) {
        count = relay(worker, stream);
      }
    }
  }

  void reap(TimePoint now) {
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto worker = std::ranges::find(workers_, pid, &Worker::pid);
      if (worker == workers_.end()) continue;  // an orphan
      drain(*worker);
      worker->ended = now;
      line_->send({Say::ended, {worker->rank, text(status)}});
    }
  }

  /// A signal may end a wrapper script at once, while the trainer under it still saves.
  [[nodiscard]] bool is_over(const Worker& worker, TimePoint now) const {
    if (!worker.ended) return false;
    if (::kill(-worker.pid, 0) != 0) return true;
    return !is_stopping_ && now - *worker.ended >= kLinger;
  }

  void close(Worker& worker) {
    ::kill(-worker.pid, SIGKILL);
    drain(worker);
    line_->send({Say::closed, {worker.rank}});
    worker.pid = 0;
  }

  Line* line_;
  std::string folder_;
  std::vector<Worker> workers_;
  std::int64_t window_ = kOutputWindow;
  bool is_stopping_ = false;
};

}  // namespace lockstep::detail::launcher
