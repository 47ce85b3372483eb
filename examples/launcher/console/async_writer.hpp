// Writing on a thread, so that a slow reader cannot block the event loop.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace launcher {

/// A queue of writes, done in order on a detached thread. The descriptors are shared with other processes, and so
/// cannot be made non-blocking.
class AsyncWriter {
 public:
  struct Chunk {
    int descriptor = -1;
    std::string path{};  ///< A file to append to, in place of the descriptor.
    std::string bytes{};
    int error = 0;
  };

  AsyncWriter();
  AsyncWriter(const AsyncWriter&) = delete;
  AsyncWriter& operator=(const AsyncWriter&) = delete;
  ~AsyncWriter();
  void print(Chunk chunk);
  [[nodiscard]] std::size_t backlog() const;

  /// A piece that could not be written since the last call.
  [[nodiscard]] std::optional<Chunk> take_failure();

 private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Chunk> chunks;
    std::size_t backlog = 0;
    std::optional<Chunk> failure;
    bool is_over = false;
  };

  [[nodiscard]] static int write(const Chunk& chunk);
  static void work(Queue& queue);

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

}  // namespace launcher
