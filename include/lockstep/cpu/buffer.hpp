// The owning range that `allocate` returns on the CPU.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <memory>
#include <utility>

namespace lockstep {

/// An owning, contiguous range of fixed length in host memory. It can be moved but not copied, and converts to
/// `std::span`.
template <class T>
class HostBuffer {
 public:
  using value_type = T;  ///< The element type.

  /// An empty buffer.
  HostBuffer() = default;

  /// Takes `memory`, which holds `count` elements. Use `allocate` instead, unless you are writing a `Device`.
  HostBuffer(std::shared_ptr<std::byte> memory, std::size_t count) noexcept
      : memory_{std::move(memory)}, count_{count} {}

  /// @name Moving leaves the source empty.
  /// @{
  HostBuffer(HostBuffer&&) noexcept = default;
  HostBuffer& operator=(HostBuffer&&) noexcept = default;
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;
  ~HostBuffer() = default;
  /// @}

  /// @name As in `std::vector`.
  /// @{
  [[nodiscard]] T* data() noexcept { return reinterpret_cast<T*>(memory_.get()); }
  [[nodiscard]] const T* data() const noexcept { return reinterpret_cast<const T*>(memory_.get()); }
  [[nodiscard]] std::size_t size() const noexcept { return memory_ ? count_ : 0; }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  [[nodiscard]] T* begin() noexcept { return data(); }
  [[nodiscard]] T* end() noexcept { return data() + size(); }
  [[nodiscard]] const T* begin() const noexcept { return data(); }
  [[nodiscard]] const T* end() const noexcept { return data() + size(); }
  [[nodiscard]] T& operator[](std::size_t index) noexcept { return data()[index]; }
  [[nodiscard]] const T& operator[](std::size_t index) const noexcept { return data()[index]; }
  /// @}

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t count_ = 0;
};

}  // namespace lockstep
