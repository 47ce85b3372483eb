// The chief's side of saving a job's checkpoints. It makes no collective call.
#pragma once

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/train/detail/checkpoint/awaited_parts.hpp>
#include <lockstep/train/detail/checkpoint/background_write.hpp>
#include <lockstep/train/detail/checkpoint/contents.hpp>
#include <lockstep/train/detail/checkpoint/fencing.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/retention.hpp>
#include <lockstep/train/detail/checkpoint/saved.hpp>
#include <lockstep/train/detail/checkpoint/writer.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace lockstep::detail {

/// The chief's writer of one checkpoint folder, with the thread of a save in the background.
class CheckpointStore {
 public:
  /// `state` must outlive its calls. Its checkpoints have about `bytes` of data.
  /// @throws DataError if the first save would fail, unless there is a checkpoint to restore.
  CheckpointStore(CheckpointFolder folder, Retention retention, const StateCore& state, std::size_t bytes)
      : folder_{std::move(folder)},
        retention_{retention},
        replica_{state.replica},
        lineage_{&state.lineage},
        known_{&state.folders[folder_.path()]},
        background_{state.replica} {
    if (known_->open && folder_.has_replaced(*known_->open))
      known_->open = folder_.open();  // this job has asked for it
    if (state.elastic() != nullptr) inherited_ = inherit_folder(*state.elastic(), folder_);
    try {
      naming_ = probe_folder(folder_.path());
      require_room(bytes);
    } catch (const DataError& error) {
      const std::string problem =
          text("checkpoints cannot be saved in ", path_in_quotes(folder_.path()), ": ", cause_of(error));
      if (folder_.newest_first().empty()) throw DataError{problem};
      warn(problem);
    }
  }
  CheckpointStore(const CheckpointStore&) = delete;
  CheckpointStore& operator=(const CheckpointStore&) = delete;
  ~CheckpointStore() {
    if (parts_ && !try_allocating([&] { parts_->limit_wait(*replica_.context()); })) parts_->give_up();
  }

  /// Takes the memory for a save in the background whose first or only file has `bytes` of data. Call `wait` first.
  /// @throws ConfigError
  void reserve_copy(std::size_t bytes, bool has_parts) {
    background_.reserve(bytes, has_parts ? "all own bytes on the chief" : "the whole state on the chief");
  }

  /// Waits for the write in the background. @throws what that threw, once.
  void wait() {
    if (parts_) parts_->limit_wait(*replica_.context());
    parts_.reset();
    background_.wait();
  }

  /// A writer of the save in the background has failed, and may have been unable to say so in the folder.
  void give_up_parts() noexcept {
    if (parts_) parts_->give_up();
  }

  /// Starts a save, whose data `append` takes. Call `wait` first. It gives `metadata` its run.
  void begin(const HeaderBuilder& contents, CheckpointMetadata metadata, bool prunes, bool in_background = false) {
    writer_.reset();
    if (!has_saved_ && known_->restored == 0) {
      folder_ = CheckpointFolder{folder_.path()};  // in a mounted bucket, a folder ends with its last file
      known_->open.reset();
    }
    if (!known_->open) known_->open = inherited_;
    const Fence fence{*known_, *lineage_, metadata.writer, metadata.step};
    const std::optional<CheckpointSummary> last = fence.require_open(folder_);
    remove_partial_files(metadata.writer, false);
    const CheckpointName name{.number = tidy_up() + 1, .step = metadata.step};
    if (!naming_) naming_ = probe_folder(folder_.path());
    if (in_background) reserve_copy(contents.data_bytes(), !parts_token(contents.header()).empty());

    metadata.run = known_->run != 0 ? known_->run : run_after(last, *lineage_, metadata.writer);
    SafetensorsHeader header = contents.header();
    seal_header(header, metadata);
    save_.emplace(Save{CheckpointSummary::of(name, header, {}), fence, prunes, in_background});
    writer_.emplace(folder_, name, std::move(header), metadata.writer, *naming_);
    known_->checkpoints[name.spelled()] = {save_->summary.checksum};
    known_->run = metadata.run;
    known_->open = folder_.open();
  }

