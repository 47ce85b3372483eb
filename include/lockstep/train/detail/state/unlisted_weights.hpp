// Telling apart the weights of a sharded update that the State with its optimiser state does not list.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/differences.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/detail/state/weight_order.hpp>
#include <lockstep/train/detail/update_link.hpp>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Finds what identifies the runs of one tensor of optimiser state: the names that the replica's other states have for
/// those weights, and the checksums and signs of their values. It makes no collective call, and may outlive its state.
class WeightIdentifier {
 public:
  WeightIdentifier(const StateCore& state, const ListedTensor& tensor)
      : replica_{state.replica}, memory_{state.memory}, weights_{tensor.weights}, order_{tensor.order} {}

  /// The tensor's order, as the weights are now. Listed runs get a checksum only with `reads_listed`.
  [[nodiscard]] std::vector<WeightRun> identify(bool reads_listed) const {
    std::map<std::size_t, std::size_t> runs_of_size;
    for (const WeightRun& run : order_) ++runs_of_size[run.count];
    const NamedMemory names = names_in_live_states();
    const bool can_read = are_weights_in_place() && !is_in_capture();
    std::vector<WeightRun> order = order_;
    auto tensor = weights_.tensors.begin();
    for (std::size_t offset = 0; WeightRun & run : order) {
      for (; offset >= tensor->count; ++tensor) offset -= tensor->count;
      const RawSpan values{tensor->data + (offset * weights_.element_bytes), run.count};
      offset += run.count;
      if (!run.is_listed) {
        run = names.run_at(values);
        run.count = values.count;
        run.is_listed = false;
      }
      if (can_read && runs_of_size[run.count] > 1 && (reads_listed || !run.is_listed)) read_values(values, run);
    }
    return order;
  }

  /// `restored` has the stored run that each of the tensor `name`'s was set from, and `checksums` those of the
  /// optimiser state that it got: where they are equal, the order does not matter.
  /// @throws DataError if the weights show that one was another's, or leave that open and it is not `assumed`;
  /// ConfigError if they cannot be read.
  void confirm(const std::string& name, const std::vector<WeightRun>& restored,
               const std::vector<std::uint32_t>& checksums, bool assumed) const {
    const std::optional<RunPairing> pairing = pair_runs(identify(true), restored);
    const auto checksum_of = [&](std::size_t run) { return checksums[run]; };
    if (!pairing || !std::ranges::equal(pairing->partners, checksums, {}, checksum_of)) {
      throw DataError{text("the optimiser state ", name_in_quotes(name), " was restored before its weights, which ",
                           "turn out to be in another order than when it was saved. Load the weights first, or give ",
                           "the ShardedUpdate its tensors in the earlier order")};
    }
    for (const std::vector<std::size_t>& runs : pairing->guesses) {
      if (assumed || std::ranges::adjacent_find(runs, std::not_equal_to{}, checksum_of) == runs.end()) continue;
      if (is_in_capture()) {
        throw ConfigError{
            text("the optimiser state ", name_in_quotes(name), " was restored before its weights, whose ",
                 "order cannot be checked in a capture. Load the weights first, or take one step before it")};
      }
      throw DataError{text("the optimiser state ", name_in_quotes(name), " may have gone to the wrong weights: ",
                           "neither names nor values tell ", runs.size(), " tensors of ",
                           counted(restored[runs.front()].count, "element"), " apart. Load the weights that it was ",
                           "saved with; or if their order has not changed, call the ShardedUpdate's ",
                           "assume_saved_order(). List them in the State, so that later checkpoints have their names")};
    }
  }

 private:
  /// Without the names that stand for several tensors.
  [[nodiscard]] NamedMemory names_in_live_states() const {
    std::map<std::string, std::set<std::pair<std::byte*, std::size_t>>> places;
    for (const auto& entry : replica_.context() != nullptr ? replica_.context()->listings : Listings{}) {
      const std::shared_ptr<const Listing> listing = entry.lock();
      if (!listing) continue;
      for (const auto& [name, tensor] : listing->tensors) {
        // Not `now()`: the containers of a state that is no longer used may be gone.
        if (may_name_weights(tensor, weights_)) places[name].emplace(tensor.memory.given().data, tensor.layout.held);
      }
    }
    NamedMemory names{weights_.element_bytes};
    for (const auto& [name, all] : places) {
      if (all.size() == 1) names.add(name, {all.begin()->first, all.begin()->second});
    }
    return names;
  }

