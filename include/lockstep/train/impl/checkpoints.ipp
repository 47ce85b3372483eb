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
#include <lockstep/train/detail/checkpoint/awaited_parts.hpp>
#include <lockstep/train/detail/checkpoint/background_write.hpp>
#include <lockstep/train/detail/checkpoint/contents.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/own_disk.hpp>
#include <lockstep/train/detail/checkpoint/parts_save.hpp>
#include <lockstep/train/detail/checkpoint/search.hpp>
#include <lockstep/train/detail/checkpoint/store.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/progress_check.hpp>
#include <lockstep/train/detail/state/unlisted_weights.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

namespace detail {

[[nodiscard]] inline WriterId writer_id_of(const StateCore& state) {
  const ElasticState* const elastic = state.elastic();
  return elastic == nullptr ? WriterId{} : WriterId{elastic->job, elastic->generation};
}

/// What every replica keeps of the arguments of `Checkpoints`.
struct CheckpointSetup {
  std::optional<CheckpointFolder> folder;  ///< On each worker's first replica, if it is there.
  Descriptions settings;
  bool allows_other_settings = false;
  bool saves_in_parts = false;
  bool saves_in_background = false;

  /// Collective: the parts of a save that begins now. Nothing if it has one file.
  [[nodiscard]] std::optional<PartsSave> plan_parts(const StateCore& state) const {
    if (!saves_in_parts) return std::nullopt;
    PartsSave parts{state, folder ? &*folder : nullptr, writer_id_of(state)};
    return parts.count() < 2 ? std::nullopt : std::optional{std::move(parts)};
  }

  /// After a save or a restore.
  void note_use(const StateCore& state) const {
    if (folder && state.elastic() != nullptr) remember_folder(*state.elastic(), *folder, state.replica.is_chief());
  }
};

/// What one replica writes with.
struct CheckpointWriters {
  explicit CheckpointWriters(const ErasedReplica& own) : replica{own}, part{own} {}

  /// Collective: waits for the save in the background. @throws DataError on all, if that has failed.
  void wait(const CheckpointSetup& setup, Purpose purpose) {
    std::exception_ptr error;
    if (setup.saves_in_parts && setup.saves_in_background) {
      try {
        replica.together(purpose, [&] { part.wait(); });
      } catch (const DataError&) {
        error = std::current_exception();
      }
    }
    if (!error) return replica.on_chief(purpose, [&] { store->wait(); });
    // The chief's own error only follows from that one.
    replica.on_chief(purpose, [&] {
      std::exception_ptr consequence;
      store->give_up_parts();
      attempt(consequence, [&] { store->wait(); });
    });
    std::rethrow_exception(error);
  }

  ErasedReplica replica;
  std::optional<CheckpointStore> store;  ///< Only on the chief.
  BackgroundWrite part;                  ///< It ends first, so the store's limit is only for the other writers.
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

  std::size_t bytes = 0;
  writers_ = std::make_unique<detail::LeakedInChild<detail::CheckpointWriters>>(std::in_place, replica);
  replica.on_chief(kPurpose, [&] {
    const detail::Retention retention{.keep_last = options.keep_last.checked("the option keep_last", 1, INT64_MAX),
                                      .keep_every = options.keep_every.checked("the option keep_every", 0, INT64_MAX)};
    bytes = detail::require_storable(*state_, setup.settings);
    writers().store.emplace(setup.folder.emplace(folder), retention, *state_, bytes);
  });
  replica.together(kPurpose, [&] {
    if (!replica.is_chief() && replica.local_rank() == 0) setup.folder = detail::CheckpointFolder::existing(folder);
  });
  setup.saves_in_parts =
      options.in_parts.value_or(state_->listing.has_sharded_model) && replica.size() > 1 && replica.can_exchange();
  setup.saves_in_background = options.background;
  replica.broadcast(std::span{&setup.saves_in_background, 1}, 0, kPurpose);  // only the chief's counts
  if (setup.saves_in_background) {
    const std::optional<detail::PartsSave> parts = setup.plan_parts(*state_);
    replica.together(kPurpose, [&] {
      if (parts) {
        parts->reserve_copy(writers().part);
        for (const auto& entry : state_->listing.tensors) bytes -= std::min(bytes, entry.second.total_bytes());
      }
      if (replica.is_chief()) writers().store->reserve_copy(bytes, parts.has_value());
    });
  }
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
  writers().wait(*setup_, kPurpose);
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
  const detail::CheckpointMetadata metadata{.replicas = replica.size(),
                                            .step = progress.step,
                                            .position = progress.position,
                                            .writer = detail::writer_id_of(*state_)};
  detail::finish_local_steps(replica.context());
  state_->memory.synchronize();
  const detail::CheckpointContents contents{*state_, progress.step};
  const detail::Differences drift = contents.digests().drift();
  std::exception_ptr earlier_error;
  try {
    writers().wait(*setup_, detail::Purpose::save);
  } catch (const DataError&) {
    earlier_error = std::current_exception();
  } catch (const ConfigError&) {
    earlier_error = std::current_exception();
  }

  std::optional<detail::CheckpointStore>& store = writers().store;
  const std::optional<detail::PartsSave> parts = drift.empty() ? setup_->plan_parts(*state_) : std::nullopt;
  // Replicas that have drifted save one file, and the chief may have room for a copy of only its part.
  const bool in_background = setup_->saves_in_background && (drift.empty() || !setup_->saves_in_parts);
  replica.on_chief(detail::Purpose::save, [&] {
    detail::confirm_weights(*state_);
    detail::identify_weights(*state_);
    const detail::HeaderBuilder whole = contents.described_with(setup_->settings);
    store->begin(parts ? detail::HeaderBuilder{parts->first_header(whole.header(), contents.digests())} : whole,
                 metadata, drift.empty(), in_background);
  });
  std::shared_ptr<detail::AwaitedParts> awaited;
  try {
    const detail::CheckpointName name = store ? store->saving() : detail::CheckpointName{};
    if (parts && in_background) awaited = parts->start(name, contents.digests(), writers().part);
    if (parts && !in_background) parts->write(name, contents.digests());
  } catch (const Error&) {
    if (store) store->abandon();
    throw;
  }

  std::exception_ptr error;
  const auto append = [&](std::span<const std::byte> bytes) { detail::attempt(error, [&] { store->append(bytes); }); };
  if (!parts) contents.gather_tensors(append);
  contents.gather_own_bytes(append);
  if (store) {
    detail::attempt(error, [&] { store->finish(awaited); });
    if (error) store->abandon();
  }
  replica.agree(error, detail::Purpose::save);
  if (earlier_error) std::rethrow_exception(earlier_error);
  setup_->note_use(*state_);
  if (!drift.empty())
    contents.digests().require_no_drift("The chief's were saved, and no earlier checkpoint was removed. ");
}

void Checkpoints::wait() { writers().wait(*setup_, detail::Purpose::wait_for_save); }

detail::CheckpointWriters& Checkpoints::writers() { return **writers_; }

}  // namespace lockstep
