// The chief's side of a job's checkpoints: finding a sound one, and writing the next. It makes no collective call.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <exception>
#include <functional>
#include <lockstep/core/error.hpp>
#include <lockstep/core/signals.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cpu/private_memory.hpp>
#include <lockstep/data/records/folders.hpp>
#include <lockstep/train/checkpoint/contents.hpp>
#include <lockstep/train/checkpoint/folder.hpp>
#include <lockstep/train/checkpoint/format.hpp>
#include <lockstep/train/checkpoint/succession.hpp>
#include <lockstep/train/checkpoint/tensor_file.hpp>
#include <lockstep/train/checkpoint/writer.hpp>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

struct SoundCheckpoint {
  TensorFile file;
  CheckpointFacts facts;
  std::uint64_t number;
};

class Archive {
 public:
  struct Policy {
    std::size_t keep_last;
    std::size_t keep_every;
    bool in_background;
  };
  using Warn = std::function<void(const std::string&)>;

  /// `known` has, by folder, the number of the checkpoint that the state was last restored from or saved as.
  Archive(const FileName& folder, Policy policy, Warn warn, std::map<std::string, std::uint64_t>& known)
      : folder_{folder}, policy_{policy}, warn_{std::move(warn)}, known_{&known[folder_.path()]} {
    if (::faccessat(AT_FDCWD, folder_.path().c_str(), W_OK, AT_EACCESS) == 0) return;
    warn_(text("checkpoints cannot be saved in ", path_in_quotes(folder_.path()), ": ", error_text(errno)));
  }
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() {
    if (thread_.joinable()) thread_.join();
  }

  /// Waits for the write in the background. @throws what that threw, once.
  void wait() {
    if (thread_.joinable()) thread_.join();
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

  /// The newest whose checksums hold; nothing if the folder has none at all. `require_fit` sees its header before the
  /// data is read.
  [[nodiscard]] std::optional<SoundCheckpoint> open_newest(
      const std::function<void(const SoundCheckpoint&)>& require_fit) {
    damaged_.clear();
    std::vector<CheckpointName> passed;
    std::vector<std::string> faults;
    for (const CheckpointName& name : folder_.newest_first()) {
      if (::access(folder_.path_of(name).c_str(), F_OK) != 0 && errno == ENOENT) {
        passed.push_back(name);
        faults.push_back(text(path_in_quotes(folder_.path_of(name)), " is gone, or a link to nothing"));
        continue;
      }
      SoundCheckpoint found{.file = TensorFile{folder_.path_of(name)}, .facts = {}, .number = name.number};
      const auto holds = [&](const std::function<void()>& check) {
        try {
          check();
          return true;
        } catch (const DataError& reason) {
          passed.push_back(name);
          faults.push_back(text(found.file.quoted(), " is damaged: ", cause_of(reason)));
          return false;
        }
      };
      if (!holds([&] { found.facts = facts_in(found.file.read_header(), found.file.quoted()); })) continue;
      require_fit(found);
      if (!holds([&] { verify_all(found.file); })) continue;
      for (const std::string& fault : faults) warn_(text(fault, ". Going back to step ", found.facts.step, "."));
      damaged_ = std::move(passed);
      *known_ = name.number;
      return found;
    }
    if (faults.empty()) return std::nullopt;
    throw DataError{text("no checkpoint can be restored. ", faults.front(),
                         faults.size() == 1 ? "" : text(", and so are the ", faults.size() - 1, " before it"),
                         ". To start anew, move them away")};
  }

  /// Starts a save, whose data `append` takes. It must follow `wait`. It may follow the checkpoint with the number
  /// `inherited` too, which an earlier group has restored.
  void begin(const CheckpointContents& contents, const CheckpointFacts& facts, std::uint64_t inherited = 0) {
    writer_.reset();
    for (; !damaged_.empty(); damaged_.pop_back()) folder_.set_aside(damaged_.back());
    facts_ = facts;
    previous_ = require_succession(folder_, facts, std::max(*known_, inherited));
    folder_.remove_partial_files(facts.author, false);
    if (policy_.in_background) make_room(contents.bytes());
    writer_.emplace(folder_.path_of({.number = previous_ + 1, .step = facts.step}), contents.stored(), facts);
    *known_ = previous_ + 1;
  }

  void append(std::span<const std::byte> bytes) {
    if (!policy_.in_background) return writer_->append(bytes);
    std::ranges::copy(bytes, copy_.get() + copied_);
    copied_ += bytes.size();
  }

  /// Completes the save, or leaves that to a thread.
  void finish() {
    if (!policy_.in_background) return commit();
    try {
      thread_ = std::thread{[this] { write_copy(); }};
    } catch (const std::system_error& error) {
      throw DataError{text("no thread to write a checkpoint: ", error.what())};
    }
  }

  /// Removes the partial file of a save that has failed.
  void abandon() noexcept { writer_.reset(); }

 private:
  static void verify_all(const TensorFile& file) {
    for (const NamedTensor* const entry : in_file_order(file.header())) file.verify(entry->first);
  }

  /// The copy is kept between saves, since fresh pages would take longer than copying does.
  void make_room(std::size_t bytes) {
    copied_ = 0;
    if (bytes <= room_) return;
    copy_.reset();
    room_ = 0;
    try {
      copy_ = allocate_private(bytes);
    } catch (const Error& error) {
      throw ConfigError{
          text("a save in the background needs a copy of the whole state on the chief: ", cause_of(error))};
    }
    room_ = bytes;
  }

  void write_copy() {
    block_signals();
    try {
      writer_->append({copy_.get(), copied_});
      commit();
    } catch (const std::exception& error) {
      abandon();
      error_ = std::current_exception();
      warn_(std::string{cause_of(error)});  // now, since the trainer may never ask
    }
  }

  void commit() {
    writer_->sync();
    // This worker may have been frozen meanwhile, and so may a chief before it.
    static_cast<void>(require_succession(folder_, facts_, previous_));
    folder_.remove_partial_files(facts_.author, true);
    writer_->commit();
    writer_.reset();
    sync_folder(folder_.path());  // the new name must last before an old one goes
    if (const std::string trouble = folder_.prune(policy_.keep_last, policy_.keep_every); !trouble.empty())
      warn_(trouble);
  }

  CheckpointFolder folder_;
  Policy policy_;
  Warn warn_;
  std::uint64_t* known_;
  std::uint64_t previous_ = 0;
  CheckpointFacts facts_;
  std::vector<CheckpointName> damaged_;  // set aside only by a save, so that a job that only reads changes nothing
  std::optional<CheckpointWriter> writer_;
  std::shared_ptr<std::byte> copy_;
  std::size_t room_ = 0;
  std::size_t copied_ = 0;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace lockstep::detail
