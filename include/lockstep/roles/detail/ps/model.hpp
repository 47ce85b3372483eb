// One worker's copy of all that the ps tasks hold, as a checkpoint has it.
#pragma once

#include <cstddef>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/roles/detail/ps/job.hpp>
#include <lockstep/strategy/detail/device_replica.hpp>
#include <lockstep/strategy/detail/lone_replica.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/state.hpp>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The weights and then each slot, end to end, and the `State` that lists them.
class PsModel {
 public:
  explicit PsModel(const PsJob& job)
      : map_{&job.map},
        layers_(job.map.size() * job.map.layers()),
        alone_{nullptr, job.settings_for_replica({}), kind_of<Cpu>()} {}

  [[nodiscard]] const State& state() const noexcept { return state_; }
  [[nodiscard]] const StateCore& core() const noexcept { return *state_.core_; }
  [[nodiscard]] std::span<float> layers() noexcept { return layers_; }
  [[nodiscard]] std::span<float> layer(std::size_t number) {
    return layers().subspan(number * map_->size(), map_->size());
  }

 private:
  /// A slot is tied to the weights as a sharded update's state is, so that it follows them to another order.
  [[nodiscard]] TensorList tensors() {
    TensorList list;
    for (const ModelMap::Tensor& tensor : map_->tensors())
      list.replicated(tensor.name, layer(0).subspan(tensor.offset, tensor.size()), tensor.shape);
    Slice whole = Slice::runs({map_->size()}, {{.offset = 0, .count = map_->size()}});
    whole.weights_ = {.tensors = {raw_span(layer(0))}, .element_bytes = sizeof(float)};
    for (std::size_t number = 1; const std::string& slot : map_->slots()) list.sliced(slot, layer(number++), whole);
    return list;
  }

  const ModelMap* map_;
  std::vector<float> layers_;
  LoneReplica alone_;
  DeviceReplica<Cpu, LoneHost> replica_{alone_.slot()};
  State state_{replica_, tensors()};
};

}  // namespace lockstep::detail
