// Writing that may stall, kept away from the loop that must not.
#pragma once

#include <fcntl.h>

#include <cerrno>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <lockstep/core/file.hpp>
#include <lockstep/core/signals.hpp>
#include <lockstep/launch/process.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

namespace lockstep::detail::launcher {

/// Writes in order, on a thread that can be left behind. The descriptors are shared with other processes, and so cannot
/// be made non-blocking.
class Printer {
 public:
  struct Piece {
    int descriptor = -1;
    std::string path{};  ///< A file to append to, in place of the descriptor.
    std::string bytes{};
    int error = 0;
  };

  Printer() {
    std::thread{[queue = queue_] { work(*queue); }}.detach();
  }
  Printer(const Printer&) = delete;
  Printer& operator=(const Printer&) = delete;
  ~Printer() {
    const std::lock_guard lock{queue_->mutex};
    queue_->is_over = true;
    queue_->changed.notify_one();
  }

  void print(Piece piece) {
    if (piece.bytes.empty()) return;
    const std::lock_guard lock{queue_->mutex};
    queue_->backlog += piece.bytes.size();
    queue_->pieces.push_back(std::move(piece));
    queue_->changed.notify_one();
  }

  [[nodiscard]] std::size_t backlog() const {
    const std::lock_guard lock{queue_->mutex};
    return queue_->backlog;
  }

  /// A piece that could not be written since the last call.
  [[nodiscard]] std::optional<Piece> take_failure() {
    const std::lock_guard lock{queue_->mutex};
    return std::exchange(queue_->failure, std::nullopt);
  }

 private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Piece> pieces;
    std::size_t backlog = 0;
    std::optional<Piece> failure;
    bool is_over = false;
  };

  [[nodiscard]] static int write(const Piece& piece) {
    if (piece.path.empty()) return write_all(piece.descriptor, piece.bytes);
    const File file{::open(piece.path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)};
    return file ? write_all(file.get(), piece.bytes) : errno;
  }

  static void work(Queue& queue) {
    block_signals();
    std::unique_lock lock{queue.mutex};
    while (true) {
      queue.changed.wait(lock, [&] { return queue.is_over || !queue.pieces.empty(); });
      if (queue.is_over) return;
      Piece piece = std::move(queue.pieces.front());
      queue.pieces.pop_front();
      lock.unlock();
      piece.error = write(piece);
      lock.lock();
      queue.backlog -= piece.bytes.size();
      if (piece.error != 0) queue.failure = std::move(piece);
    }
  }

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

}  // namespace lockstep::detail::launcher
