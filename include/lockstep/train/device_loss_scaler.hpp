// Dynamic loss scaling that stays on the GPU.
#pragma once

#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/train/detail/gradient_views.hpp>
#include <lockstep/train/detail/tensor_concepts.hpp>
#include <lockstep/train/loss_scale_status.hpp>
#include <lockstep/train/loss_scaler.hpp>
#include <span>

namespace lockstep {

/// A `LossScaler` whose scale and verdict are in GPU memory, so that the host never waits and a step can be captured.
/// The trainer's kernels read them there:
///
///     backward<<<grid, block, 0, stream>>>(scaler.status().data(), gradients);  // multiplies by status->scale
///     replica.all_reduce(gradients, stream);
///     scaler.unscale(replica, gradients, stream);
///     update<<<grid, block, 0, stream>>>(scaler.status().data(), weights);      // returns unless status->apply
///
/// It logs nothing; `status()` counts the skipped steps. With a `ShardedUpdate`, call `apply` in every step.
template <Device D>
class DeviceLossScaler {
  static_assert(detail::HasOwnMemory<D>, "lockstep: a DeviceLossScaler is for a GPU; on the CPU, use LossScaler");

 public:
  /// That of the gradients; buckets and updates have their own.
  using Stream = typename D::Stream;

  /// Collective. @throws ConfigError if an option is out of range; what `allocate` throws.
  template <detail::ReplicaOn<D> R>
  explicit DeviceLossScaler(R& replica, const LossScaleOptions& options = {})
      : growth_interval_{LossScaler{options}.growth_interval_},
        status_{replica.allocate_bytes(sizeof(LossScaleStatus)), 1} {
    const LossScaleStatus first{.scale = options.initial_scale, .judged_scale = options.initial_scale};
    replica.device().copy(std::span{&first, 1}, status_);
  }

  /// One element, which stays where it is. `replica.device().copy` brings it to the host.
  [[nodiscard]] DeviceSpan<const LossScaleStatus> status() const noexcept { return status_; }

  /// For `TensorList::replicated`. It holds what `LossScaler::state` does, so either restores the other's.
  [[nodiscard]] DeviceSpan<double> state() noexcept {
    return device_span(reinterpret_cast<double*>(status_.data()), 2);
  }

  /// As `LossScaler::inspect`, for `values` in GPU memory.
  template <detail::ReplicaOn<D> R, class Values>
  void inspect(R& replica, Values&& values, Stream stream = {}) {
    enqueue(replica, Kind::inspect, detail::views_of<detail::OwnGradients>(values, stream, "inspect"), false);
  }

  /// Collective, once a step: as `LossScaler::judge`, with the verdict in `status()`.
  template <detail::ReplicaOn<D> R, class Gradients>
  void judge(R& replica, Gradients&& gradients, Stream stream = {}) {
    enqueue(replica, Kind::judge, detail::views_of<detail::ReducedGradients>(gradients, stream, kName), false);
  }

  /// `judge`, and then, unless the step is skipped, divides `gradients` by the scale that they had.
  template <detail::ReplicaOn<D> R, class Gradients>
  void unscale(R& replica, Gradients&& gradients, Stream stream = {}) {
    enqueue(replica, Kind::judge, detail::views_of<detail::ReducedGradients>(gradients, stream, kName), true);
  }

 private:
  using Kind = detail::NormRequest::Kind;
  static constexpr const char* kName = "a DeviceLossScaler";

  template <class R, class Views>
  void enqueue(R& replica, Kind kind, const Views& views, bool scales) {
    detail::enqueue_norm(replica, {.kind = kind, .status = status_.data(), .growth_interval = growth_interval_},
                         views.tensors, views, scales);
  }

  double growth_interval_;
  typename D::template Buffer<LossScaleStatus> status_;
};

/// Takes the device from the replica.
template <Replica R>
DeviceLossScaler(R&, const LossScaleOptions& = {}) -> DeviceLossScaler<typename R::device_type>;

}  // namespace lockstep