  /// The name of the save that was last begun.
  [[nodiscard]] const CheckpointName& saving() const { return save_->summary.name; }

  void append(std::span<const std::byte> bytes) {
    save_->in_background ? background_.append(bytes) : writer_->append(bytes);
  }

  /// Completes the save, or leaves that to a thread. That first waits for any `parts` that are still being written.
  void finish(const std::shared_ptr<AwaitedParts>& parts = nullptr) {
    if (!save_->in_background) return commit();
    background_.start([this, parts](std::span<const std::byte> copy) {
      try {
        if (parts) parts->collect();
        writer_->append(copy);
        commit();
      } catch (const std::exception&) {
        abandon();
        throw;
      }
    });
    parts_ = parts;
  }

  /// Removes the partial file of a save that has failed.
  void abandon() noexcept { writer_.reset(); }

 private:
  /// What finishing a save needs, so that its thread shares nothing with the state.
  struct Save {
    CheckpointSummary summary;
    Fence fence;
    bool prunes;
    bool in_background;
  };

  void warn(const std::string& message) const { replica_.log(LogLevel::warning, message); }

  void require_room(std::size_t bytes) const {
    struct statvfs disk{};
    const bool is_known = ::statvfs(folder_.path().c_str(), &disk) == 0 && disk.f_blocks != 0;
    const std::uint64_t room = (::geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
    if (is_known && room < bytes) throw DataError{text("one has ", bytes, " bytes, and only ", room, " are free")};
    rlimit size{};
    if (::getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur < bytes)
      throw DataError{text("one has ", bytes, " bytes, and `ulimit -f` allows ", size.rlim_cur)};
  }

  void remove_partial_files(const WriterId& own, bool keeps_own) const {
    folder_.remove_partial_files(
        own, keeps_own, [&](const CheckpointName& name) { return CheckpointSummary::read(folder_, name).has_value(); });
  }

  /// Sets aside what was found damaged, and forgets what is gone. Returns the highest number that is taken.
  [[nodiscard]] std::uint64_t tidy_up() {
    std::uint64_t highest = known_->restored;
    std::map<std::string, KnownFolder::Checkpoint> left;
    for (const CheckpointName& name : folder_.newest_first()) {
      auto known = known_->checkpoints.extract(name.spelled());
      if (known && known.mapped().is_damaged) {
        const std::optional<CheckpointSummary> now = CheckpointSummary::read(folder_, name);
        if (!now || now->checksum == known.mapped().checksum) folder_.quarantine(name);
        if (!entry_exists(folder_.path_of(name))) continue;
      }
      highest = std::max(highest, name.number);
      left.insert(std::move(known));
    }
    known_->checkpoints = std::move(left);
    return highest;
  }

  void commit() {
    const CheckpointSummary& saved = save_->summary;
    writer_->sync();
    // Fence again: this worker may have been frozen and replaced since `begin`, or an earlier chief may have woken.
    static_cast<void>(
        save_->fence.require_open(folder_, writer_->is_visible() ? std::optional{saved.name} : std::nullopt));
    remove_partial_files(saved.metadata.writer, true);
    writer_->commit();
    writer_.reset();
    has_saved_ = true;
    sync_folder(folder_.path());  // the new name must last before an old one goes
    if (!save_->prunes) return;
    for (const std::string& warning : prune(folder_, saved, save_->fence.known(), retention_)) warn(warning);
  }

  CheckpointFolder folder_;
  Retention retention_;
  ErasedReplica replica_;
  const Lineage* lineage_;
  KnownFolder* known_;
  std::shared_ptr<const File> inherited_;  // from an earlier group
  std::optional<Naming> naming_;           // not known while the folder cannot be written
  std::optional<Save> save_;
  bool has_saved_ = false;
  std::optional<CheckpointWriter> writer_;
  std::shared_ptr<AwaitedParts> parts_;  // of the save in the background
  BackgroundWrite background_;           // last, since its thread uses the rest
};

}  // namespace lockstep::detail
