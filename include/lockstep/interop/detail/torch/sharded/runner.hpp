// What a sharded module does in a forward pass, and in a backward pass.
#pragma once

#include <ATen/SequenceNumber.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/nn/module.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/text.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/interop/detail/torch/batch_norm.hpp>
#include <lockstep/interop/detail/torch/buffers.hpp>
#include <lockstep/interop/detail/torch/hooks.hpp>
#include <lockstep/interop/detail/torch/pass.hpp>
#include <lockstep/interop/detail/torch/pass_report.hpp>
#include <lockstep/interop/detail/torch/place.hpp>
#include <lockstep/interop/detail/torch/sharded/drift.hpp>
#include <lockstep/interop/detail/torch/sharded/unit_plan.hpp>
#include <lockstep/interop/detail/torch/sharded/unit_run.hpp>
#include <lockstep/interop/detail/torch/sharded/units.hpp>
#include <lockstep/interop/detail/torch/wrapped_module.hpp>
#include <lockstep/interop/torch/shard_options.hpp>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Runs a function before a node of the graph, in every pass through it.
class BeforeNode final : public torch::autograd::FunctionPreHook {
 public:
  explicit BeforeNode(std::function<void()> action) : action_{std::move(action)} {}

  torch::autograd::variable_list operator()(const torch::autograd::variable_list& gradients) override {
    action_();
    return gradients;
  }

 private:
  std::function<void()> action_;
};

/// The implementation of `TorchShardedModel`.
///
/// Of the nodes that are ready, autograd runs the one that was made last. So a backward pass goes through a unit's
/// nodes in one stretch, which begins at a result of its forward pass, and is over when another unit's begins.
template <Device D>
class ShardedRunner {
 public:
  /// Collective.
  ShardedRunner(AnyReplica<D> replica, torch::nn::Module& module, const TorchShardOptions& options)
      : replica_{replica},
        module_{replica_,
                module,
                {.broadcast_buffers = options.broadcast_buffers,
                 .local_buffers = options.local_buffers,
                 .check_drift = options.check_drift}},
        plan_{agreed_plan(module, options)},
        buffers_{options.broadcast_buffers ? module_.tensors().buffers : std::vector<ModuleTensor>{}},
        units_{replica_, model_with_first_weights(options.sharding), plan_} {
    number_sync_batch_norms(module);
    for (std::size_t unit = 0; unit < plan_.size(); ++unit) {
      for (std::size_t index = 0; index < plan_[unit].parameters.size(); ++index) {
        const torch::Tensor& parameter = plan_[unit].parameters[index].tensor;
        if (parameter.requires_grad()) hooks_.add(parameter, [this, unit, index] { on_gradient(unit, index); });
      }
    }
  }
  ShardedRunner(const ShardedRunner&) = delete;
  ShardedRunner& operator=(const ShardedRunner&) = delete;
  ~ShardedRunner() = default;

  [[nodiscard]] AnyReplica<D>& replica() noexcept { return replica_; }
  [[nodiscard]] const WrappedModule& module() const noexcept { return module_; }
  [[nodiscard]] const ShardedUnits& units() const noexcept { return units_; }

  /// Collective.
  void unshard() {
    if (!running_.empty() || is_in_backward()) throw ConfigError{"unshard() was called inside run_unit or backward()"};
    units_.unshard();
  }

 private:
  [[nodiscard]] static bool is_in_backward() { return torch::autograd::get_current_graph_task_id() != -1; }

  [[nodiscard]] std::vector<PlannedUnit> agreed_plan(const torch::nn::Module& module,
                                                     const TorchShardOptions& options) {
    std::vector<PlannedUnit> plan;
    ErasedReplica::of(replica_).together(Purpose::wrap_module,
                                         [&] { plan = plan_units(module, options.units, torch_device_of(replica_)); });
    return plan;
  }

  [[nodiscard]] std::shared_ptr<ErasedModel> model_with_first_weights(const ShardOptions& options) {
    std::shared_ptr<ErasedModel> model = make_erased_model(replica_, plan_, options);
    module_.send_first_values(replica_);
    return model;
  }

  /// It grows with each change to a shard.
  [[nodiscard]] std::int64_t version() const {
    std::int64_t total = 0;
    for (const ShardedParameter& each : units_.parameters()) total += each.shard()._version();
    return total;
  }

