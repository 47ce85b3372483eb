// What a wrapped module does during a backward pass, and at its end.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <torch/nn/module.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/interop/detail/torch/averager.hpp>
#include <lockstep/interop/detail/torch/backward_watch.hpp>
#include <lockstep/interop/detail/torch/batch_norm.hpp>
#include <lockstep/interop/detail/torch/buffers.hpp>
#include <lockstep/interop/detail/torch/hooks.hpp>
#include <lockstep/interop/detail/torch/pass.hpp>
#include <lockstep/interop/detail/torch/pass_report.hpp>
#include <lockstep/interop/detail/torch/place.hpp>
#include <lockstep/interop/detail/torch/wrapped_module.hpp>
#include <lockstep/interop/torch/options.hpp>
#include <vector>

namespace lockstep::detail {

/// The implementation of `TorchDataParallel`.
///
/// Replicas that use different parameters fill their buckets at different moments, so another collective in the pass
/// would come between different buckets. Buckets therefore wait for the end of the pass in the first one, and in all
/// once any replica has seen such a call. Little is lost, since that call would wait for the buckets before it.
template <Device D, Wire W>
class TorchReducer {
 public:
  /// Collective.
  TorchReducer(AnyReplica<D> replica, torch::nn::Module& module, const TorchOptions& options)
      : replica_{replica},
        module_{replica_, module, options},
        averager_{replica_, module_.tensors().trained, options},
        buffers_{options.broadcast_buffers ? module_.tensors().buffers : std::vector<ModuleTensor>{}},
        has_other_calls_{number_sync_batch_norms(module) != 0 || replica_.context() == nullptr} {
    const ModuleTensors& tensors = module_.tensors();
    module_.send_first_values(replica_);
    for (std::size_t index = 0; index < tensors.trained.size(); ++index) {
      hooks_.add(tensors.trained[index].tensor, [this, index] { on_gradient(index); });
    }
    for (const ModuleTensor& parameter : tensors.frozen) {
      if (GradientHooks::is_taken(parameter.tensor)) continue;  // another wrapper has it too
      hooks_.add(parameter.tensor, [&parameter] {
        throw parameter_error(parameter, "was frozen when it was wrapped; wrap the module anew");
      });
    }
  }
  TorchReducer(const TorchReducer&) = delete;
  TorchReducer& operator=(const TorchReducer&) = delete;
  ~TorchReducer() = default;

  void accumulate(bool is_on) noexcept { is_accumulating_ = is_on; }

  [[nodiscard]] const WrappedModule& module() const noexcept { return module_; }
  [[nodiscard]] std::size_t rank() const noexcept { return static_cast<std::size_t>(replica_.rank()); }

 private:
  [[nodiscard]] std::uint64_t calls_so_far() const noexcept {
    return replica_.context() != nullptr ? replica_.context()->caller->entries.load(std::memory_order_relaxed) : 0;
  }

  void on_gradient(std::size_t index) {
    if (is_accumulating_) return;
    if (pass_.is_open() && calls_so_far() != calls_after_hook_) sees_other_calls_ = true;
    pass_.join();
    averager_.add(index);
    if (passes_ != 0 && !has_other_calls_) averager_.start_what_is_final();
    calls_after_hook_ = calls_so_far();
  }

  void on_any_backward() {
    if (!pass_.is_open() && is_check_due(++passes_elsewhere_)) module_.require_nothing_new();
  }

  void end_pass() {
    const c10::DeviceGuard on_device{torch_device_of(replica_)};
    const ErasedReplica erased = ErasedReplica::of(replica_);
    if (calls_so_far() != calls_after_hook_) sees_other_calls_ = true;
    averager_.start_rest();

    std::exception_ptr new_tensor;
    std::vector<std::uint64_t> checksums;
    if (is_check_due(++passes_)) {
      attempt(new_tensor, [&] { module_.require_nothing_new(); });
      if (module_.options().check_drift && replica_.size() > 1) checksums = module_.checksums();
    }
    PassReport report{.is_used = averager_.used(),
                      .summary = {.has_late_gradients = averager_.has_late_gradients(),
                                  .has_other_calls = sees_other_calls_,
                                  .has_new_tensors = new_tensor != nullptr,
                                  .order = ComparedDigest{averager_.order_digest()},
                                  .buffer_layout = ComparedDigest{buffers_.layout_digest()},
                                  .parameters = ComparedDigest{digest_of(checksums)}}};
    averager_.wait();
    report.merge(erased);

    const PassReport::Summary& all = report.summary;
    if (all.has_late_gradients && !all.order.differs()) averager_.add_late_gradients();
    averager_.end_pass(report.is_used);
    has_other_calls_ = has_other_calls_ || all.has_other_calls;
    pass_.close();

    if (all.order.differs()) {
      throw Mismatch{
          "replicas reduced the gradients of several wrapped modules in different orders, so those are wrong. If "
          "replicas may use different parameters, put the modules into one, and wrap that."};
    }
    if (all.has_new_tensors) erased.agree(new_tensor, Purpose::end_of_backward);
    if (all.parameters.differs()) throw module_.drift(replica_, checksums);
    if (all.buffer_layout.differs()) buffers_.require_same_layout(erased);
    buffers_.broadcast(replica_);
  }

  AnyReplica<D> replica_;
  WrappedModule module_;
  GradientAverager<D, W> averager_;
  SharedBuffers buffers_;
  bool is_accumulating_ = false;
  bool has_other_calls_;           // as all replicas have agreed
  bool sees_other_calls_ = false;  // on this one
  std::uint64_t calls_after_hook_ = 0;
  std::uint64_t passes_ = 0;
  std::uint64_t passes_elsewhere_ = 0;  // those that reduce nothing of this module
  BackwardPass pass_{&hooks_, [this] { end_pass(); }};
  GradientHooks hooks_;  // after all that they use, so that none runs while that ends
  BackwardWatch watch_{hooks_.guarded([this] { on_any_backward(); })};
};

}  // namespace lockstep::detail
