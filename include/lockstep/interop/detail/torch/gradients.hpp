// The memory in which a module's gradients are reduced.
#pragma once

#include <torch/types.h>

#include <cstddef>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/float16.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/interop/detail/torch/inventory.hpp>
#include <lockstep/interop/detail/torch/place.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A `GradientBuckets` for each element type that the parameters have, and a view into it for each parameter.
class TorchGradients {
 public:
  /// Collective.
  template <Wire W, Device D>
  [[nodiscard]] static TorchGradients make(AnyReplica<D>& replica, const std::vector<ModuleTensor>& parameters,
                                           const BucketOptions& options) {
    TorchGradients gradients;
    gradients.slots_.resize(parameters.size());
    // Complex gradients are reduced as pairs, in buckets of their own, which keeps them aligned.
    for (const auto type : {torch::kFloat, torch::kComplexFloat})
      gradients.add<float, W>(replica, parameters, type, options);
    BucketOptions exact = options;  // only floats can be compressed
    exact.wire.reset();
    for (const auto type : {torch::kDouble, torch::kComplexDouble})
      gradients.add<double, Wire::exact>(replica, parameters, type, exact);
    for (const auto type : {torch::kHalf, torch::kComplexHalf})
      gradients.add<fp16, Wire::exact>(replica, parameters, type, exact);
    gradients.add<bf16, Wire::exact>(replica, parameters, torch::kBFloat16, exact);
    return gradients;
  }

  /// It has the parameter's shape and strides, and keeps its memory alive.
  [[nodiscard]] const torch::Tensor& view(std::size_t parameter) const { return slots_[parameter].view; }

  void ready(std::size_t parameter) { slots_[parameter].group->ready(slots_[parameter].index); }

  void wait() {
    for (const auto& group : groups_) group->wait();
  }

 private:
  struct Group {
    Group() = default;
    Group(const Group&) = delete;
    Group& operator=(const Group&) = delete;
    virtual ~Group() = default;
    virtual void ready(std::size_t index) = 0;
    virtual void wait() = 0;
  };

  template <class Buckets>
  struct GroupOf final : Group {
    GroupOf(auto& replica, const std::vector<std::size_t>& sizes, const BucketOptions& options)
        : buckets{replica, sizes, options} {}
    void ready(std::size_t index) override { buckets.ready(index); }
    void wait() override { buckets.wait(); }

    Buckets buckets;
  };

  struct Slot {
    torch::Tensor view;
    Group* group = nullptr;
    std::size_t index = 0;
  };

  template <class T, Wire W, Device D>
  void add(AnyReplica<D>& replica, const std::vector<ModuleTensor>& parameters, torch::ScalarType type,
           const BucketOptions& options) {
    using Buckets = GradientBuckets<T, D, W>;
    std::vector<std::size_t> members;
    std::vector<std::size_t> sizes;
    for (std::size_t place = 0; place < parameters.size(); ++place) {
      if (parameters[place].tensor.scalar_type() != type) continue;
      members.push_back(place);
      sizes.push_back(parameters[place].tensor.nbytes() / sizeof(T));
    }
    if (members.empty()) return;

    auto group = std::make_unique<GroupOf<Buckets>>(replica, sizes, options);
    const std::shared_ptr<std::byte> memory = share_memory(group->buckets);
    for (std::size_t index = 0; const std::size_t place : members) {
      const torch::Tensor& parameter = parameters[place].tensor;
      const torch::Tensor layout = torch::empty_like(parameter, torch::kMeta);  // dense, in the parameter's order
      slots_[place].view = at::for_blob(group->buckets[index].data(), layout.sizes())
                               .strides(layout.strides())
                               .deleter([memory](void* /*data*/) {})
                               .options(parameter.options())
                               .target_device(parameter.device())
                               .make_tensor();
      slots_[place].group = group.get();
      slots_[place].index = index++;
    }
    groups_.push_back(std::move(group));
  }

  std::vector<Slot> slots_;
  std::vector<std::unique_ptr<Group>> groups_;
};

}  // namespace lockstep::detail
