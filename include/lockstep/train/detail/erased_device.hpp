// A device's operations with their types erased.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/best_kernels.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <lockstep/train/detail/watched_span.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

template <class Span>
[[nodiscard]] Span typed_span(RawSpan values) noexcept {
  return Span{reinterpret_cast<typename Span::element_type*>(values.data), values.count};
}

template <class Span>
[[nodiscard]] std::vector<Span> typed_spans(std::span<const RawSpan> tensors) {
  std::vector<Span> spans(tensors.size());
  for (std::size_t index = 0; index < spans.size(); ++index) spans[index] = typed_span<Span>(tensors[index]);
  return spans;
}

/// A replica, its device, a stream and an element type, behind virtual calls. Helpers that take one are no templates,
/// and are written once for host and device memory. On a device, all work is ordered on that stream.
class ErasedDevice {
 public:
  ErasedDevice(const ErasedReplica& replica, ElementType type, bool is_host) noexcept
      : replica_{replica}, type_{type}, is_host_{is_host} {}
  ErasedDevice(const ErasedDevice&) = delete;
  ErasedDevice& operator=(const ErasedDevice&) = delete;
  virtual ~ErasedDevice() = default;

  [[nodiscard]] const ErasedReplica& replica() const noexcept { return replica_; }
  [[nodiscard]] ElementType type() const noexcept { return type_; }
  [[nodiscard]] std::size_t element_size() const noexcept { return size_of(type_); }
  [[nodiscard]] bool is_host() const noexcept { return is_host_; }

  [[nodiscard]] RawSpan subspan(RawSpan values, std::size_t offset, std::size_t count) const noexcept {
    return {values.data + (offset * element_size()), count};
  }

  [[nodiscard]] Request request_on(RawSpan values, Collective kind, Op op = sum, int root = 0) const noexcept {
    return {.kind = kind, .type = type_, .op = op, .root = root, .data = values.data, .count = values.count};
  }

  /// Collective.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) = 0;

  virtual void zero(RawSpan values) = 0;
  /// Zeroes many small `tensors`. It may overwrite `scratch`, which has room for all.
  virtual void zero_all(std::span<const RawSpan> tensors, RawSpan scratch) = 0;
  /// Whether all of `tensors` are zero, of either sign. On a device it is for floats, and the host waits.
  [[nodiscard]] virtual bool are_zero(std::span<const RawSpan> tensors) = 0;
  virtual void copy(RawSpan from, RawSpan to) = 0;
  /// For float and double.
  virtual void add(std::span<std::byte* const> terms, RawSpan total) = 0;

  /// `flat_type` is `type()`; for float on a device it may also be bf16. `factor` is 1 but for floats on a device.
  virtual void pack(std::span<const RawSpan> tensors, RawSpan flat, ElementType flat_type, double factor) = 0;
  virtual void unpack(RawSpan flat, ElementType flat_type, std::span<const RawSpan> tensors) = 0;

  /// For floats on a device.
  virtual void scale(std::span<const RawSpan> /*tensors*/, double /*factor*/) {}

  /// Collective. Work that comes after `wait` sees the results.
  virtual void start(const CallGroup& group) = 0;
  virtual void wait() = 0;

 protected:
  /// `pack` or `unpack` by a `copy` of each tensor.
  void copy_each(std::span<const RawSpan> tensors, RawSpan flat, bool unpacks) {
    for (std::size_t offset = 0; const RawSpan tensor : tensors) {
      const RawSpan place = subspan(flat, std::exchange(offset, offset + tensor.count), tensor.count);
      unpacks ? copy(place, tensor) : copy(tensor, place);
    }
  }

 private:
  ErasedReplica replica_;
  ElementType type_;
  bool is_host_;
};

/// The `ErasedDevice` of a `StreamDevice`.
template <class D, Element T>
class ErasedStreamDevice final : public ErasedDevice {
 public:
  ErasedStreamDevice(const ErasedReplica& replica, D& device, typename D::Stream stream)
      : ErasedDevice{replica, element_type_of<T>(), false}, device_{&device}, stream_{stream} {}

