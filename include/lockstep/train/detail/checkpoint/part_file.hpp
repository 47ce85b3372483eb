// Writing one part of a checkpoint.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <exception>
#include <lockstep/base/file.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/data/detail/records/output_file.hpp>
#include <lockstep/data/detail/records/patterns.hpp>
#include <lockstep/train/detail/checkpoint/parts_folder.hpp>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <lockstep/train/detail/checkpoint/writer.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace lockstep::detail {

/// One writer's file in a `PartsFolder`. It is removed unless it becomes whole. From then on only the chief may remove
/// it, since a writer cannot know whether the checkpoint came to be.
class PartFile {
 public:
  /// Part `part` of `count`, from 0. Nothing is written yet.
  PartFile(const PartsFolder& folder, std::size_t part, std::size_t count, SafetensorsHeader header)
      : folder_{folder.path()}, index_{folder.index_path()}, receipt_{folder.receipt_path(part, count)} {
    const std::string path = folder.part_path(part, count);
    tensors_.emplace(file_.emplace(path, OutputFile::InPlace{}), path, std::move(header));
  }

  /// @throws what `CheckedTensorWriter::append` throws.
  void append(std::span<const std::byte> bytes) { tensors_->append(bytes); }

  void commit() {
    tensors_->write_header();
    file_->commit();
  }

  /// For a thread that can make no collective call: writes all `data`, and tells the chief's `AwaitedParts` through the
  /// folder. A receipt says that the part is synced, and removing the index that the save has failed.
  /// @throws DataError, unless the save had failed before. So the error that is reported is the cause.
  void write_and_report(std::span<const std::byte> data) {
    try {
      append(data);
      file_->sync();
      if (is_called_off()) return discard();
      commit();
      if (!File{::open(receipt_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)})
        tensors_->fail(text("its receipt cannot be made: ", error_text(errno)));
      if (is_called_off()) discard();
    } catch (const std::exception&) {
      const bool is_first = ::unlink(index_.c_str()) == 0 || errno != ENOENT;
      discard();
      if (is_first) throw;
    }
  }

 private:
  [[nodiscard]] bool is_called_off() const { return !entry_exists(index_) && errno == ENOENT; }

  /// The chief may have tried to remove the folder while these files were in it.
  void discard() noexcept {
    tensors_.reset();
    file_.reset();
    ::unlink(receipt_.c_str());
    ::rmdir(folder_.c_str());
  }

  std::string folder_;
  std::string index_;
  std::string receipt_;
  std::optional<OutputFile> file_;
  std::optional<CheckedTensorWriter> tensors_;
};

}  // namespace lockstep::detail
