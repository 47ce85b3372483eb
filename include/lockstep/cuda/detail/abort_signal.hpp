// Telling a waiting thread whether to abort its communicator.
#pragma once

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <lockstep/base/config.hpp>
#include <mutex>
#include <optional>

namespace lockstep::detail {

/// A one-shot signal to the threads that would abort one communicator. NCCL's abort makes its thread's GPU current,
/// which on a new thread would open a context on GPU 0. Choosing the GPU only then would put a CUDA call, which may
/// block, before the abort. So the thread is bound to its GPU at set-up.
class AbortSignal {
 public:
  void bind(int ordinal) { set(ordinal_, ordinal); }
  /// The first of these counts.
  void decide(bool aborts) { set(aborts_, aborts); }

  /// On an aborting thread. Returns whether to abort.
  [[nodiscard]] bool await() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return ordinal_ || aborts_; });
    if (const std::optional<int> ordinal = ordinal_) {
      lock.unlock();
      static_cast<void>(cudaSetDevice(*ordinal));
      lock.lock();
    }
    changed_.wait(lock, [this] { return aborts_.has_value(); });
    return *aborts_;
  }

 private:
  template <class T>
  void set(std::optional<T>& field, T value) {
    const std::scoped_lock lock{mutex_};
    field = field.value_or(value);
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<int> ordinal_;
  std::optional<bool> aborts_;
};

}  // namespace lockstep::detail
