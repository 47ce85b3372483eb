// ZeRO-2 and ZeRO-3: each replica keeps only its shard of the gradients, or of the weights too.
#pragma once

#include <cstddef>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/best_kernels.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/detail/erased_model.hpp>
#include <lockstep/train/detail/gradient_views.hpp>
#include <lockstep/train/detail/tensor_concepts.hpp>
#include <lockstep/train/group.hpp>
#include <lockstep/train/model_units.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

/// All weights or all gradients of one unit of a `ShardedModel`, for as long as this lives. It can be moved but not
/// copied, and must not outlive the model. Destroying it neither waits nor throws.
template <class Span>
class HeldUnit {
 public:
  /// Holds nothing.
  HeldUnit() = default;

  /// For `ShardedModel`.
  explicit HeldUnit(detail::UnitLease lease) noexcept : lease_{std::move(lease)} {}

  /// The unit's tensor `index`, counted from 0 in each unit. @throws ConfigError if there is none.
  [[nodiscard]] Span operator[](Count index) const& { return detail::typed_span<Span>(lease_.tensor(index)); }

  /// All its tensors, end to end.
  [[nodiscard]] Span flat() const& noexcept { return detail::typed_span<Span>(lease_.flat()); }

  /// @name A temporary would give up the memory before it is used.
  /// @{
  void operator[](Count index) const&& = delete;
  void flat() const&& = delete;
  /// @}

 private:
  detail::UnitLease lease_;
};

/// A model's weights and gradients, split between the replicas. A replica has all of a unit only while it computes it:
///
///     lockstep::ShardedModel<float> model{replica, units};
///     for (std::size_t unit = 0; unit < model.size(); ++unit) {
///       const auto weights = model.gather(unit);  // the next unit travels meanwhile
///       forward(unit, weights.flat());
///     }
///     for (std::size_t unit = model.size(); unit-- > 0;) {
///       const auto weights = model.gather(unit);
///       const auto gradients = model.gradients(unit);  // summed during the next unit's backward pass
///       backward(unit, weights.flat(), gradients.flat());
///     }
///     model.reduce();
///     model.apply([&](const auto& part) { sgd(part.weights, part.gradients, &velocity[part.place]); });
///
/// All replicas ask for the same units in the same order and let go of them at the same points, also those whose batch
/// is empty; otherwise they get a `Mismatch`. Two units' weights and two units' gradients can be held at once, besides
/// tied ones. One thread at a time may use it. On a GPU the host never waits, and all is ordered on the constructor's
/// stream. `T` is the type of the weights. The replica must outlive it. It can be neither copied nor moved.
template <class T, Device D = Cpu, class Gradient = T>
class ShardedModel {
  static_assert(detail::check_element<T>() && detail::check_element<Gradient>());

 public:
  using Weights = detail::SpanOn<D, T>;           ///< `std::span<T>`, or on a GPU `DeviceSpan<T>`.
  using Gradients = detail::SpanOn<D, Gradient>;  ///< Likewise.
  using Stream = detail::StreamOn<D>;             ///< On a GPU, the stream of both passes and of the update.

  /// Neighbouring elements of one tensor that this replica updates. It is never empty.
  struct Part {
    Weights weights;         ///< To be updated in place.
    Gradients gradients;     ///< Theirs, summed.
    std::size_t tensor = 0;  ///< Its number among the tensors of all units.
    std::size_t offset = 0;  ///< Where it starts in that tensor.
    std::size_t place = 0;   ///< Where its optimiser state starts, among this replica's `shard_size()` elements.
  };

  /// Collective: `units` come in the order of the forward pass. The weights start as zeroes.
  /// @throws ConfigError, on all replicas, if their units or options differ, or `shards` does not divide their number,
  /// or the wire is not possible; what `allocate` throws.
  template <detail::ReplicaOn<D> R>
  ShardedModel(R& replica, const std::vector<ModelUnit>& units, const ShardOptions& options = {}, Stream stream = {})
      : stream_{stream},
        erased_{
            devices_of(replica),
            [&](int color, std::string_view name) {
              const std::shared_ptr<Group<D>> group{new Group<D>(replica.split(color, name))};  // it cannot be moved
              return devices_of(*group, group);
            },
            units, options, detail::host_formats_for<Gradient, D>()} {}

  ShardedModel(const ShardedModel&) = delete;
  ShardedModel& operator=(const ShardedModel&) = delete;
  ~ShardedModel() = default;

  /// The number of units.
  [[nodiscard]] std::size_t size() const noexcept { return erased_.size(); }

  /// The elements in this replica's parts: all of them over the number of shards, give or take 128 a shard and unit.
  [[nodiscard]] std::size_t shard_size() const noexcept { return erased_.shard_size(); }

  /// Collective: as `apply`, at any time and with no gradients, to make the first weights. `set` must give an element
  /// the same value whichever replica has it, as `Philox::discard(part.offset)` allows.
  template <class Set>
  void initialise(Set&& set) {
    erased_.initialise([&](const detail::ErasedModel::Part& part) { visit(set, part, {}); });
  }

