// Making the kernel refuse a system call to a test's child, as a container's policy or a shortage would.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>

namespace lockstep::test {

/// From now on, the system call `number` meets the seccomp `action` in this thread and in those that it starts;
/// with `first`, only where that is its first argument.
inline void filter_system_call(std::uint32_t number, std::uint32_t action, std::optional<std::uint32_t> first = {}) {
  const std::uint8_t past_action = first ? 1 : 0;
  std::array<sock_filter, 6> steps{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                    {BPF_JMP | BPF_JEQ | BPF_K, 0, 3, number},
                                    {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, args)},
                                    {BPF_JMP | BPF_JEQ | BPF_K, 0, past_action, first.value_or(0)},
                                    {BPF_RET | BPF_K, 0, 0, action},
                                    {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
  const sock_fprog program{.len = steps.size(), .filter = steps.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    throw std::runtime_error{"cannot install a seccomp filter"};
  }
}

/// Makes it fail with `error`.
inline void refuse_system_call(std::uint32_t number, std::uint32_t error, std::optional<std::uint32_t> first = {}) {
  filter_system_call(number, SECCOMP_RET_ERRNO | error, first);
}

/// As on a mounted bucket, files can then be neither renamed nor written out of order.
inline void refuse_renaming() {
#ifdef SYS_rename
  refuse_system_call(SYS_rename, ENOSYS);
#endif
  refuse_system_call(SYS_renameat, ENOSYS);
  refuse_system_call(SYS_renameat2, ENOSYS);
  refuse_system_call(SYS_lseek, ESPIPE);
  refuse_system_call(SYS_pwrite64, ESPIPE);
}

/// Makes it end the process with SIGSYS.
inline void forbid_system_call(std::uint32_t number) { filter_system_call(number, SECCOMP_RET_KILL_PROCESS); }

}  // namespace lockstep::test
