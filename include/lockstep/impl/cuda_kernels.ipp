// One part of the compiled library for GPUs: the kernels. Only this one needs nvcc.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/cuda/impl/kernels.ipp>
