// A global norm and what follows from it, as work for a device with streams.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/element.hpp>
#include <span>
#include <vector>

namespace lockstep {

struct LossScaleStatus;

namespace detail {

/// Tensors in a device's memory, with their element type erased.
using ByteTensors = std::span<const DeviceSpan<std::byte>>;

/// They are written only where the typed memory is not const.
template <class Tensors>
[[nodiscard]] std::vector<DeviceSpan<std::byte>> bytes_of_each(Tensors&& tensors) {
  std::vector<DeviceSpan<std::byte>> all;
  for (auto&& tensor : tensors) {
    const void* const data = tensor.data();
    const std::size_t most = SIZE_MAX / sizeof(*tensor.data());  // so that a negative count stays too long
    all.emplace_back(static_cast<std::byte*>(const_cast<void*>(data)),
                     std::min(tensor.size(), most) * sizeof(*tensor.data()));
  }
  return all;
}

/// The greatest loss scale.
inline constexpr double kMaxLossScale = 0x1p64;

/// Work that reads tensors of floats, decides, and scales tensors, all without the host. Its pointers are the device's.
struct NormRequest {
  enum class Kind : std::uint8_t {
    clip,    ///< Collective: writes `norm`, and scales down to `max_norm`.
    judge,   ///< Collective: moves `status` on by a step, and unless that is skipped, divides by its scale.
    inspect  ///< Notes in `status` if a value is not finite.
  };

  Kind kind = Kind::clip;
  ElementType type = ElementType::float32;
  ByteTensors measured{};  ///< This replica's part of the sum of squares.
  ByteTensors scaled{};
  double* norm = nullptr;
  double max_norm = 0;
  LossScaleStatus* status = nullptr;
  double growth_interval = 0;
};

}  // namespace detail
}  // namespace lockstep
