// The bodies that `cuda.hpp` adds to those of `src.hpp`. Under separate compilation, exactly one file of a program
// includes this, and nvcc compiles it. That file may include `src.hpp` too, but a C++ compiler is quicker at that.
#pragma once

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#error "lockstep: compile every file with -DLOCKSTEP_SEPARATE_COMPILATION, or do not include <lockstep/src.cuh>"
#endif

#include <lockstep/impl/cuda_host.ipp>
#include <lockstep/impl/cuda_kernels.ipp>
