// The bodies of core/detail/device_set.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail {

void refuse_gpu_list(const Settings& settings, std::string (*describe)(int count)) {
  if (settings.devices.empty()) return;
  throw ConfigError{text("the option devices lists GPUs, but this strategy would run ", describe(settings.replicas),
                         "; give it lockstep::Cuda, or use the option replicas")};
}

}  // namespace lockstep::detail
