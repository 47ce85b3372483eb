// Keeping a forked child from writing to the job's shared memory.
#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <map>
#include <mutex>

namespace lockstep::detail {

/// This process's shared mappings, which become read-only in a forked child. Its writes would otherwise change the
/// parent's gradients. Safe to use from any thread.
class SharedMappings {
 public:
  /// It is never destroyed, since a buffer may be freed at any time of the exit.
  [[nodiscard]] static SharedMappings& instance() {
    static SharedMappings& mappings = *new SharedMappings;
    return mappings;
  }

  void add(void* start, std::size_t bytes) {
    const std::scoped_lock lock{mutex_};
    bytes_at_[start] = bytes;
  }

  void remove(void* start) noexcept {
    const std::scoped_lock lock{mutex_};
    bytes_at_.erase(start);
  }

 private:
  SharedMappings() {
    ::pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                     [] {
                       for (const auto& [start, bytes] : instance().bytes_at_) ::mprotect(start, bytes, PROT_READ);
                       instance().mutex_.unlock();
                     });
  }

  std::mutex mutex_;
  std::map<void*, std::size_t> bytes_at_;
};

}  // namespace lockstep::detail
