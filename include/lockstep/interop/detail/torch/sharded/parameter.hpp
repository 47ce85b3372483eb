// One parameter of a sharded module.
#pragma once

#include <torch/types.h>
#include <torch/utils.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/interop/detail/torch/averager.hpp>
#include <lockstep/interop/detail/torch/elements.hpp>
#include <lockstep/interop/detail/torch/inventory.hpp>
#include <lockstep/interop/detail/torch/listing.hpp>
#include <lockstep/interop/detail/torch/sharded/element_wise.hpp>
#include <lockstep/interop/detail/torch/sharded/gradient_marker.hpp>
#include <lockstep/interop/detail/torch/sharded/lent_tensor.hpp>
#include <lockstep/train/detail/erased_model.hpp>
#include <lockstep/train/slice.hpp>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::detail {

/// A module's parameter, which has memory only while its unit is gathered, and this replica's flat *shard* of it, which
/// the optimiser steps.
class ShardedParameter {
 public:
  /// Copies the replica's `part` from `parameter`, and frees that.
  ShardedParameter(ModuleTensor parameter, const ErasedModel::Part& part)
      : parameter_{std::move(parameter)},
        is_trained_{parameter_.tensor.requires_grad()},
        offset_{part.offset},
        whole_{parameter_.tensor.sizes(), options(),
               about("is sharded, and not gathered here. Use it only inside run_unit of its unit, and return from that "
                     "all that backward() needs; or call unshard() before the TorchShardedModel ends")},
        shard_{static_cast<std::int64_t>(part.weights.count), options(),
               about("has no shard once its TorchShardedModel has ended")},
        summed_{shard().sizes(), options().dtype(summed_type_for(options().dtype().toScalarType())),
                about("has no gradient once its TorchShardedModel has ended")} {
    shard_.lend(part.weights.data);
    summed_.lend(part.gradients.data);
    shard().copy_(
        parameter_.tensor.detach().reshape(-1).narrow(0, static_cast<std::int64_t>(offset_), shard().numel()));
    shard().set_requires_grad(is_trained_);
    ElementWise::flag(shard());
    parameter_.tensor.mutable_grad().reset();
    parameter_.tensor.set_data(whole_.tensor());
  }

  /// 16-bit gradients are summed as floats.
  [[nodiscard]] static torch::ScalarType summed_type_for(torch::ScalarType type) noexcept {
    return type == torch::kDouble ? type : torch::kFloat;
  }

  [[nodiscard]] const std::string& name() const noexcept { return parameter_.name; }
  [[nodiscard]] const torch::Tensor& tensor() const noexcept { return parameter_.tensor; }
  [[nodiscard]] const torch::Tensor& shard() const noexcept { return shard_.tensor(); }

  [[nodiscard]] HeldParameter listed() const {
    const Shard own{offset_, static_cast<std::size_t>(shard().numel())};
    return {parameter_.name, shard(), is_trained_, Slice::runs(whole_.tensor().sizes().vec(), {own})};
  }

  /// @throws ConfigError if it or its shard is no longer as it was wrapped.
  void require_unchanged() const {
    if (!whole_.is_storage_of(tensor()) || !shard_.is_storage_of(shard()))
      throw parameter_error(parameter_, "or its shard was given other memory; copy_ into the shard instead");
    if (shard().requires_grad() != is_trained_ || (tensor().requires_grad() && !is_trained_))
      throw parameter_error(parameter_, "was unfrozen, or its shard frozen; unshard() the module, and shard it anew");
  }

  void lend(void* whole) {
    whole_.lend(whole);
    version_ = tensor()._version();
    checksum_.reset();
  }

  void withdraw() const { whole_.withdraw(); }

  /// Lets the next `require_unwritten` see a write through `data()` too, which has a version of its own.
  void take_checksum() { checksum_ = checksum(); }

  /// @throws ConfigError if it has been written to, or given other memory, since `lend`.
  void require_unwritten() {
    const std::optional<std::uint64_t> before = std::exchange(checksum_, std::nullopt);
    if (tensor()._version() != version_ || !whole_.is_storage_of(tensor()) || (before && before != checksum()))
      throw parameter_error(parameter_, "was written to inside run_unit, which would be lost; change its shard");
  }

  /// Gives the parameter a copy of the memory at `whole`, for good.
  void unshard(void* whole) {
    lend(whole);
    tensor().set_data(whole_.tensor().clone());
    tensor().mutable_grad().reset();
    withdraw();
  }

  /// Before a pass overwrites the sums: keeps the gradient of earlier passes, for the shard or for a user who holds it.
  void begin_pass() {
    marker_.remove(tensor());
    summed_.copy_for_views();
    is_used_ = false;
  }

  /// Moves what autograd has given the parameter to the unit's gradients at `whole`, times `factor`.
  void add_gradient_to(void* whole, double factor) {
    const torch::Tensor gradient = std::exchange(tensor().mutable_grad(), {});
    if (!gradient.defined()) return;
    if (gradient.requires_grad())
      throw parameter_error(parameter_, "got a gradient with create_graph, which cannot be averaged");
    at::for_blob(whole, gradient.sizes())
        .options(summed_.tensor().options())
        .target_device(gradient.device())
        .make_tensor()
        .add_(gradient.layout() == torch::kStrided ? gradient : gradient.to_dense(), factor);
    is_used_ = true;
  }

  [[nodiscard]] bool is_used() const noexcept { return is_used_; }

  /// Adds the sum to the shard's gradient, if it `is_used_by_any` replica.
  void end_pass(bool is_used_by_any) {
    torch::Tensor& gradient = shard().mutable_grad();
    if (is_used_by_any)
      gradient = gradient.defined() ? gradient.add_(summed_.tensor()) : summed_.tensor().detach().to(options());
    if (!gradient.defined()) return;
    ElementWise::flag(gradient);
    marker_.put(tensor(), shard(),
                about("has its gradient in its shard. Give the optimiser the TorchShardedModel's parameters(), call "
                      "the optimiser's zero_grad, and clip with clip_by_global_norm"));
  }

 private:
  [[nodiscard]] std::uint64_t checksum() const {
    const torch::Tensor& values = whole_.tensor();
    if (!values.is_cpu()) return checksum_of(values);
    return crc32c({static_cast<const std::byte*>(values.const_data_ptr()), values.nbytes()});  // it allocates nothing
  }

  [[nodiscard]] torch::TensorOptions options() const { return parameter_.tensor.options(); }
  [[nodiscard]] std::string about(const char* what) const {
    return text("lockstep: the parameter ", in_quotes(parameter_.name, 200), " ", what);
  }

  ModuleTensor parameter_;
  bool is_trained_;
  std::size_t offset_;  // of the shard, in the row-major parameter
  LentTensor whole_;
  LentTensor shard_;
  LentTensor summed_;
  GradientMarker marker_;
  std::int64_t version_ = 0;
  std::optional<std::uint64_t> checksum_;
  bool is_used_ = false;  // by this replica, in this pass
};

}  // namespace lockstep::detail
