// What a data set asks of a device that has memory of its own.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>

namespace lockstep {

/// A ring of slots, each a host buffer with a device buffer of the same size. A `StreamDevice` makes one for
/// `prefetch_to_device`. All members but `host` are called on the replica's thread.
class Uploader {
 public:
  /// @name It can be neither copied nor moved.
  /// @{
  Uploader() = default;
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  virtual ~Uploader() = default;
  /// @}

  /// Where to write a slot's next contents.
  [[nodiscard]] virtual std::byte* host(std::size_t slot) const noexcept = 0;

  /// Starts to copy a slot, as soon as the device has finished with its earlier contents.
  virtual void send(std::size_t slot, std::size_t bytes) = 0;

  /// The slot's device buffer. What the trainer enqueues from now on runs after its copy.
  [[nodiscard]] virtual const std::byte* acquire(std::size_t slot) = 0;

  /// Ends the use of the slot that was acquired. On return, the host buffers of all that were sent may be written.
  virtual void release() = 0;
};

}  // namespace lockstep
