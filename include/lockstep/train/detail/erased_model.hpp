// `ShardedModel` with its types erased.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/detail/erased_buckets.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <lockstep/train/detail/model/unit_lease.hpp>
#include <lockstep/train/model_units.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

struct UnitLayout;
class UnitGradients;
class UnitWeights;

/// The devices of a model's weights and of its gradients, on a replica or on one of its groups.
struct ModelDevices {
  std::shared_ptr<void> group{};  ///< Keeps the `Group`, if it is one. It comes first, and so ends last.
  std::unique_ptr<ErasedDevice> of_weights{};
  std::unique_ptr<ErasedDevice> of_gradients{};
};

/// The implementation of `ShardedModel`, which has the contracts.
class ErasedModel {
 public:
  struct Part {
    RawSpan weights;
    RawSpan gradients;
    std::size_t tensor = 0;
    std::size_t offset = 0;
    std::size_t place = 0;
  };

  using Visit = FunctionRef<void(const Part&)>;

  /// Collective: the devices on the group of a color, which has a name.
  using Split = FunctionRef<ModelDevices(int, std::string_view)>;

  /// Collective.
  LOCKSTEP_DECL ErasedModel(ModelDevices devices, Split split, const std::vector<ModelUnit>& units,
                            const ShardOptions& options, HostFormats formats);
  ErasedModel(const ErasedModel&) = delete;
  ErasedModel& operator=(const ErasedModel&) = delete;
  LOCKSTEP_DECL ~ErasedModel();

  [[nodiscard]] std::size_t size() const noexcept { return units_.size(); }
  [[nodiscard]] std::size_t shard_size() const noexcept { return shard_size_; }

  /// Which of a copy's shards this replica has.
  [[nodiscard]] std::size_t shard() const noexcept { return within_.of_weights->replica().rank(); }

  /// How many replicas have this one's shard, and its place among them.
  [[nodiscard]] std::size_t copies() const noexcept {
    return between_.group ? between_.of_weights->replica().size() : 1;
  }
  [[nodiscard]] std::size_t copy() const noexcept { return between_.group ? between_.of_weights->replica().rank() : 0; }

  LOCKSTEP_DECL void initialise(Visit set);
  [[nodiscard]] LOCKSTEP_DECL UnitLease gather(Count unit);
  [[nodiscard]] LOCKSTEP_DECL UnitLease gradients(Count unit);
  LOCKSTEP_DECL void accumulate(bool is_on);
  LOCKSTEP_DECL void reduce();
  LOCKSTEP_DECL void apply(Visit update);

  /// As in `ErasedUpdate`.
  [[nodiscard]] LOCKSTEP_DECL std::vector<RawSpan> gradients_for(const char* call) const;
  [[nodiscard]] bool& is_reduced() noexcept { return is_reduced_; }

  [[nodiscard]] LOCKSTEP_DECL Slice slice() const;

  /// Of `sample`, only the type counts.
  template <class Span>
  TensorList& list_weights(TensorList& tensors, Span sample) {
    return add_weights(tensors, TensorList::erased<Span>(sample));
  }

  template <class M>
  TensorList& list_state(TensorList& tensors, std::string_view prefix, std::remove_reference_t<M>& values) const {
    return add_state(tensors, prefix, TensorList::erased<M>(values));
  }

  /// For an adapter that keeps its own views of the parts, and of their optimiser state.
  LOCKSTEP_DECL static void list_part(TensorList& tensors, std::string_view name, const ErasedTensor& part,
                                      Slice slice);

 private:
  LOCKSTEP_DECL void require_agreement(const ShardOptions& options) const;
  LOCKSTEP_DECL void form_groups(Count shards, Split split);
  LOCKSTEP_DECL void plan_parts();
  LOCKSTEP_DECL void change(const char* call, Visit visit);
  [[nodiscard]] LOCKSTEP_DECL std::size_t checked(Count unit) const;
  LOCKSTEP_DECL void require_reduced(const char* call) const;
  LOCKSTEP_DECL TensorList& add_weights(TensorList& tensors, ErasedTensor sample);
  LOCKSTEP_DECL TensorList& add_state(TensorList& tensors, std::string_view prefix, const ErasedTensor& values) const;

  std::vector<ModelUnit> units_;
  ModelDevices within_;   // of the replicas that share this copy
  ModelDevices between_;  // of those that have this shard; empty with one copy
  std::vector<UnitLayout> layouts_;
  std::unique_ptr<UnitWeights> weights_;
  std::unique_ptr<UnitGradients> gradients_;
  std::vector<std::vector<Part>> parts_;  // by unit, one for each tensor; so some are empty
  std::size_t shard_size_ = 0;
  bool keeps_weights_;
  bool is_on_group_ = false;
  bool is_accumulating_ = false;
  bool is_reduced_ = false;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/erased_model.ipp>
#endif
