// Moving a backward pass's gradients through the buckets.
#pragma once

#include <torch/types.h>
#include <torch/utils.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/interop/detail/torch/gradients.hpp>
#include <lockstep/interop/detail/torch/inventory.hpp>
#include <lockstep/interop/detail/torch/order_digest.hpp>
#include <lockstep/interop/detail/torch/place.hpp>
#include <lockstep/interop/torch/options.hpp>
#include <utility>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline ConfigError parameter_error(const ModuleTensor& parameter, const char* what) {
  return ConfigError{text("the parameter ", in_quotes(parameter.name, 200), " ", what)};
}

/// Averages the gradients of one pass after another.
///
/// Inner passes may give a parameter several gradients. Each is taken from it into the buckets, and it has none until
/// the pass ends, so that autograd never adds to memory that is on its way. A parameter is final once it has had as
/// many as in any pass before. One more is *late*, and costs that pass a second round.
template <Device D, Wire W>
class GradientAverager {
 public:
  /// Collective. `parameters` must outlive it.
  GradientAverager(AnyReplica<D>& replica, const std::vector<ModuleTensor>& parameters, const TorchOptions& options)
      : parameters_{&parameters},
        share_{torch::scalar_tensor(1.0 / replica.size(), torch::kDouble)},
        bridge_{torch_device_of(replica)},
        gradients_{TorchGradients::make<W>(
            replica, parameters,
            {.bucket_bytes = options.bucket_bytes, .op = kScalesInCopy ? sum : mean, .wire = options.wire})},
        order_{replica},
        progress_(parameters.size()),
        started_from_{parameters.size()} {}

  /// Notes that autograd has given this parameter a gradient.
  void add(std::size_t index) {
    Progress& progress = progress_[index];
    progress.expected = std::max(progress.expected, ++progress.seen);
    if (index < started_from_) take(index);
  }

  /// From the last parameter to the first, so that buckets of several types start in one order on all replicas.
  void start_what_is_final() {
    while (started_from_ > 0 && progress_[started_from_ - 1].seen == progress_[started_from_ - 1].expected)
      start_next();
  }

  void start_rest() {
    while (started_from_ > 0) {
      if (progress_[started_from_ - 1].seen == 0) take(started_from_ - 1);  // it may have one from earlier passes
      start_next();
    }
  }

  void wait() {
    gradients_.wait();
    bridge_.leave();
  }

  /// @name What this replica knows after `start_rest`.
  /// @{
  [[nodiscard]] std::vector<std::uint8_t> used() const {
    std::vector<std::uint8_t> flags(progress_.size());
    for (std::size_t index = 0; index < flags.size(); ++index)
      flags[index] = progress_[index].has_gradient || gradient_of(index).defined() ? 1 : 0;
    return flags;
  }
  [[nodiscard]] bool has_late_gradients() const {
    return std::ranges::any_of(*parameters_, [](const ModuleTensor& each) { return each.tensor.grad().defined(); });
  }
  [[nodiscard]] std::uint64_t order_digest() const noexcept { return order_.value(); }
  /// @}

  /// Collective, after `wait`. All replicas hold the mean so far, so the mean of that plus each one's rest is the
  /// whole.
  void add_late_gradients() {
    for (started_from_ = progress_.size(); started_from_ > 0; start_next()) {
      progress_[started_from_ - 1].has_gradient = true;
      if constexpr (kScalesInCopy) gradients_.view(started_from_ - 1).mul_(share_);
      take(started_from_ - 1);
    }
    wait();
  }

  /// Gives each parameter that `is_used` by any replica its mean.
  void end_pass(const std::vector<std::uint8_t>& is_used) {
    for (std::size_t index = 0; index < progress_.size(); ++index) {
      if (is_used[index] != 0) gradient_of(index) = gradients_.view(index).detach();
      progress_[index] = {.expected = progress_[index].expected};
    }
    started_from_ = progress_.size();
  }

 private:
  /// On a GPU, a mean would cost the buckets a pass of their own.
  static constexpr bool kScalesInCopy = kIsOnGpu<D>;

  struct Progress {
    int expected = 1;
    int seen = 0;
    bool has_gradient = false;  // in the buckets
  };

  [[nodiscard]] torch::Tensor& gradient_of(std::size_t index) const {
    return (*parameters_)[index].tensor.mutable_grad();
  }

  void start_next() {
    order_.record();
    gradients_.ready(--started_from_);
  }

  void require_averageable(std::size_t index) const {
    const ModuleTensor& parameter = (*parameters_)[index];
    const torch::Tensor& view = gradients_.view(index);
    if (!parameter.tensor.options().type_equal(view.options()) || parameter.tensor.device() != view.device() ||
        parameter.tensor.sizes() != view.sizes()) {
      throw parameter_error(parameter,
                            "has changed its type, device or shape since it was wrapped; wrap the module last");
    }
    if (gradient_of(index).defined() && gradient_of(index).requires_grad()) {
      throw parameter_error(parameter,
                            "got a gradient with create_graph, which cannot be averaged; use torch::autograd::grad");
    }
  }

  /// Moves the parameter's gradient, if it has one, to where it is reduced.
  void take(std::size_t index) {
    require_averageable(index);
    const torch::NoGradGuard no_grad;
    torch::Tensor view = gradients_.view(index);
    torch::Tensor gradient = std::exchange(gradient_of(index), {});
    bool& has_gradient = progress_[index].has_gradient;
    if (gradient.defined() && gradient.layout() != torch::kStrided) gradient = gradient.to_dense();
    if (!gradient.defined()) {
      if (!has_gradient) view.zero_();
    } else if (has_gradient) {
      view.add_(kScalesInCopy ? gradient * share_ : gradient);
    } else if (gradient.const_data_ptr() != view.const_data_ptr()) {
      kScalesInCopy ? at::mul_out(view, gradient, share_) : view.copy_(gradient);
    } else if (kScalesInCopy) {
      view.mul_(share_);
    }
    has_gradient = has_gradient || gradient.defined();
    bridge_.enter();
  }

  const std::vector<ModuleTensor>* parameters_;
  torch::Tensor share_;
  DefaultStreamBridge bridge_;
  TorchGradients gradients_;
  OrderDigest order_;
  std::vector<Progress> progress_;
  std::size_t started_from_;  // the buckets have been told of all parameters from this one on
};

}  // namespace lockstep::detail
