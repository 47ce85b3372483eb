// Batch normalisation over the batches of all replicas.
#pragma once

#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/types.h>
#include <torch/utils.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/interop/detail/torch/global_batches.hpp>
#include <lockstep/train/batch_statistics.hpp>
#include <ostream>
#include <span>
#include <tuple>
#include <vector>

namespace lockstep::detail {

/// The statistics of one global batch in one layer, and the way to the replicas that share them.
class GlobalBatch : public torch::CustomClassHolder {
 public:
  /// Collective. `layer` tells the layers of one module apart.
  GlobalBatch(const ErasedReplica& replica, const torch::Tensor& input, double layer)
      : replica_{replica}, layer_{layer} {
    const torch::NoGradGuard no_grad;
    const std::int64_t channels = input.size(1);
    const torch::Tensor wide = input.to(input.scalar_type() == torch::kDouble ? torch::kDouble : torch::kFloat);
    const torch::Tensor moments = torch::zeros({2, channels + 1}, torch::kDouble);
    if (wide.numel() != 0) {
      const auto [own_mean, own_variance] = at::batch_norm_update_stats(wide, {}, {}, 0);
      moments.narrow(1, 0, channels).copy_(torch::stack({own_mean, own_variance}));
    }
    const std::span<double> means = doubles_of(moments[0]);
    const std::span<double> variances = doubles_of(moments[1]);
    means.back() = layer;  // as one more channel, which has no variance if all are in this layer
    count = static_cast<double>(
        pool_statistics(replica, means, variances, input.numel() / channels, Purpose::sync_batch_norm));
    if (variances.back() != 0) throw other_layers();
    if (count < 2) {
      throw ConfigError{"a TorchSyncBatchNorm needs more than one value a channel, over all replicas, to train"};
    }
    const torch::Tensor placed = moments.narrow(1, 0, channels).to(wide.options());
    mean = placed[0];
    variance = placed[1];
  }

  /// Collective: the mean over the global batch of what has the sums `own` on this replica.
  [[nodiscard]] torch::Tensor mean_of(const torch::Tensor& own) const {
    const torch::Tensor sums = torch::empty({own.numel() + 2}, torch::kDouble);
    const torch::Tensor front = sums.narrow(0, 0, own.numel()).view(own.sizes());
    front.copy_(own);
    const std::span<double> values = doubles_of(sums);
    const std::span<double> layers = values.last(2);
    layers[0] = layer_;
    layers[1] = layer_ * layer_;
    Request request = request_on(values, Collective::all_reduce);
    request.purpose = Purpose::sync_batch_norm;
    replica_.execute(request);
    if (layers[0] * layers[0] != layers[1] * static_cast<double>(replica_.size())) throw other_layers();
    return (front / count).to(own.options());
  }

  torch::Tensor mean;      ///< On the input's device, in float or double.
  torch::Tensor variance;  ///< The biased one.
  double count = 0;        ///< Of the values in a channel.

 private:
  [[nodiscard]] static std::span<double> doubles_of(const torch::Tensor& row) {
    return {row.mutable_data_ptr<double>(), static_cast<std::size_t>(row.numel())};
  }

  [[nodiscard]] static Mismatch other_layers() {
    return Mismatch{
        "the replicas are in different TorchSyncBatchNorm layers. In a branch that only some replicas take, use "
        "LibTorch's own batch norm."};
  }

