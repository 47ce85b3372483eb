// Lets the conformance suite, which works on host memory, check the collectives on GPU memory.
#pragma once

#include <array>
#include <cstddef>
#include <lockstep/core/replica_interface.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <memory>

#include "cuda/support/strategies.hpp"

namespace lockstep::test {

/// Copies each buffer to the GPU, makes the public call there, and copies it back, with no wait in between. It takes
/// turns with the kinds of memory, the streams and the forms of call, keeps the buffer's alignment, and checks that the
/// bytes around it are left alone.
class StagedReplica : public ReplicaInterface<StagedReplica> {
 public:
  using device_type = Cpu;

  StagedReplica(GpuReplica& replica, std::size_t most_bytes);

  [[nodiscard]] int rank() const { return replica_->rank(); }
  [[nodiscard]] int size() const { return replica_->size(); }
  [[nodiscard]] int local_rank() const { return replica_->local_rank(); }
  [[nodiscard]] int local_size() const { return replica_->local_size(); }
  [[nodiscard]] Cpu& device() { return cpu_; }
  [[nodiscard]] static std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) {
    return detail::allocate_private(bytes);
  }
  void execute(const Request& request);

 private:
  /// Returns the stream on which the result can be read.
  template <class T>
  cudaStream_t call(const Request& request, DeviceSpan<T> values, cudaStream_t stream);

  GpuReplica* replica_;
  Cpu cpu_;
  std::size_t capacity_;
  std::size_t turn_ = 0;
  detail::PinnedMemory pinned_;
  detail::GpuMemory own_;
  detail::GpuMemory managed_;
  DeviceBuffer<std::byte> allocated_;
  std::array<detail::OwnedStream, 2> streams_{detail::make_priority_stream(), detail::make_priority_stream()};
};

}  // namespace lockstep::test
