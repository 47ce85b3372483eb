// Making the kernel hold up the syncs of a test's child, as a slow or failing disk would.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <thread>
#include <vector>

namespace lockstep::test {

/// Holds each `fsync` of the threads that this one starts from now on. This thread's own go through. A process can have
/// one in its life.
class SlowDisk {
 public:
  SlowDisk() {
    std::array<sock_filter, 4> steps{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_fsync},
                                      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_USER_NOTIF},
                                      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
    const sock_fprog program{.len = steps.size(), .filter = steps.data()};
    ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    const auto listener =
        static_cast<int>(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program));
    if (listener < 0) throw std::runtime_error{"cannot install a seccomp filter with a listener"};
    // The filter lasts as long as the process, and so must the thread that answers.
    std::thread{answer_calls, listener, static_cast<std::uint32_t>(::gettid()), shared_}.detach();
  }

  /// Returns once a call is held.
  void await_call() const {
    while (!shared_->has_held) std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }

  /// From now on those calls go through, or fail with `error`.
  void release(int error = 0) const { shared_->error = error; }

 private:
  static constexpr int kHolding = -1;

  struct Shared {
    std::atomic<int> error = kHolding;
    std::atomic<bool> has_held = false;
  };

  static void answer_calls(int listener, std::uint32_t owner, const std::shared_ptr<Shared>& shared) {
    const auto answer = [&](std::uint64_t id, int error) {
      seccomp_notif_resp response{.id = id, .val = 0, .error = -error, .flags = 0};
      if (error == 0) response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
      ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    };
    for (std::vector<std::uint64_t> held;;) {
      pollfd ready{listener, POLLIN, 0};
      seccomp_notif call{};
      if (::poll(&ready, 1, 5) == 1 && ::ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0)
        call.pid == owner ? answer(call.id, 0) : held.push_back(call.id);
      if (!held.empty()) shared->has_held = true;
      for (; !held.empty() && shared->error != kHolding; held.pop_back()) answer(held.back(), shared->error);
    }
  }

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace lockstep::test