  ErasedReplica replica_;
  double layer_;
};

/// Normalises by a `GlobalBatch`, whose statistics depend on the input of every replica.
struct NormaliseGlobally : torch::autograd::Function<NormaliseGlobally> {
  /// `weight` and `bias` have the type of the statistics.
  static torch::Tensor forward(torch::autograd::AutogradContext* context, const torch::Tensor& input,
                               const torch::Tensor& weight, const torch::Tensor& bias,
                               const c10::intrusive_ptr<GlobalBatch>& batch, double epsilon) {
    context->save_for_backward({input, weight, (batch->variance + epsilon).rsqrt_()});
    context->saved_data["batch"] = c10::IValue::make_capsule(batch);
    return at::batch_norm(input, weight, bias, batch->mean, batch->variance, false, 0, epsilon, false);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& outputs) {
    if (torch::GradMode::is_enabled()) throw ConfigError{"a TorchSyncBatchNorm has no gradient with create_graph"};
    const auto batch = c10::static_intrusive_pointer_cast<GlobalBatch>(context->saved_data["batch"].toCapsule());
    const torch::autograd::variable_list saved = context->get_saved_variables();
    const auto& [input, weight, scale] = std::tie(saved[0], saved[1], saved[2]);
    std::vector<std::int64_t> other_axes{0};
    for (std::int64_t axis = 2; axis < input.dim(); ++axis) other_axes.push_back(axis);
    std::vector<std::int64_t> shape(input.sizes().size(), 1);
    shape[1] = -1;

    const torch::Tensor gradient = outputs[0].to(scale.scalar_type());
    const torch::Tensor centred = input - batch->mean.view(shape);
    const torch::Tensor of_bias = gradient.sum(other_axes);
    const torch::Tensor of_weight = (gradient * centred).sum(other_axes).mul_(scale);
    const torch::Tensor means = batch->mean_of(torch::stack({of_bias, of_weight}));
    centred.mul_((-scale * means[1]).view(shape)).add_(gradient).sub_(means[0].view(shape));
    return {centred.mul_((scale * weight).view(shape)).to(input.scalar_type()), of_weight, of_bias, {}, {}};
  }
};

/// The module that a `TorchSyncBatchNorm` holds.
class SyncBatchNormImpl : public torch::nn::BatchNormImplBase<0, SyncBatchNormImpl> {
 public:
  SyncBatchNormImpl(const ErasedReplica& replica, const torch::nn::BatchNormOptions& given)
      : BatchNormImplBase{given}, replica_{replica} {}

  torch::Tensor forward(const torch::Tensor& input) {
    if (!is_training() || replica_.size() == 1) return BatchNormImplBase::forward(input);
    _check_input_dim(input);
    ++global_batches_normalised;
    const auto batch = c10::make_intrusive<GlobalBatch>(replica_, input, static_cast<double>(number));
    if (options.track_running_stats()) track(*batch);
    const torch::Tensor& like = batch->mean;
    return NormaliseGlobally::apply(input, weight.defined() ? weight.to(like.scalar_type()) : torch::ones_like(like),
                                    bias.defined() ? bias.to(like.scalar_type()) : torch::zeros_like(like), batch,
                                    options.eps());
  }

  void pretty_print(std::ostream& stream) const override {
    stream << "lockstep::TorchSyncBatchNorm(" << options.num_features() << ")";
  }

  std::size_t number = 0;  ///< Among those of its wrapped module.

 protected:
  void _check_input_dim(const torch::Tensor& input) override {
    if (input.dim() >= 2 && input.size(1) == options.num_features() && input.size(1) > 0 && input.is_floating_point())
      return;
    throw ConfigError{text("a TorchSyncBatchNorm takes floats of shape [N, ", options.num_features(),
                           ", ...], but was given ", c10::toString(input.scalar_type()), " ", c10::str(input.sizes()))};
  }

 private:
  void track(const GlobalBatch& batch) {
    const torch::NoGradGuard no_grad;
    num_batches_tracked += 1;
    const double rate = options.momentum() ? *options.momentum() : 1 / num_batches_tracked.item<double>();
    running_mean.mul_(1 - rate).add_(batch.mean, rate);
    running_var.mul_(1 - rate).add_(batch.variance, rate * batch.count / (batch.count - 1));
  }

  ErasedReplica replica_;
};

/// Numbers the synchronised batch norms of `module`, and returns how many it has.
inline std::size_t number_sync_batch_norms(torch::nn::Module& module) {
  std::size_t count = 0;
  module.apply([&](torch::nn::Module& each) {
    if (auto* const norm = dynamic_cast<SyncBatchNormImpl*>(&each)) norm->number = ++count;
  });
  return count;
}

}  // namespace lockstep::detail
