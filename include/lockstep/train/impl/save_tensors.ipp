// The bodies of train/save_tensors.hpp.
#pragma once

#include <exception>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/train/detail/checkpoint/model_plan.hpp>
#include <lockstep/train/detail/checkpoint/model_writer.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/digests.hpp>
#include <lockstep/train/detail/state/own_bytes.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <lockstep/train/save_tensors.hpp>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

void save_tensors(const State& state, const FileName& path, const SaveOptions& options) {
  constexpr auto kPurpose = detail::Purpose::save;
  const detail::StateCore& core = *state.core_;
  const detail::ErasedReplica& replica = core.replica;
  replica.together(kPurpose, [&] { core.require_listed_sizes(); });
  detail::finish_local_steps(replica.context());
  const detail::StateDigests digests{core, {}, kPurpose};
  digests.require_no_drift("Nothing was written. ");

  std::optional<detail::ModelWriter> writer;
  replica.on_chief(kPurpose, [&] {
    writer.emplace(detail::local_path(path), core.listing, detail::plan_model(core.listing, digests, options),
                   options.metadata);
  });
  detail::WindowedTransfer transfer{core, kPurpose};
  std::exception_ptr error;
  for (const std::string& name :
       detail::share_encoded(replica, writer ? writer->order() : std::vector<std::string>{}, 0, kPurpose)) {
    transfer.gather(core.listing.tensors.at(name),
                    [&](std::span<const std::byte> bytes) { detail::attempt(error, [&] { writer->append(bytes); }); });
    if (writer) detail::attempt(error, [&] { writer->end_tensor(); });
  }
  if (writer) detail::attempt(error, [&] { writer->commit(); });
  writer.reset();
  replica.agree(error, kPurpose);
}

}  // namespace lockstep
