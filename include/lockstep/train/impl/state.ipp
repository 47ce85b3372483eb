// The bodies of train/state.hpp.
#pragma once

#include <cstddef>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/digests.hpp>
#include <lockstep/train/detail/state/layout_check.hpp>
#include <lockstep/train/detail/state/weight_order.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <lockstep/train/state.hpp>
#include <span>

namespace lockstep {

std::shared_ptr<const detail::StateCore> State::make_core(const detail::ErasedReplica& replica,
                                                          std::shared_ptr<const detail::DeviceMemory> device,
                                                          detail::Listing&& listing) {
  detail::finish_local_steps(replica.context());
  if (const detail::LocalStepsLink* const link = detail::local_steps_of(replica.context()))
    listing.islands = link->islands();
  detail::StateCore core{
      .replica = replica, .memory = detail::TensorMemory{std::move(device)}, .listing = std::move(listing)};
  core.memory.synchronize();
  detail::require_same_listing(core);
  for (auto& [name, tensor] : core.listing.tensors) {
    if (tensor.is_sliced) detail::require_tiling(replica, core.listing.islands, name, tensor);
    if (!tensor.weights.tensors.empty()) tensor.order = detail::name_weights(core.listing, tensor.weights);
    for (const auto& [weights, count] : tensor.weights.named)
      tensor.order.push_back({.name = weights, .count = count, .is_listed = true});
  }
  auto shared = std::make_shared<const detail::StateCore>(std::move(core));
  if (Context* const context = replica.context()) {
    std::erase_if(context->listings, [](const auto& each) { return each.expired(); });
    context->listings.emplace_back(std::shared_ptr<const detail::Listing>{shared, &shared->listing});
  }
  return shared;
}

void State::send_chiefs_tensors() const {
  const detail::StateCore& core = *core_;
  const detail::ErasedReplica& replica = core.replica;
  const detail::StateDigests digests{core, {}, detail::Purpose::make_state};
  detail::WindowedTransfer transfer{core, detail::Purpose::make_state};
  for (const auto& entry : core.listing.tensors) {
    const detail::ListedTensor& tensor = entry.second;
    if (tensor.is_sliced || core.is_derived(entry.first)) continue;
    const detail::Ranks lacking = digests.unlike_chief(entry.first);
    if (lacking.empty()) continue;
    if (lacking.size() + 1 == replica.size() || !replica.can_exchange()) {
      core.memory.broadcast(replica, tensor);  // in place, and on a GPU through NCCL
    } else {
      transfer.replicate(tensor, 0, lacking, [&](std::size_t offset, std::span<std::byte> into) {
        core.memory.read(tensor, offset, into);
      });
    }
  }
  core.memory.synchronize();
  detail::restart_local_steps(replica.context());
}

void State::check_drift() const {
  core_->replica.together(detail::Purpose::check_drift, [&] { core_->require_listed_sizes(); });
  detail::StateDigests{*core_, {}, detail::Purpose::check_drift}.require_no_drift();
}

}  // namespace lockstep
