// Keeping a forked child away from its parent's job.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <lockstep/base/config.hpp>
#include <utility>

namespace lockstep::detail {

/// Tells whether this process is a forked copy of the one that made the sensor. It reads a flag in a page that the
/// kernel zeroes in a child, so it is cheap enough for every call and needs no `pthread_atfork`.
class ForkSensor {
 public:
  ForkSensor() noexcept {
    void* const page = ::mmap(nullptr, sizeof(bool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return;
    if (::madvise(page, sizeof(bool), MADV_WIPEONFORK) != 0) {
      ::munmap(page, sizeof(bool));
      return;
    }
    is_original_ = static_cast<bool*>(page);
    *is_original_ = true;
  }
  ForkSensor(const ForkSensor&) = delete;
  ForkSensor& operator=(const ForkSensor&) = delete;
  ~ForkSensor() {
    if (is_original_ != nullptr) ::munmap(is_original_, sizeof(bool));
  }

  [[nodiscard]] bool in_child() const noexcept {
    return is_original_ != nullptr ? !*is_original_ : ::getpid() != maker_;
  }

 private:
  bool* is_original_ = nullptr;  // null where the kernel has no such pages
  pid_t maker_ = ::getpid();
};

/// Holds a `T` that only the process that made it destroys. A child has none of its threads, may find its locks held
/// for ever, and shares its sockets and its epoll instance with the parent.
template <class T>
class LeakedInChild {
 public:
  template <class... Arguments>
  explicit LeakedInChild(std::in_place_t /*tag*/, Arguments&&... arguments)
      : value_{std::forward<Arguments>(arguments)...} {}
  LeakedInChild(const LeakedInChild&) = delete;
  LeakedInChild& operator=(const LeakedInChild&) = delete;
  ~LeakedInChild() {
    if (!sensor_.in_child()) value_.~T();
  }

  [[nodiscard]] T& operator*() noexcept { return value_; }
  [[nodiscard]] T* operator->() noexcept { return &value_; }
  [[nodiscard]] bool in_child() const noexcept { return sensor_.in_child(); }

 private:
  ForkSensor sensor_;
  union {
    T value_;  // NOLINT(readability-identifier-naming): private, though it is the union's public member
  };
};

}  // namespace lockstep::detail