  /// Collective: the weights of `unit`, to be read. It starts gathering the unit that the pass comes to next, unless
  /// another is still held. Any order of units works.
  /// @throws ConfigError if there is no such unit, or two others are held; what a collective throws.
  [[nodiscard]] HeldUnit<detail::SpanOn<D, const T>> gather(Count unit) {
    return HeldUnit<detail::SpanOn<D, const T>>{erased_.gather(unit)};
  }

  /// Collective: zeroes, for the gradients of `unit` to be added to or written over. Once they are let go, the model's
  /// next call starts summing them. A tied unit's are zeroed only the first time in a step, and summed by `reduce`.
  /// @throws ConfigError as `gather` does, and if the step has had them already while `accumulate` was off.
  [[nodiscard]] HeldUnit<Gradients> gradients(Count unit) { return HeldUnit<Gradients>{erased_.gradients(unit)}; }

  /// Turn this on for all micro-batches of a step but the last, whose sums are then added up. `reduce` turns it off.
  /// @throws ConfigError unless the gradients are float or double.
  void accumulate(bool is_on) { erased_.accumulate(is_on); }

  /// Collective: ends the backward pass. The parts then have their summed gradients, and the model can be given to
  /// `clip_by_global_norm` or a loss scaler.
  /// @throws ConfigError if gradients are still held, or a unit has had none; what a collective throws.
  void reduce() { erased_.reduce(); }

  /// Collective: calls `update(part)` for each part, in the order of the tensors. On a GPU, `update` enqueues its work
  /// on the stream. To skip a step, leave this out on all replicas.
  /// @throws ConfigError unless it follows `reduce`, if the weights of a unit that is not tied are still held, or if
  /// `update` makes a collective call.
  template <class Update>
  void apply(Update&& update) {
    erased_.apply([&](const detail::ErasedModel::Part& part) { visit(update, part, part.gradients); });
  }

  /// Adds the weights to `tensors`, each under its own name and shape, and returns that list. The model must outlive
  /// the use of its `State`. @throws what `TensorList` throws.
  TensorList& list(TensorList& tensors) { return erased_.list_weights(tensors, Weights{}); }

  /// The same for `shard_size()` elements of optimiser state: for each tensor, one of its shape whose name is `prefix`
  /// and its own. Once the container of `values` has other memory, the next use of the `State` throws `ConfigError`.
  template <class M>
  TensorList& list(TensorList& tensors, std::string_view prefix, M&& values) const {
    return erased_.list_state<M>(tensors, prefix, values);
  }

  /// As `ShardedUpdate::slice`, for optimiser state in one tensor that restores with either class.
  [[nodiscard]] Slice slice() const { return erased_.slice(); }

 private:
  [[nodiscard]] static const detail::KernelSet* kernels() {
    if constexpr (detail::HasOwnMemory<D>) {
      return nullptr;
    } else {
      return &detail::best_kernels<detail::StandsFor<Gradient>>();
    }
  }

  template <class R>
  [[nodiscard]] detail::ModelDevices devices_of(R& replica, std::shared_ptr<void> group = nullptr) const {
    return {std::move(group), detail::erase_device<D, T, void>(replica, stream_),
            detail::erase_device<D, Gradient, Gradient>(replica, stream_, kernels())};
  }

  static void visit(auto& function, const detail::ErasedModel::Part& part, detail::RawSpan summed) {
    const Part typed{.weights = detail::typed_span<Weights>(part.weights),
                     .gradients = detail::typed_span<Gradients>(summed),
                     .tensor = part.tensor,
                     .offset = part.offset,
                     .place = part.place};
    function(typed);
  }

  friend detail::GradientViews<Gradients, Stream> gradient_views(ShardedModel& model,
                                                                 detail::ReducedGradients /*stage*/, const char* call) {
    return {.tensors = detail::typed_spans<Gradients>(model.erased_.gradients_for(call)),
            .stream = model.stream_,
            .is_reduced = &model.erased_.is_reduced(),
            .copies = model.erased_.copies(),
            .copy = model.erased_.copy()};
  }

  /// For an adapter whose tensors have their element type only at run time.
  friend detail::ErasedModel& erased_model_of(ShardedModel& model) noexcept { return model.erased_; }

  Stream stream_;
  detail::ErasedModel erased_;
};

/// Collective: a `ShardedModel` on the replica's device, so that one loop serves `Cpu` and `Cuda`.
template <class T, class Gradient = T, Replica R>
[[nodiscard]] ShardedModel<T, typename R::device_type, Gradient> make_sharded_model(R& replica,
                                                                                    const std::vector<ModelUnit>& units,
                                                                                    const ShardOptions& options = {},
                                                                                    StreamOf<R> stream = {}) {
  return ShardedModel<T, typename R::device_type, Gradient>(replica, units, options, stream);
}

}  // namespace lockstep
