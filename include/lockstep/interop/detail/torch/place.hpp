// Where a replica's tensors are, in LibTorch's terms. It needs no CUDA header.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/types.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/interop/detail/torch/elements.hpp>
#include <span>
#include <utility>
#include <vector>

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

/// Orders work between LibTorch's current stream and the default one.
///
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

/// Gives `tensors` the chief's bytes. Each is on the CPU or on the replica's device, and has the same strides
/// everywhere. Those on a GPU go as one group, which is agreed only once.
template <Device D, class Tensors>
void broadcast_tensors(AnyReplica<D>& replica, const Tensors& tensors) {
  std::vector<std::pair<torch::Tensor, torch::Tensor>> copies;  // and where each belongs
  CallGroup group;
  for (const torch::Tensor& tensor : tensors) {
    const torch::Tensor values = distinct_elements(tensor);
    const auto request_on = [](const torch::Tensor& dense) {
      return Request{.kind = Collective::broadcast, .data = dense.data_ptr(), .count = dense.nbytes()};
    };
    const auto overlaps = [own = request_on(values)](const Request& other) { return overlap(own, other); };
    const bool is_in_place = values.is_non_overlapping_and_dense() && std::ranges::none_of(group.requests(), overlaps);
    const torch::Tensor dense = is_in_place ? values : values.clone();
    if (!is_in_place) copies.emplace_back(dense, values);
    if (dense.is_cpu()) {
      replica.broadcast(std::span{static_cast<std::uint8_t*>(dense.data_ptr()), dense.nbytes()});
    } else {
      group.append(request_on(dense), true);
    }
  }
  if constexpr (kIsOnGpu<D>) {
    if (group.has_device_memory()) {
      const DefaultStreamBridge bridge{torch_device_of(replica)};
      bridge.enter();
      replica.start(group).wait();
      bridge.leave();
    }
  }
  for (const auto& [dense, values] : copies) values.copy_(dense);
}

}  // namespace lockstep::detail
