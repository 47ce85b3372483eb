// The front door for a trainer on GPUs: all of `lockstep.hpp`, and `lockstep::Cuda`. It holds the kernels, and so needs
// nvcc, unless LOCKSTEP_SEPARATE_COMPILATION is defined.
#pragma once

#include <lockstep/core/device_span.hpp>
#include <lockstep/cuda/detail/device_kind.hpp>
#include <lockstep/cuda/device.hpp>
#include <lockstep/lockstep.hpp>
