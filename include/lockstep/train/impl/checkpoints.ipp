// The bodies of train/checkpoints.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/fork.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/detail/checkpoint/contents.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/own_disk.hpp>
#include <lockstep/train/detail/checkpoint/parts_save.hpp>
#include <lockstep/train/detail/checkpoint/search.hpp>
#include <lockstep/train/detail/checkpoint/store.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/progress_check.hpp>
#include <lockstep/train/detail/state/unlisted_weights.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

namespace detail {

/// What every replica keeps of the arguments of `Checkpoints`.
struct CheckpointSetup {
  std::optional<CheckpointFolder> folder;  ///< On each worker's first replica, if it is there.
  Descriptions settings;
  bool allows_other_settings = false;
  bool saves_in_parts = false;

  /// After a save or a restore.
  void note_use(const StateCore& state) const {
    if (folder && state.elastic() != nullptr) remember_folder(*state.elastic(), *folder, state.replica.is_chief());
  }
};

/// Collective: `all`, with the findings of each replica in the place of its rank.
[[nodiscard]] inline std::vector<Findings> gather_findings(const ErasedReplica& replica,
                                                           const std::optional<LocalSearch>& local,
                                                           std::vector<Findings> all) {
  std::ranges::move(gather_encoded(replica, local ? local->findings() : Findings{}, Purpose::restore), all.begin());
  return all;
}

}  // namespace detail

Checkpoints::Checkpoints(const State& state, const FileName& folder, const CheckpointOptions& options)
    : state_{state.core_} {
  constexpr auto kPurpose = detail::Purpose::open_checkpoints;
  const detail::ErasedReplica& replica = state_->replica;
  state_->require_whole_job("Checkpoints");
  std::vector<Setting> settings = options.settings;
  detail::CheckpointSetup setup{{}, detail::stored_settings(settings), options.allow_other_settings};
  settings.emplace_back("allow_other_settings", options.allow_other_settings);
  settings.emplace_back("in_parts", options.in_parts);
  detail::require_same(replica, settings, kPurpose, "settings", "Start all workers with the same program and flags.");

  replica.on_chief(kPurpose, [&] {
    if (options.in_parts.value_or(false) && options.background)
      throw ConfigError{
          "a checkpoint in parts cannot be saved in the background; drop the option in_parts or background"};
    const detail::CheckpointStore::Policy policy{
        .retention = {.keep_last = options.keep_last.checked("the option keep_last", 1, INT64_MAX),
                      .keep_every = options.keep_every.checked("the option keep_every", 0, INT64_MAX)},
        .in_background = options.background};
    const std::size_t bytes = detail::require_storable(*state_, setup.settings);
    store_ = std::make_unique<detail::LeakedInChild<detail::CheckpointStore>>(
        std::in_place, setup.folder.emplace(folder), policy, *state_, bytes);
  });
  replica.together(kPurpose, [&] {
    if (!replica.is_chief() && replica.local_rank() == 0) setup.folder = detail::CheckpointFolder::existing(folder);
  });
  setup.saves_in_parts = options.in_parts.value_or(state_->listing.has_sharded_model && !options.background) &&
                         replica.size() > 1 && replica.can_exchange();
  replica.broadcast(std::span{&setup.saves_in_parts, 1}, 0, kPurpose);  // only the chief's `background` counts
  setup_ = std::make_shared<const detail::CheckpointSetup>(std::move(setup));
}

Checkpoints::Checkpoints(Checkpoints&& other) noexcept = default;
Checkpoints& Checkpoints::operator=(Checkpoints&& other) noexcept = default;
Checkpoints::~Checkpoints() = default;

std::optional<Restored> Checkpoints::restore() { return restore_with(nullptr); }

