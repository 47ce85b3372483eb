// A trainer's named tensors, agreed between the replicas.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/train/detail/state/device_memory.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

class FileName;
struct LoadOptions;
struct SaveOptions;

namespace detail {

class ErasedLocalSteps;
class PsModel;
struct StateCore;

}  // namespace detail

/// All that a trainer needs to go on, for `Recovery`, `Checkpoints`, `load_tensors` and `save_tensors`. It refers to
/// the trainer's memory and to the replica, which must outlive its use. Copies share one list.
///
///     lockstep::TensorList tensors;
///     tensors.replicated("weights", weights, {784, 10}).own("dropout", generator);
///     const lockstep::State state{replica, tensors};
class State {
 public:
  /// Collective: checks that all replicas list the same tensors, and sends the chief's replicated ones to those that
  /// have others. On a GPU, `stream` is the one that the tensors are computed on: this and all later uses of
  /// the state wait for it. To resume without that transfer, give the list to `Recovery` instead.
  /// @throws ConfigError, on all replicas, that lists the differences, or names a tensor whose slices do not add up.
  template <Replica R>
  State(R& replica, TensorList tensors, StreamOf<R> stream = {})
      : State{Unsent{}, replica, std::move(tensors), stream} {
    send_chiefs_tensors();
  }

  /// Collective: compares the bits of the replicated tensors, and of slices that several replicas hold, by their
  /// CRC-32C. It reads them all once. Saving and committing do this too.
  /// @throws Drift, on all replicas, that names each tensor that differs and the replicas that are in the minority.
  /// The job can go on.
  LOCKSTEP_DECL void check_drift() const;

 private:
  friend class Checkpoints;
  friend class Commits;
  friend class Evaluator;
  friend class Recovery;
  friend class detail::ErasedLocalSteps;
  friend class detail::PsModel;
  friend void save_tensors(const State& state, const FileName& path, const SaveOptions& options);
  friend std::vector<std::string> load_tensors(const State& state, const FileName& path, const LoadOptions& options);

  struct Unsent {};

  /// Leaves each replica its own values. Before they are used, set them all or call `send_chiefs_tensors`.
  template <Replica R>
  State(Unsent /*tag*/, R& replica, TensorList tensors, StreamOf<R> stream)
      : core_{make_core(detail::ErasedReplica::of<std::uint64_t>(replica), detail::device_memory_of(replica, stream),
                        std::move(tensors.listing()))} {}

  LOCKSTEP_DECL void send_chiefs_tensors() const;

  [[nodiscard]] LOCKSTEP_DECL static std::shared_ptr<const detail::StateCore> make_core(
      const detail::ErasedReplica& replica, std::shared_ptr<const detail::DeviceMemory> device,
      detail::Listing&& listing);

  std::shared_ptr<const detail::StateCore> core_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/state.ipp>
#endif
