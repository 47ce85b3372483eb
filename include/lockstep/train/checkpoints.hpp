// Saving a trainer's state, and going on from it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/core/elastic_seat.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/fork.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/records/file_name.hpp>
#include <lockstep/train/checkpoint/archive.hpp>
#include <lockstep/train/checkpoint/contents.hpp>
#include <lockstep/train/checkpoint/format.hpp>
#include <lockstep/train/checkpoint/restore.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/place.hpp>
#include <memory>
#include <optional>
#include <span>
#include <utility>

namespace lockstep {

/// Which checkpoints are kept, and how they are written. Only the chief's count.
struct CheckpointOptions {
  /// This many of the newest are kept, 1 or more. With 1, there is none to fall back to.
  detail::Count keep_last = 3;

  /// With K, the Kth, the 2Kth and so on are kept as well, counting all saves in the folder.
  detail::Count keep_every = 0;

  /// Whether `save` returns once the chief has a copy of the whole state in host memory, which a thread then writes.
  /// That memory is kept for the next save.
  bool background = false;
};

/// A folder of safetensors files, each with all of a `State`. Only the chief needs to see it, and one job at a time may
/// save there.
///
///     lockstep::Checkpoints checkpoints{state, "runs/a"};
///     if (const auto saved = checkpoints.restore()) data.restore(saved->position);
///     ...
///     checkpoints.save(step, data.position());
///
/// All members but the destructor are collective. They throw a `DataError` or `ConfigError` on all replicas, and the
/// job can then go on. It can be moved but not copied. Destroying it waits for a write in the background.
class Checkpoints {
 public:
  /// The chief makes `folder`, a string or a `std::filesystem::path`, and warns if it cannot write there.
  /// @throws DataError if it cannot be made; ConfigError if an option is out of range.
  Checkpoints(const State& state, const detail::FileName& folder, const CheckpointOptions& options = {})
      : state_{state} {
    peers().on_chief(detail::Purpose::open_checkpoints, [&] {
      const detail::Archive::Policy policy{
          .keep_last = options.keep_last.checked("the option keep_last", 1, INT64_MAX),
          .keep_every = options.keep_every.checked("the option keep_every", 0, INT64_MAX),
          .in_background = options.background};
      archive_ = std::make_unique<detail::LeakedInChild<detail::Archive>>(
          std::in_place, folder, policy,
          [log = peers()](const std::string& message) { log.log(LogLevel::warning, message); },
          detail::StateAccess::core_of(state_).checkpoints);
    });
  }

  /// Sets the state from the newest sound checkpoint, whatever number of replicas saved it. Returns nothing if the
  /// folder has none. Damaged ones are passed over with a warning, and the next `save` adds ".damaged" to their names.
  /// The file is checked in full before the state is touched.
  /// @throws DataError if all are damaged, or the tensors differ from the state's, which it lists; ConfigError if own
  /// bytes need a `ResizeHook`, or the format is of a later release.
  [[nodiscard]] std::optional<Restored> restore() {
    const detail::StateCore& state = detail::StateAccess::core_of(state_);
    std::optional<detail::SoundCheckpoint> found;
    peers().on_chief(detail::Purpose::restore, [&] {
      archive()->wait();
      found = archive()->open_newest([&](const detail::SoundCheckpoint& saved) { detail::require_fit(state, saved); });
    });
    Finding finding = found ? Finding{found->facts, found->number} : Finding{};
    peers().broadcast(std::as_writable_bytes(std::span{&finding, 1}));
    if (finding.facts.replicas == 0) return std::nullopt;
    detail::deal_checkpoint(state, found ? &found->file : nullptr, finding.facts.replicas);
    state.origin = finding.number;
    return Restored{.step = finding.facts.step, .position = finding.facts.position};
  }

  /// Writes the state as it is now, with `step` and `position`, and then removes the checkpoints that are not kept.
  /// The file appears whole and synced, or not at all. If the save before it has failed in the background, it
  /// makes this one and then throws that.
  /// @throws DataError if it cannot be written, which harms no earlier checkpoint; ConfigError if replicas differ in
  /// `step` or `position`, or the folder's newest checkpoint is of a later step, or is one that this state was neither
  /// restored from nor saved as.
  void save(detail::Count step, const DataPosition& position = {}) {
    const Restored place = detail::agree_on_place(peers(), step, position, detail::Purpose::save);
    const detail::CheckpointFacts facts{
        .replicas = peers().size(), .step = place.step, .position = place.position, .author = author()};
    peers().synchronize();
    const detail::CheckpointContents contents{detail::StateAccess::core_of(state_)};
    std::exception_ptr earlier_error;
    peers().on_chief(detail::Purpose::save, [&] {
      detail::attempt(earlier_error, [&] { archive()->wait(); });
      archive()->begin(contents, facts, facts.author.generation > 1 ? detail::StateAccess::core_of(state_).origin : 0);
    });

    std::exception_ptr error;
    contents.collect(
        [&](std::span<const std::byte> bytes) { detail::attempt(error, [&] { archive()->append(bytes); }); });
    if (peers().is_chief()) {
      detail::attempt(error, [&] { archive()->finish(); });
      if (error) archive()->abandon();
    }
    peers().agree(error ? error : earlier_error, detail::Purpose::save);
  }

  /// Returns once the last save is on disk. @throws DataError if it failed in the background.
  void wait() {
    peers().on_chief(detail::Purpose::wait_for_save, [&] { archive()->wait(); });
  }

 private:
  struct Finding {
    detail::CheckpointFacts facts{};
    std::uint64_t number = 0;
  };

  [[nodiscard]] const detail::StatePeers& peers() const { return detail::StateAccess::core_of(state_).peers; }
  [[nodiscard]] detail::LeakedInChild<detail::Archive>& archive() { return *archive_; }

  [[nodiscard]] detail::Author author() const {
    const detail::ElasticSeat* const seat = peers().elastic_seat();
    return seat == nullptr ? detail::Author{} : detail::Author{seat->job, seat->generation};
  }

  State state_;
  std::unique_ptr<detail::LeakedInChild<detail::Archive>> archive_;  // only on the chief
};

}  // namespace lockstep
