// One part of the compiled library for GPUs: the host code, which any compiler can build.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/cuda/impl/device.ipp>
#include <lockstep/cuda/impl/device_kind.ipp>
