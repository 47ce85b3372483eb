// The data of a TensorList.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/train/detail/state/dtype.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <lockstep/train/detail/watched_span.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/state/own_bytes.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

inline constexpr std::string_view kOwnBytesPrefix = "lockstep.own/";
inline constexpr std::string_view kLocalStepsPrefix = "lockstep.local_steps.";
inline constexpr std::string_view kOuterWeightsPrefix = "lockstep.local_steps.weights.";
inline constexpr std::string_view kMetadataName = "__metadata__";

/// Neighbouring weights that optimiser state has elements for: of one tensor that its `State` lists, or else of one of
/// the update's tensors.
struct WeightRun {
  std::string name{};  ///< Unless it is listed, that in another `State`, or none.
  std::size_t offset = 0;
  std::size_t count = 0;
  bool is_listed = false;
  std::uint32_t checksum = 0;  ///< The CRC-32C of the weights, if it was taken.
  std::uint64_t signs = 0;     ///< With it, the sign bits of 64 of them, which rounding and a few steps leave alike.

  friend bool operator==(const WeightRun&, const WeightRun&) = default;
};

/// A replicated or sliced entry of a `TensorList`.
struct ListedTensor {
  std::string_view dtype;
  SliceLayout layout;
  WatchedSpan memory;
  bool is_on_device = false;
  bool is_sliced = false;
  UpdatedWeights weights{};                ///< If it is optimiser state.
  mutable std::vector<WeightRun> order{};  ///< The same, as `identify_weights` last found them.
  std::size_t first_holder = 0;            ///< This rank if it saves its elements, and otherwise another.
  std::size_t first_equal = 0;             ///< The lowest rank that holds the same elements.
  bool has_copies = true;                  ///< Whether any two replicas hold a same element.
  bool is_in_each_island = false;          ///< Whether it is sliced, and each island of local steps holds all of it.
  bool is_first_in_island = false;         ///< If so, whether no lower rank of this one's island has its slice.

  [[nodiscard]] std::byte* data() const { return memory.now().data; }
  [[nodiscard]] std::size_t element_bytes() const noexcept { return bits_of(dtype) / 8; }
  [[nodiscard]] std::size_t held_bytes() const noexcept { return layout.held * element_bytes(); }
  [[nodiscard]] std::size_t total_bytes() const noexcept { return layout.total * element_bytes(); }
};

/// An entry of own bytes: an object in memory, or else what the functions of `access` give and take.
struct ListedBytes {
  OwnBytes access;
  std::optional<OwnObject> object{};

  /// Empty without an object.
  [[nodiscard]] std::span<std::byte> bytes() const {
    if (!object) return {};
    const RawSpan now = object->memory.now();
    return {now.data, now.count * object->element_bytes};
  }
};

/// The entries of a `TensorList`, sorted by name so that all replicas visit them in the same order.
struct Listing {
  std::map<std::string, ListedTensor> tensors;
  std::map<std::string, ListedBytes> own;
  std::vector<std::size_t> islands{};               ///< With local steps, each rank's; otherwise empty.
  std::vector<std::function<void()>> before_use{};  ///< A sharded model's. Each use of the state begins with them.
  bool has_sharded_model = false;
  bool may_islands_differ = false;  ///< In all but the outer state of local steps.

  /// Equal for ranks whose copies of the tensor `name` must be equal.
  [[nodiscard]] std::size_t island_for(std::string_view name, std::size_t rank) const {
    return !may_islands_differ || name.starts_with(kLocalStepsPrefix) ? 0 : islands[rank];
  }
};

}  // namespace lockstep::detail
