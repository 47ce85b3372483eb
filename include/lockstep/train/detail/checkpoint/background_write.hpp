// Writing a file in the background, from a copy of its data.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/signals.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/library_thread.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <memory>
#include <span>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

namespace lockstep::detail {

/// A copy of a file's data in host memory, and the thread that writes it.
class BackgroundWrite {
 public:
  using Work = std::function<void(std::span<const std::byte>)>;

  explicit BackgroundWrite(const ErasedReplica& replica) : context_{replica.context()} {}
  BackgroundWrite(const BackgroundWrite&) = delete;
  BackgroundWrite& operator=(const BackgroundWrite&) = delete;
  ~BackgroundWrite() { join(); }

  /// Empties the copy, and makes room for `bytes` of `what`. The memory is kept between saves, since fresh pages would
  /// take longer than copying does. Call `wait` first. @throws ConfigError
  void reserve(std::size_t bytes, std::string_view what) {
    copied_ = 0;
    if (bytes <= capacity_) return;
    copy_.reset();
    capacity_ = 0;
    try {
      copy_ = allocate_private(bytes);
    } catch (const Error& error) {
      throw ConfigError{text("a save in the background needs a copy of ", what, ": ", cause_of(error))};
    }
    std::fill_n(copy_.get(), bytes, std::byte{});  // the page faults come now, and not in a save
    capacity_ = bytes;
  }

  void append(std::span<const std::byte> bytes) {
    std::copy_n(bytes.data(), bytes.size(), copy_.get() + copied_);
    copied_ += bytes.size();
  }

  /// Has a thread call `work` with the copy. @throws DataError if there is none to be had.
  void start(Work work) {
    try {
      thread_ = std::thread{[this, own = std::move(work)] { run(own); }};
    } catch (const std::system_error& error) {
      throw DataError{text("no thread to write a checkpoint: ", error.what())};
    }
  }

  /// Waits for the thread. @throws what its work threw, once.
  void wait() {
    join();
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void join() {
    if (thread_.joinable()) thread_.join();
  }

  void run(const Work& work) {
    block_signals();
    try {
      work({copy_.get(), copied_});
    } catch (const std::exception& error) {
      error_ = current_error();
      // Now, since the trainer may never ask.
      try_allocating(
          [&] { write_log(context_ != nullptr ? context_->sink : LogSink{}, LogLevel::warning, cause_of(error)); });
    }
  }

  const Context* context_;
  std::shared_ptr<std::byte> copy_;
  std::size_t capacity_ = 0;
  std::size_t copied_ = 0;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace lockstep::detail
