// The worker processes of one host, as their agent sees them.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "launcher/agent/protocol.hpp"
#include "launcher/agent/session.hpp"
#include "launcher/library.hpp"
#include "launcher/system/pipes.hpp"
#include "launcher/system/process.hpp"

namespace launcher {

/// An agent's child processes. It starts and signals them, and sends their output and exit statuses to the launcher.
class WorkerProcesses {
 public:
  WorkerProcesses(Session& session, std::string folder) : session_{&session}, folder_{std::move(folder)} {}

  /// A program that cannot be run ends as it would in a shell: with a message and status 126.
  void start(std::size_t rank, SpawnOptions plan, bool has_terminal);

  /// In place of `start`: the worker says why, and ends with status 126.
  void refuse(std::size_t rank, std::string_view why);

  /// To each worker's process group, so that it gets through a wrapper script.
  void signal(int number);
  void kill_worker(std::size_t rank) const;
  void credit(std::int64_t bytes) noexcept;

  void watch(PollSet& poll_set) const;

  /// In an outage no worker waits to write: its output is queued and, past `kOutageBytes`, dropped but for its end.
  void advance(TimePoint now, bool is_in_outage);

 private:
  static constexpr std::array kStreams{Stream::status, Stream::out, Stream::error};
  /// For a `tee` that the worker has left behind.
  static constexpr std::chrono::milliseconds kLinger{500};
  static constexpr std::int64_t kOutageBytes = std::int64_t{16} << 20U;
  static constexpr std::size_t kTailBytes = 65536;

  struct Worker {
    std::size_t rank;
    pid_t pid;
    std::array<File, 3> files;  ///< By `Stream`.
    std::optional<TimePoint> ended{};
    std::array<std::string, 2> tails{};  ///< What follows the output that was dropped, by `Stream`.
    std::size_t dropped = 0;

    void signal(int number) const;
  };

  /// A status must get through while output is held back.
  [[nodiscard]] bool has_room(Stream stream) const noexcept;

  void forward(std::size_t rank, Stream stream, std::string bytes);
  std::size_t relay(Worker& worker, Stream stream);
  void forward_tails(Worker& worker);

  /// Sends as much as the largest pipe holds, window or not.
  void drain(Worker& worker);
  void reap(TimePoint now);

  /// A signal may end a wrapper script at once, while the trainer under it still saves.
  [[nodiscard]] bool is_over(const Worker& worker, TimePoint now) const;
  void close(Worker& worker);

  Session* session_;
  std::string folder_;
  std::vector<Worker> workers_;
  std::int64_t window_ = kOutputWindow;
  bool is_stopping_ = false;
  bool is_in_outage_ = false;
};

}  // namespace launcher
