// The bodies of train/detail/erased_device.hpp.
#pragma once

#include <cstring>
#include <lockstep/base/bytes.hpp>
#include <lockstep/cpu/detail/kernels/reducer.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/train/detail/erased_device.hpp>

namespace lockstep::detail {

/// The `ErasedDevice` of host memory. All work is complete when a call returns.
class ErasedHostDevice final : public ErasedDevice {
 public:
  ErasedHostDevice(const ErasedReplica& replica, ElementType type, const KernelSet* kernels, bool is_replicas_memory)
      : ErasedDevice{replica, type, true}, kernels_{kernels}, is_replicas_memory_{is_replicas_memory} {}

  std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) override {
    return is_replicas_memory_ ? replica().allocate_bytes(bytes) : allocate_private(bytes);
  }

  void zero(RawSpan values) override { Cpu::zero(std::span{values.data, values.count * element_size()}); }

  void zero_all(std::span<const RawSpan> tensors, RawSpan /*scratch*/) override {
    for (const RawSpan tensor : tensors) zero(tensor);
  }

  bool are_zero(std::span<const RawSpan> tensors) override {
    const std::size_t unit = element_size();
    const std::byte top_bits{is_float(type()) ? std::uint8_t{0x7f} : std::uint8_t{0xff}};
    std::byte bits{};
    for (const RawSpan tensor : tensors) {
      for (std::size_t at = 0; at < tensor.count * unit; ++at)
        bits |= ((at + 1) & (unit - 1)) == 0 ? tensor.data[at] & top_bits : tensor.data[at];
    }
    return bits == std::byte{};
  }

  void copy(RawSpan from, RawSpan to) override { copy_bytes(to.data, from.data, from.count * element_size()); }

  void add(std::span<std::byte* const> terms, RawSpan total) override {
    Reducer{*kernels_, type(), sum, ReduceStage::whole, 1}({terms.data(), terms.size()}, {&total.data, 1}, total.count);
  }

  void pack(std::span<const RawSpan> tensors, RawSpan flat, ElementType /*flat_type*/, double /*factor*/) override {
    copy_each(tensors, flat, false);
  }

  void unpack(RawSpan flat, ElementType /*flat_type*/, std::span<const RawSpan> tensors) override {
    copy_each(tensors, flat, true);
  }

  void start(const CallGroup& group) override {
    for (const Request& call : group.requests()) replica().execute(call);
  }

  void wait() override {}

 private:
  const KernelSet* kernels_;
  bool is_replicas_memory_;
};

std::unique_ptr<ErasedDevice> make_host_device(const ErasedReplica& replica, ElementType type, const KernelSet* kernels,
                                               bool is_replicas_memory) {
  return std::make_unique<ErasedHostDevice>(replica, type, kernels, is_replicas_memory);
}

std::size_t elements_of(std::span<const RawSpan> tensors) noexcept {
  std::size_t total = 0;
  for (const RawSpan tensor : tensors) total += tensor.count;
  return total;
}

}  // namespace lockstep::detail