  [[nodiscard]] bool are_weights_in_place() const {
    const std::shared_ptr<const UpdateLink> link = weights_.link.lock();
    return link && std::ranges::all_of(link->weights, [](const auto& each) { return each.now() == each.given(); });
  }

  /// In the capture of a CUDA graph, a GPU's memory cannot be read. Otherwise this waits for the stream.
  [[nodiscard]] bool is_in_capture() const {
    try {
      if (weights_.is_on_device) memory_.synchronize();
      return false;
    } catch (const ConfigError&) {
      return true;
    }
  }

  /// Gives `run` the checksum and the signs of `values`.
  void read_values(RawSpan values, WeightRun& run) const {
    constexpr std::size_t kWindowBytes = std::size_t{1} << 20U;
    const std::size_t bytes = values.count * weights_.element_bytes;
    const std::size_t stride = values.count / 64 * weights_.element_bytes;
    const ListedTensor tensor{.dtype = {}, .layout = {}, .memory = WatchedSpan{values}, .is_on_device = true};
    std::vector<std::byte> buffer(weights_.is_on_device ? std::min(bytes, kWindowBytes) : 0);
    run.checksum = 0;
    run.signs = 0;
    for (std::size_t offset = 0, sample = 0; offset < bytes; offset += kWindowBytes) {
      const std::span window{weights_.is_on_device ? buffer.data() : values.data + offset,
                             std::min(kWindowBytes, bytes - offset)};
      if (weights_.is_on_device) memory_.read(tensor, offset, window);
      run.checksum = crc32c(window, run.checksum);
      for (; stride != 0 && sample < 64 && sample * stride < offset + window.size(); ++sample) {
        const std::byte top = window[(sample * stride) + weights_.element_bytes - 1 - offset];
        run.signs |= std::to_integer<std::uint64_t>(top >> 7U) << sample;
      }
    }
  }

  ErasedReplica replica_;
  TensorMemory memory_;
  UpdatedWeights weights_;
  std::vector<WeightRun> order_;
};

/// Brings the `order` of the state's tensors up to date, before they are saved or restored.
inline void identify_weights(const StateCore& state) {
  const ListedTensor* last = nullptr;  // an optimiser has several tensors for the same weights
  for (const auto& [name, tensor] : state.listing.tensors) {
    if (std::ranges::all_of(tensor.order, &WeightRun::is_listed)) continue;
    const bool is_same = last != nullptr && last->weights.tensors == tensor.weights.tensors;
    tensor.order = is_same ? last->order : WeightIdentifier{state, tensor}.identify(false);
    last = &tensor;
  }
}

/// For the tensor `name`, which has just been restored. The rest is as for `confirm`, or empty if there is no doubt.
inline void confirm_weights_later(const StateCore& state, const std::string& name, std::vector<WeightRun> restored,
                                  std::vector<std::uint32_t> checksums) {
  const ListedTensor& tensor = state.listing.tensors.at(name);
  const std::shared_ptr<UpdateLink> link = tensor.weights.link.lock();
  if (!link) return;
  link->checks.erase(name);
  if (restored.empty()) return;
  link->checks[name] = [name, restored = std::move(restored), checksums = std::move(checksums),
                        identifier = WeightIdentifier{state, tensor}](bool assumed) {
    identifier.confirm(name, restored, checksums, assumed);
  };
}

/// A save would tie wrongly restored optimiser state to the wrong weights for good. @throws what `confirm` throws.
inline void confirm_weights(const StateCore& state) {
  for (const auto& [name, tensor] : state.listing.tensors) {
    const std::shared_ptr<const UpdateLink> link = tensor.weights.link.lock();
    if (link && link->checks.contains(name)) link->checks.at(name)(link->assumes_saved_order);
  }
}

}  // namespace lockstep::detail