  std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) override { return replica().allocate_bytes(bytes); }

  void zero(RawSpan values) override { device_->zero(typed(values), stream_); }

  void zero_all(std::span<const RawSpan> tensors, RawSpan scratch) override {
    zero(scratch);
    unpack(scratch, type(), tensors);  // far fewer launches than one for each
  }

  bool are_zero([[maybe_unused]] std::span<const RawSpan> tensors) override {
    // By its bits, since -ffast-math may take a NaN for equal to 0.
    if constexpr (FloatElement<T>)
      return std::bit_cast<std::uint64_t>(device_->squared_norm(typed(tensors), stream_)) == 0;
    return false;
  }

  void copy(RawSpan from, RawSpan to) override { device_->copy(typed(from), typed(to), stream_); }

  void add([[maybe_unused]] std::span<std::byte* const> terms, [[maybe_unused]] RawSpan total) override {
    if constexpr (OneOf<T, float, double>) {
      require_term_count(terms.size());
      std::array<T*, kMaxTerms> inputs{};
      for (std::size_t index = 0; index < terms.size(); ++index) inputs[index] = reinterpret_cast<T*>(terms[index]);
      device_->add(std::span<T* const>{inputs.data(), terms.size()}, typed(total), stream_);
    }
  }

  void pack(std::span<const RawSpan> tensors, RawSpan flat, [[maybe_unused]] ElementType flat_type,
            [[maybe_unused]] double factor) override {
    if constexpr (FloatElement<T>) {
      with_typed(flat, flat_type, [&](auto one) { this->device_->pack(typed(tensors), one, factor, this->stream_); });
    } else {
      copy_each(tensors, flat, false);
    }
  }

  void unpack(RawSpan flat, [[maybe_unused]] ElementType flat_type, std::span<const RawSpan> tensors) override {
    if constexpr (FloatElement<T>) {
      with_typed(flat, flat_type, [&](auto one) { this->device_->unpack(one, typed(tensors), 1.0, this->stream_); });
    } else {
      copy_each(tensors, flat, true);
    }
  }

  void scale([[maybe_unused]] std::span<const RawSpan> tensors, [[maybe_unused]] double factor) override {
    if constexpr (FloatElement<T>) device_->scale(typed(tensors), factor, stream_);
  }

  void start(const CallGroup& group) override { last_.emplace(device_->start(group, stream_)); }

  void wait() override {
    if (last_) last_->wait(stream_);
  }

 private:
  using Stream = typename D::Stream;
  using Pending = decltype(std::declval<D&>().start(std::declval<const CallGroup&>(), Stream{}));

  [[nodiscard]] static DeviceSpan<T> typed(RawSpan values) noexcept { return typed_span<DeviceSpan<T>>(values); }

  /// Good until the next call.
  [[nodiscard]] std::span<const DeviceSpan<T>> typed(std::span<const RawSpan> tensors) {
    tensors_.resize(tensors.size());
    for (std::size_t index = 0; index < tensors.size(); ++index) tensors_[index] = typed(tensors[index]);
    return tensors_;
  }

  template <class Visit>
  void with_typed(RawSpan flat, ElementType flat_type, const Visit& visit) {
    flat_type == type() ? visit(typed(flat)) : visit(typed_span<DeviceSpan<bf16>>(flat));
  }

  D* device_;
  Stream stream_;
  std::vector<DeviceSpan<T>> tensors_;
  std::optional<Pending> last_;
};

/// The `ErasedDevice` of host memory. `add` needs `kernels`. Unless `is_replicas_memory`, the replica is on a GPU.
[[nodiscard]] LOCKSTEP_DECL std::unique_ptr<ErasedDevice> make_host_device(const ErasedReplica& replica,
                                                                           ElementType type, const KernelSet* kernels,
                                                                           bool is_replicas_memory);

/// For elements `T` in the memory of `D`, which is the replica's device or `Cpu`. Its collectives reduce `Reduced`, as
/// in `ErasedReplica::of`.
template <class D, class T, class Reduced, class R>
[[nodiscard]] std::unique_ptr<ErasedDevice> erase_device(R& replica, [[maybe_unused]] StreamOn<D> stream,
                                                         [[maybe_unused]] const KernelSet* kernels = nullptr) {
  if constexpr (HasOwnMemory<D>) {
    return std::make_unique<ErasedStreamDevice<D, StandsFor<T>>>(ErasedReplica::of(replica), replica.device(), stream);
  } else {
    return make_host_device(ErasedReplica::of<StandsFor<Reduced>>(replica), element_type_of<StandsFor<T>>(), kernels,
                            !HasStreams<R>);
  }
}

[[nodiscard]] LOCKSTEP_DECL std::size_t elements_of(std::span<const RawSpan> tensors) noexcept;

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/erased_device.ipp>
#endif
