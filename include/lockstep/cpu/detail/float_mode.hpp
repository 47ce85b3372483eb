// Standard floating-point behaviour for the length of a scope.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// Sets round-to-nearest with subnormals kept and no traps, and restores the thread's own mode at the end. Linking
/// with -Ofast flushes subnormals to zero, and replicas in different modes would get different bits.
class StandardFloatMode {
 public:
  StandardFloatMode() noexcept : saved_{read()} {
    if (differs()) write(kStandard);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  ~StandardFloatMode() {
    if (differs()) write(saved_);
  }

 private:
#if defined(__x86_64__)
  using Register = std::uint32_t;
  static constexpr Register kStandard = 0x1f80;
  static constexpr Register kStatusFlags = 0x3f;
  static Register read() noexcept { return __builtin_ia32_stmxcsr(); }
  static void write(Register mode) noexcept { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#else
  using Register = std::uint64_t;
  static constexpr Register kStandard = 0;
  static constexpr Register kStatusFlags = 0;
  static Register read() noexcept {
    Register mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Register mode) noexcept { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  [[nodiscard]] bool differs() const noexcept { return (saved_ & ~kStatusFlags) != kStandard; }

  Register saved_;
};

}  // namespace lockstep::detail
