// The bodies of train/checkpoints.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/fork.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/detail/checkpoint/contents.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/restore.hpp>
#include <lockstep/train/detail/checkpoint/search.hpp>
#include <lockstep/train/detail/checkpoint/store.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/progress_check.hpp>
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
};

}  // namespace detail

Checkpoints::Checkpoints(const State& state, const FileName& folder, const CheckpointOptions& options)
    : state_{state.core_} {
  constexpr auto kPurpose = detail::Purpose::open_checkpoints;
  const detail::ErasedReplica& replica = state_->replica;
  std::vector<Setting> settings = options.settings;
  detail::CheckpointSetup setup{{}, detail::stored_settings(settings), options.allow_other_settings};
  settings.emplace_back("allow_other_settings", options.allow_other_settings);
  detail::require_same(replica, settings, kPurpose, "settings", "Start all workers with the same program and flags.");

  replica.on_chief(kPurpose, [&] {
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
  setup_ = std::make_shared<const detail::CheckpointSetup>(std::move(setup));
}

Checkpoints::Checkpoints(Checkpoints&& other) noexcept = default;
Checkpoints& Checkpoints::operator=(Checkpoints&& other) noexcept = default;
Checkpoints::~Checkpoints() = default;

std::optional<Restored> Checkpoints::restore() {
  const detail::ErasedReplica& replica = state_->replica;
  replica.on_chief(detail::Purpose::restore, [&] { store().wait(); });
  const auto require_match = [&](const detail::LocalSearch& found) {
    if (!setup_->allows_other_settings) detail::require_same_settings(setup_->settings, found.tensors());
    detail::require_match(*state_, found.tensors(), found.metadata().replicas);
  };
  const detail::CheckpointSearch search{replica, setup_->folder ? &*setup_->folder : nullptr, require_match};
  if (!search.holder()) {
    if (replica.is_chief()) {
      state_->folders[setup_->folder->path()] = search.local()->known();
      replica.log(LogLevel::info,
                  detail::text("no worker has a checkpoint in ", detail::path_in_quotes(setup_->folder->path()),
                               ", so nothing was restored"));
    }
    return std::nullopt;
  }

  const std::size_t holder = *search.holder();
  const bool is_holder = replica.rank() == holder;
  detail::CheckpointMetadata metadata = is_holder ? search.local()->metadata() : detail::CheckpointMetadata{};
  replica.broadcast(std::span{&metadata, 1}, holder, detail::Purpose::restore);
  detail::scatter_checkpoint(*state_, is_holder ? &search.local()->tensors() : nullptr, holder, metadata);
  state_->lineage = search.lineage();
  if (replica.is_chief()) {
    detail::KnownFolder& known = state_->folders[setup_->folder->path()] = search.local()->known();
    known.run = state_->lineage.run;
    known.restored = search.found().number;
    if (!known.checkpoints.empty()) known.open = setup_->folder->open();
  }
  search.log_outcome();
  return Restored{.step = metadata.step, .position = metadata.position};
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
  state_->memory.synchronize();
  const detail::CheckpointContents contents{*state_, progress.step};
  std::exception_ptr earlier_error;
  replica.on_chief(detail::Purpose::save, [&] {
    detail::attempt(earlier_error, [&] { store().wait(); });
    store().begin(contents.described_with(setup_->settings), metadata, contents.digests().drift().empty());
  });

  std::exception_ptr error;
  contents.gather([&](std::span<const std::byte> bytes) { detail::attempt(error, [&] { store().append(bytes); }); });
  if (replica.is_chief()) {
    detail::attempt(error, [&] { store().finish(); });
    if (error) store().abandon();
  }
  replica.agree(error ? error : earlier_error, detail::Purpose::save);
  contents.digests().require_no_drift("The chief's were saved, and no earlier checkpoint was removed. ");
}

void Checkpoints::wait() {
  state_->replica.on_chief(detail::Purpose::wait_for_save, [&] { store().wait(); });
}

detail::CheckpointStore& Checkpoints::store() { return **store_; }

}  // namespace lockstep
