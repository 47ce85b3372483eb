// Where a replica's tensors are, in LibTorch's terms. It needs no CUDA header.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/types.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/streams.hpp>
#include <span>

namespace lockstep::detail {

template <Device D>
inline constexpr bool kIsOnGpu = HasStreams<AnyReplica<D>>;

template <Device D>
[[nodiscard]] torch::Device torch_device_of([[maybe_unused]] AnyReplica<D>& replica) {
  if constexpr (kIsOnGpu<D>) {
    return {torch::kCUDA, static_cast<torch::DeviceIndex>(replica.device().ordinal())};
  } else {
    return torch::kCPU;
  }
}

/// lockstep's calls are ordered on the default stream, which is LibTorch's default too. A trainer's own stream is
/// joined to it by an event on either side.
class DefaultStreamBridge {
 public:
  explicit DefaultStreamBridge(torch::Device device) : device_{device} {}

  /// What comes next on the default stream waits for all that the current one holds.
  void enter() const { join(true); }
  /// The reverse.
  void leave() const { join(false); }

 private:
  void join(bool is_to_default) const {
    if (device_.is_cpu()) return;
    const c10::impl::VirtualGuardImpl streams{device_.type()};
    const c10::Stream current = streams.getStream(device_);
    const c10::Stream fallback = streams.getDefaultStream(device_);
    if (current == fallback) return;
    c10::Event event{device_.type()};
    event.record(is_to_default ? current : fallback);
    event.block(is_to_default ? fallback : current);
  }

  torch::Device device_;
};

/// Gives `tensor` the chief's bytes, past autograd. It is on the CPU or on the replica's device, and has the same
/// strides everywhere.
template <Device D>
void broadcast_tensor(AnyReplica<D>& replica, const torch::Tensor& tensor) {
  torch::Tensor values = tensor.variable_data();
  for (std::int64_t axis = 0; axis < values.dim(); ++axis) {
    if (values.stride(axis) == 0 && values.size(axis) > 1) values = values.narrow(axis, 0, 1);  // it was expanded
  }
  const torch::Tensor dense = values.is_non_overlapping_and_dense() ? values : values.contiguous();
  auto* const bytes = static_cast<std::uint8_t*>(dense.data_ptr());
  if (dense.is_cpu()) {
    replica.broadcast(std::span{bytes, dense.nbytes()});
  } else if constexpr (kIsOnGpu<D>) {
    const DefaultStreamBridge bridge{dense.device()};
    bridge.enter();
    replica.broadcast(device_span(bytes, dense.nbytes()));
    bridge.leave();
  }
  if (!dense.is_same(values)) values.copy_(dense);
}

}  // namespace lockstep::detail