  void run(std::size_t unit, UnitForward forward) {
    if (!running_.empty() && running_.back() == unit) return static_cast<void>(forward());
    require_may_run(unit);
    if (unit == kRootUnit && !pass_.is_open()) begin_forward();
    units_.gather(unit);
    running_.push_back(unit);
    const auto leave = c10::make_scope_exit([&] {
      running_.pop_back();
      if (!pass_.is_open()) units_.release(unit);  // a backward pass that recomputes it needs it next
    });
    if (!pass_.is_open() && is_check_due(forward_passes_)) units_.take_checksums(unit);
    const std::uint64_t first_node = at::sequence_number::peek();
    const std::int64_t version_then = unit == kRootUnit ? version() : 0;
    const std::vector<torch::Tensor> results = forward();
    units_.require_unwritten(unit);
    hook(results, first_node, hooks_.guarded([this, unit, version_then] { on_result(unit, version_then); }));
  }

  void require_may_run(std::size_t unit) const {
    const auto refuse = [&](const std::string& why) {
      throw ConfigError{text("run_unit of ", unit == kRootUnit ? "the whole module" : in_quotes(plan_[unit].name, 200),
                             " was called ", why)};
    };
    if (pass_.is_open() && !is_in_backward())
      refuse("after a backward() that threw half-way; unshard() the module, and shard it anew");
    if (!running_.empty() && running_.back() != kRootUnit)
      refuse(text("inside that of ", in_quotes(plan_[running_.back()].name, 200), "; run one unit after the other"));
    if (unit != kRootUnit && running_.empty() && !pass_.is_open())
      refuse("outside that of the whole module; put the whole forward pass into run_unit too");
  }

  /// Nothing tells of an optimiser's step for sure, so each pass starts from the shards.
  void begin_forward() {
    module_.require_nothing_new();
    for (const ShardedParameter& each : units_.parameters()) each.require_unchanged();
    units_.refresh();
    ++forward_passes_;
  }

  /// Hooks the nodes of `results` from `first_node` on, and those of their bases, since a view that is changed in place
  /// loses its own.
  static void hook(const std::vector<torch::Tensor>& results, std::uint64_t first_node,
                   const std::function<void()>& enter) {
    for (const torch::Tensor& result : results) {
      if (!result.defined() || !result.requires_grad()) continue;
      for (const auto& node : {result.grad_fn(), (result.is_view() ? result._base() : result).grad_fn()}) {
        if (node && node->sequence_nr() >= first_node) node->add_pre_hook(std::make_unique<BeforeNode>(enter));
      }
    }
  }

  void on_result(std::size_t unit, std::int64_t version_then) {
    if (unit == kRootUnit && version() != version_then)
      throw ConfigError{
          "a sharded module's weights were changed between its forward pass and backward(); step after it"};
    const c10::DeviceGuard on_device{torch_device_of(replica_)};
    join_pass();
    units_.open(unit);
    units_.gather(unit);
  }

  void on_gradient(std::size_t unit, std::size_t index) {
    const c10::DeviceGuard on_device{torch_device_of(replica_)};
    const torch::NoGradGuard no_grad;
    join_pass();
    units_.add_gradient(unit, index, 1.0 / replica_.size());
  }

  void join_pass() {
    if (!running_.empty())
      throw ConfigError{"backward() was called inside run_unit; return the loss, and call it then"};
    const bool is_first = !pass_.is_open();
    pass_.join();
    if (!is_first) return;
    units_.begin_pass();
    units_.gather(kRootUnit);
  }

  void end_pass() {
    const c10::DeviceGuard on_device{torch_device_of(replica_)};
    const ErasedReplica erased = ErasedReplica::of(replica_);
    units_.reduce();
    PassReport report{.is_used = {},
                      .summary = {.order = ComparedDigest{units_.order_digest()},
                                  .buffer_layout = ComparedDigest{buffers_.layout_digest()}}};
    for (const ShardedParameter& each : units_.parameters()) report.is_used.push_back(each.is_used() ? 1 : 0);
    report.merge(erased);
    pass_.close();
    if (report.summary.order.differs())
      throw Mismatch{"replicas ran several sharded or wrapped modules in different orders, so their results are wrong"};
    units_.end_pass(report.is_used);
    if (report.summary.buffer_layout.differs()) buffers_.require_same_layout(erased);
    buffers_.broadcast(replica_);
    if (is_check_due(++backward_passes_) && module_.options().check_drift && units_.model().copies() > 1)
      require_same_copies(replica_, units_);
  }

  AnyReplica<D> replica_;
  WrappedModule module_;
  std::vector<PlannedUnit> plan_;
  SharedBuffers buffers_;
  ShardedUnits units_;
  std::vector<std::size_t> running_;  // the units whose forward passes have not returned, the innermost last
  std::uint64_t forward_passes_ = 0;
  std::uint64_t backward_passes_ = 0;
  BackwardPass pass_{&hooks_, [this] { end_pass(); }};
  GradientHooks hooks_;  // after all that they use, so that none runs while that ends
  UnitRegistration registration_{plan_, [this](std::size_t unit, UnitForward forward) { run(unit, forward); }};
};

}  // namespace lockstep::detail
