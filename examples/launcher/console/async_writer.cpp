#include "launcher/console/async_writer.hpp"

#include <fcntl.h>

#include <cerrno>
#include <lockstep/base/signals.hpp>
#include <thread>
#include <utility>

#include "launcher/library.hpp"
#include "launcher/system/pipes.hpp"

namespace launcher {

using lockstep::detail::block_signals;

AsyncWriter::AsyncWriter() {
  std::thread{[queue = queue_] { work(*queue); }}.detach();
}

AsyncWriter::~AsyncWriter() {
  const std::lock_guard lock{queue_->mutex};
  queue_->is_over = true;
  queue_->changed.notify_one();
}

void AsyncWriter::print(Chunk chunk) {
  if (chunk.bytes.empty()) return;
  const std::lock_guard lock{queue_->mutex};
  queue_->backlog += chunk.bytes.size();
  queue_->chunks.push_back(std::move(chunk));
  queue_->changed.notify_one();
}

std::size_t AsyncWriter::backlog() const {
  const std::lock_guard lock{queue_->mutex};
  return queue_->backlog;
}

std::optional<AsyncWriter::Chunk> AsyncWriter::take_failure() {
  const std::lock_guard lock{queue_->mutex};
  return std::exchange(queue_->failure, std::nullopt);
}

int AsyncWriter::write(const Chunk& chunk) {
  if (chunk.path.empty()) return write_blocking(chunk.descriptor, chunk.bytes);
  const File file{::open(chunk.path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)};
  return file ? write_blocking(file.get(), chunk.bytes) : errno;
}

void AsyncWriter::work(Queue& queue) {
  block_signals();
  std::unique_lock lock{queue.mutex};
  while (true) {
    queue.changed.wait(lock, [&] { return queue.is_over || !queue.chunks.empty(); });
    if (queue.is_over) return;
    Chunk chunk = std::move(queue.chunks.front());
    queue.chunks.pop_front();
    lock.unlock();
    chunk.error = write(chunk);
    lock.lock();
    queue.backlog -= chunk.bytes.size();
    if (chunk.error != 0) queue.failure = std::move(chunk);
  }
}

}  // namespace launcher
