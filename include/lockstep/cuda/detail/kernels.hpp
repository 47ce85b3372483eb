// The kernels, as host code launches them.
#pragma once

#include <cuda_runtime_api.h>

#include <lockstep/core/element.hpp>
#include <lockstep/cuda/detail/kernels/work.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <string_view>

namespace lockstep::detail {

/// A `KernelTable` whose errors are exceptions.
class Kernels {
 public:
  explicit Kernels(const KernelTable& table) noexcept : table_{table} {}

  void convert(ElementType from, ElementType to, const Conversion& work, cudaStream_t stream) const {
    check(table_.convert(from, to, work, stream), kLaunching);
  }
  void reduce(ElementType type, const Reduction& work, cudaStream_t stream) const {
    check(table_.reduce(type, work, stream), kLaunching);
  }
  void sum_squares(ElementType type, const Summation& work, cudaStream_t stream) const {
    check(table_.sum_squares(type, work, stream), kLaunching);
  }
  void sum_parts(const PartsSummation& work, cudaStream_t stream) const {
    check(table_.sum_parts(work, stream), kLaunching);
  }
  void decide(const Decision& work, cudaStream_t stream) const { check(table_.decide(work, stream), kLaunching); }

  /// A kernel's first launch may wait for the whole GPU, and so for a collective that waits for this thread.
  void preload() const { check(table_.preload(), "loading a kernel"); }

 private:
  static constexpr std::string_view kLaunching = "launching a kernel";

  KernelTable table_;
};

}  // namespace lockstep::detail
