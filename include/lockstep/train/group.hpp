// Some of the replicas, as a replica; and grids of such groups.
#pragma once

#include <array>
#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/slot_replica.hpp>
#include <lockstep/cpu/detail/group_host.hpp>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

/// A `Replica` among only some of the job's replicas, from `split`, `split_by_host` or `mesh`. Whatever takes a replica
/// takes a group, but only the whole job can be saved or committed. A failure in any group is the whole job's.
///
/// It has its own sequence of calls, and its own queue for started ones, so those overlap with other groups'. Memory
/// from `allocate` is on the fast path only in the group that made it.
///
/// It can be neither copied nor moved, and may be used for as long as its replica. Destroying it is not collective, and
/// waits for its started calls on the host. Once all its members have destroyed theirs, a later split into the same
/// replicas and name takes its memory and links over; they are freed with the strategy.
template <class D>
class Group : public detail::SlotReplica<Group<D>, D, detail::GroupHost> {
 public:
  /// For `split`.
  explicit Group(std::shared_ptr<const detail::ReplicaSlot> slot)
      : detail::SlotReplica<Group, D, detail::GroupHost>{*slot}, lease_{std::move(slot)} {}

 private:
  std::shared_ptr<const detail::ReplicaSlot> lease_;
};

/// One axis of a `mesh`.
struct MeshAxis {
  std::string_view name;  ///< For error messages.
  int size = -1;          ///< One axis may have -1, and then takes what the others leave.
};

namespace detail {

template <class D>
inline constexpr bool kBeginsItsOwnCalls<Group<D>> = true;

/// Collective: this replica's color on each axis.
[[nodiscard]] LOCKSTEP_DECL std::vector<int> mesh_colors(const ErasedReplica& replica, std::span<const MeshAxis> axes);

}  // namespace detail

/// Collective: lays the replicas out in a grid, and returns this one's `Group` along each axis, where its rank is its
/// coordinate. The last axis varies fastest, so its groups are neighbours, and on one host where they fit.
///
///     auto [data, tensor] = lockstep::mesh(replica, {{"data", -1}, {"tensor", 2}});
///
/// @throws ConfigError on all if the sizes do not multiply to `replica.size()`, or the replicas' axes differ.
template <Replica R, std::size_t kAxes>
[[nodiscard]] std::array<Group<typename R::device_type>, kAxes> mesh(R& replica, const MeshAxis (&axes)[kAxes]) {
  const std::vector<int> colors = detail::mesh_colors(detail::ErasedReplica::of(replica), axes);
  return [&]<std::size_t... kAxis>(std::index_sequence<kAxis...>) {
    return std::array<Group<typename R::device_type>, kAxes>{replica.split(colors[kAxis], axes[kAxis].name)...};
  }(std::make_index_sequence<kAxes>{});
}

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/group.ipp>
#endif
