// The few steps of a kernel that differ between instruction sets. Each set has:
// - `kBytes`, the width of its registers, or 0 for single values;
// - `supported()`, for this processor;
// - `run<Body>`, a kernel compiled for the set whatever the user's flags say;
// - `pin` and `divide`, and for vectors `widen` and `narrow` between fp16 and float.
//
// Division is assembly because -ffast-math turns the operator, and the intrinsic too, into an approximation.
#pragma once

#include <cstddef>
#include <lockstep/cpu/detail/kernels/fold.hpp>

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "lockstep runs on x86-64 and AArch64"
#endif

namespace lockstep::detail {

/// One element at a time: for the end of a buffer, and for processors with none of the sets below.
struct Scalar {
  static constexpr std::size_t kBytes = 0;

  static bool supported() { return true; }

  template <class Body>
  static std::size_t run(const Fold& fold, std::size_t first) {
    return Body::run(fold, first);
  }

  template <class T>
  static void pin(T& value) {
#if defined(__x86_64__)
    asm volatile("" : "+x"(value));
#else
    asm volatile("" : "+w"(value));
#endif
  }

  template <class T>
  static void divide(T& value, T divisor) {
    pin(divisor);  // or its reciprocal is computed once, outside the loop
    value /= divisor;
    pin(value);
  }
};

#if defined(__x86_64__)

/// Every processor with AVX2 also has F16C.
struct Avx2 {
  static constexpr std::size_t kBytes = 32;

  static bool supported() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2");
  }

  template <class Body>
  [[gnu::target("avx2,f16c"), gnu::flatten]] static std::size_t run(const Fold& fold, std::size_t first) {
    return Body::run(fold, first);
  }

  template <class V>
  [[gnu::target("avx2,f16c")]] static void pin(V& values) {
    asm("" : "+x"(values));
  }

  template <class V>
  [[gnu::target("avx2,f16c")]] static void divide(V& values, const V& divisors) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the check does not read the instructions
    if constexpr (sizeof(values[0]) == sizeof(float)) {
      asm("vdivps {%1, %0, %0|%0, %0, %1}" : "+x"(values) : "x"(divisors));
    } else {
      asm("vdivpd {%1, %0, %0|%0, %0, %1}" : "+x"(values) : "x"(divisors));
    }
  }

  template <class Floats, class Halves>
  [[gnu::target("avx2,f16c")]] static void widen(Floats& to, const Halves& from) {
    asm("vcvtph2ps {%1, %0|%0, %1}" : "=x"(to) : "x"(from));
  }

  template <class Halves, class Floats>
  [[gnu::target("avx2,f16c")]] static void narrow(Halves& to, const Floats& from) {
    asm("vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=x"(to) : "x"(from));
  }
};

/// The Skylake-server subset, which every later processor with AVX-512 has.
struct Avx512 {
  static constexpr std::size_t kBytes = 64;

  static bool supported() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
  }

  template <class Body>
  [[gnu::target("avx512bw,avx512dq,avx512vl"), gnu::flatten]] static std::size_t run(const Fold& fold,
                                                                                     std::size_t first) {
    return Body::run(fold, first);
  }

  template <class V>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static void pin(V& values) {
    asm("" : "+v"(values));
  }

  template <class V>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static void divide(V& values, const V& divisors) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the check does not read the instructions
    if constexpr (sizeof(values[0]) == sizeof(float)) {
      asm("vdivps {%1, %0, %0|%0, %0, %1}" : "+v"(values) : "v"(divisors));
    } else {
      asm("vdivpd {%1, %0, %0|%0, %0, %1}" : "+v"(values) : "v"(divisors));
    }
  }

  template <class Floats, class Halves>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static void widen(Floats& to, const Halves& from) {
    asm("vcvtph2ps {%1, %0|%0, %1}" : "=v"(to) : "v"(from));
  }

  template <class Halves, class Floats>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static void narrow(Halves& to, const Floats& from) {
    asm("vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=v"(to) : "v"(from));
  }
};

/// Calls `visit(Set{})` for each vector instruction set of this architecture, the widest last.
constexpr void for_each_vector_set(auto visit) {
  visit(Avx2{});
#ifndef __CUDA_ARCH__  // nvcc's pass for the GPU, which emits none of this, crashes on 64-byte vectors
  visit(Avx512{});
#endif
}

/// Tells the processor that this thread is spinning.
inline void relax() { asm volatile("pause"); }

/// Starts to take a cache line from whichever core has it. The builtin does that only under some -march.
inline void prefetch_to_write(const std::byte* line) { asm volatile("prefetchw %0" : : "m"(*line)); }

#else

/// Every AArch64 processor has it.
struct Neon {
  static constexpr std::size_t kBytes = 16;

  static bool supported() { return true; }

  template <class Body>
  [[gnu::flatten]] static std::size_t run(const Fold& fold, std::size_t first) {
    return Body::run(fold, first);
  }

  template <class V>
  static void pin(V& values) {
    asm("" : "+w"(values));
  }

  template <class V>
  static void divide(V& values, const V& divisors) {
    if constexpr (sizeof(values[0]) == sizeof(float)) {
      asm("fdiv %0.4s, %0.4s, %1.4s" : "+w"(values) : "w"(divisors));
    } else {
      asm("fdiv %0.2d, %0.2d, %1.2d" : "+w"(values) : "w"(divisors));
    }
  }

  template <class Floats, class Halves>
  static void widen(Floats& to, const Halves& from) {
    asm("fcvtl %0.4s, %1.4h" : "=w"(to) : "w"(from));
  }

  template <class Halves, class Floats>
  static void narrow(Halves& to, const Floats& from) {
    asm("fcvtn %0.4h, %1.4s" : "=w"(to) : "w"(from));
  }
};

constexpr void for_each_vector_set(auto visit) { visit(Neon{}); }

inline void relax() { asm volatile("isb"); }  // `yield` does nothing on most cores

inline void prefetch_to_write(const std::byte* line) { __builtin_prefetch(line, 1); }

#endif

}  // namespace lockstep::detail
