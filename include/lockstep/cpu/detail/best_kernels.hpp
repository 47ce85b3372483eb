// The name of the CPU's kernels, for code that only passes them on.
#pragma once

#include <lockstep/core/element.hpp>

namespace lockstep::detail {

struct KernelSet;

/// Defined in kernels/reducer.hpp. Under separate compilation, the library has one for each `ElementType`.
template <Element T>
[[nodiscard]] const KernelSet& best_kernels();

}  // namespace lockstep::detail