std::optional<Restored> Checkpoints::restore_with(detail::OtherDisks* others) {
  constexpr auto kPurpose = detail::Purpose::restore;
  const detail::ErasedReplica& replica = state_->replica;
  detail::finish_local_steps(replica.context());
  replica.on_chief(kPurpose, [&] { store().wait(); });
  const detail::Descriptions settings = setup_->allows_other_settings ? detail::Descriptions{} : setup_->settings;
  std::optional<detail::LocalSearch> local;
  detail::PartReaders readers;
  const auto round = [&](const std::vector<std::size_t>& verifiers) {
    if (others == nullptr && verifiers.size() == 1) {
      readers = detail::PartReaders::verify(replica, local, verifiers.front(),
                                            [&] { detail::require_candidate_fits(*local, *state_, settings); });
    }
    replica.together(kPurpose, [&] {
      if (!local && setup_->folder) local.emplace(*setup_->folder);
      if (readers.empty() && std::ranges::count(verifiers, replica.rank()) != 0)
        detail::verify_candidate(*local, *state_, settings);
    });
    return detail::gather_findings(
        replica, local,
        others != nullptr ? others->search(verifiers, settings) : std::vector<detail::Findings>(replica.size()));
  };
  const detail::CheckpointSearch search{round, others != nullptr ? "worker" : "replica"};
  if (!search.holder()) {
    if (replica.is_chief()) {
      state_->folders[setup_->folder->path()] = local->known();
      replica.log(LogLevel::info,
                  detail::text("no worker has a checkpoint in ", detail::path_in_quotes(setup_->folder->path()),
                               ", so nothing was restored"));
    }
    return std::nullopt;
  }

  const std::size_t holder = *search.holder();
  const Restored restored = others != nullptr && holder != 0
                                ? others->load(holder)
                                : detail::restore_candidate(local, *state_, holder, readers);
  detail::restart_local_steps(replica.context());
  state_->lineage = search.lineage();
  if (replica.is_chief()) {
    detail::KnownFolder& known = state_->folders[setup_->folder->path()] = local->known();
    known.run = state_->lineage.run;
    known.restored = search.found().number;
    if (!known.checkpoints.empty()) known.open = setup_->folder->open();
  }
  setup_->note_use(*state_);
  search.log_outcome(replica);
  return restored;
}

void Checkpoints::save(Count step, const DataPosition& position) {
  const detail::ErasedReplica& replica = state_->replica;
  const Restored progress = detail::require_same_progress(replica, step, position, detail::Purpose::save);
  const detail::ElasticState* const elastic = state_->elastic();
  const detail::CheckpointMetadata metadata{
      .replicas = replica.size(),
      .step = progress.step,
      .position = progress.position,
      .writer = elastic == nullptr ? detail::WriterId{} : detail::WriterId{elastic->job, elastic->generation}};
  detail::finish_local_steps(replica.context());
  state_->memory.synchronize();
  const detail::CheckpointContents contents{*state_, progress.step};
  const detail::Differences drift = contents.digests().drift();
  std::optional<detail::PartsSave> parts;
  if (setup_->saves_in_parts && drift.empty())
    parts.emplace(*state_, contents.digests(), setup_->folder ? &*setup_->folder : nullptr, metadata.writer);
  if (parts && parts->count() < 2) parts.reset();
  std::exception_ptr earlier_error;
  replica.on_chief(detail::Purpose::save, [&] {
    detail::attempt(earlier_error, [&] { store().wait(); });
    detail::confirm_weights(*state_);
    detail::identify_weights(*state_);
    const detail::HeaderBuilder whole = contents.described_with(setup_->settings);
    store().begin(parts ? detail::HeaderBuilder{parts->first_header(whole.header())} : whole, metadata, drift.empty());
  });
  try {
    if (parts) parts->write(replica.is_chief() ? store().saving() : detail::CheckpointName{});
  } catch (const Error&) {
    if (replica.is_chief()) store().abandon();
    throw;
  }

  std::exception_ptr error;
  const auto append = [&](std::span<const std::byte> bytes) { detail::attempt(error, [&] { store().append(bytes); }); };
  if (!parts) contents.gather_tensors(append);
  contents.gather_own_bytes(append);
  if (replica.is_chief()) {
    detail::attempt(error, [&] { store().finish(); });
    if (error) store().abandon();
  }
  replica.agree(error ? error : earlier_error, detail::Purpose::save);
  setup_->note_use(*state_);
  if (!drift.empty())
    contents.digests().require_no_drift("The chief's were saved, and no earlier checkpoint was removed. ");
}

void Checkpoints::wait() {
  state_->replica.on_chief(detail::Purpose::wait_for_save, [&] { store().wait(); });
}

detail::CheckpointStore& Checkpoints::store() { return **store_; }

}  // namespace lockstep
