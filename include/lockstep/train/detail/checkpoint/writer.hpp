// Writing one checkpoint file.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/random_token.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/data/detail/records/output_file.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/header_parser.hpp>
#include <lockstep/train/detail/checkpoint/parts_folder.hpp>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// How a file gets its name.
enum class Naming : std::uint8_t { by_renaming, in_place };

/// Tries a file in the folder. @throws DataError if none can be written.
[[nodiscard]] inline Naming probe_folder(const std::string& folder) {
  const std::string path = text(folder, "/.lockstep-probe-", random_token());
  OutputFile file{path};
  file.write(std::as_bytes(std::span{"\n", 1}));
  file.sync();
  try {
    file.commit();
  } catch (const DataError&) {
    return Naming::in_place;
  }
  ::unlink(path.c_str());
  return Naming::by_renaming;
}

/// Writes a safetensors file whose header has all checksums. It takes the tensors' bytes in the order of their offsets.
class CheckedTensorWriter {
 public:
  /// `path` is for messages. @throws ConfigError if the header passes a limit.
  CheckedTensorWriter(OutputFile& file, std::string path, SafetensorsHeader header)
      : file_{&file},
        path_{std::move(path)},
        header_{std::move(header)},
        order_{in_file_order(header_)},
        start_{encode_header(header_)} {}
  CheckedTensorWriter(const CheckedTensorWriter&) = delete;
  CheckedTensorWriter& operator=(const CheckedTensorWriter&) = delete;
  ~CheckedTensorWriter() = default;

  /// Unless that has been done.
  void write_header() {
    const std::string start = std::exchange(start_, {});
    if (!start.empty()) file_->write(std::as_bytes(std::span{start}));
  }

  /// @throws DataError if a tensor does not have the checksum that the header gives it.
  void append(std::span<const std::byte> bytes) {
    write_header();
    while (!bytes.empty()) {
      while (order_.at(current_)->second.end == written_) ++current_;
      const auto& [name, tensor] = *order_[current_];
      const auto piece = bytes.first(std::min({bytes.size(), tensor.end - written_, kPieceBytes}));
      crc_ = crc32c(piece, crc_);
      written_ += piece.size();
      if (written_ == tensor.end && checksum_text(std::exchange(crc_, 0)) != header_.metadata.at(checksum_key(name)))
        fail(text(name_in_quotes(name),
                  " changed while it was being saved. No other thread may write to a state meanwhile"));
      file_->write(piece);
      bytes = bytes.subspan(piece.size());
      if (written_ - flushed_ < kFlushBytes) continue;
      file_->start_flush();
      flushed_ = written_;
    }
  }

  [[noreturn]] void fail(const std::string& reason) const {
    throw DataError{text("cannot write ", path_in_quotes(path_), ": ", reason)};
  }

 private:
  /// Small enough to stay in the cache between the checksum and the write.
  static constexpr std::size_t kPieceBytes = std::size_t{512} << 10U;
  /// Writeback starts after this many bytes, so that the disk works while the rest is gathered.
  static constexpr std::size_t kFlushBytes = std::size_t{16} << 20U;

  OutputFile* file_;
  std::string path_;
  SafetensorsHeader header_;
  std::vector<const NamedTensor*> order_;
  std::string start_;
  std::uint32_t crc_ = 0;
  std::size_t current_ = 0;
  std::size_t written_ = 0;
  std::size_t flushed_ = 0;
};

/// The writer of a checkpoint's only or first file. Unless `commit` is reached, that is removed, and any parts with it;
/// after a kill, it is known to be partial.
class CheckpointWriter {
 public:
  /// `header` is complete, with all checksums. If it names parts, those are written before the first `append` or
  /// `sync`.
  CheckpointWriter(const CheckpointFolder& folder, const CheckpointName& name, SafetensorsHeader header,
                   const WriterId& writer, Naming naming)
      : path_{folder.path_of(name)} {
    const std::string parts = parts_token(header);
    const std::string token = parts.empty() ? hex(random_token(), kTokenDigits) : parts;
    if (naming == Naming::in_place) {
      marker_path_ = folder.marker_for(name, writer, token);
      marker_.emplace(marker_path_, OutputFile::InPlace{}).sync();
      sync_folder(folder.path());
      file_.emplace(path_, OutputFile::InPlace{});
    } else {
      file_.emplace(path_, partial_prefix(writer, token));
    }
    tensors_.emplace(*file_, path_, std::move(header));
    if (parts.empty()) {
      tensors_->write_header();  // otherwise it waits: a first file may have no data, and would look whole
      return;
    }
    parts_marker_.emplace(folder.parts_marker_for(name, writer, token), OutputFile::InPlace{}).sync();
    parts_.emplace(path_, token);
  }

  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;

  ~CheckpointWriter() {
    // Whoever has removed the marker may have given the file's name to a checkpoint of its own.
    if (marker_ && ::access(marker_path_.c_str(), F_OK) != 0) file_->disown();
    if (!parts_ || file_->in_forked_child()) return;
    file_.reset();
    bool are_gone = false;
    try_allocating([&] { are_gone = parts_->remove_unless_named().empty(); });
    if (!are_gone) parts_marker_->disown();  // for the next save
  }

  /// @throws what `CheckedTensorWriter::append` throws.
  void append(std::span<const std::byte> bytes) { tensors_->append(bytes); }

  /// Whether the file has its name already.
  [[nodiscard]] bool is_visible() const noexcept { return marker_.has_value(); }

  /// That leaves only `commit`, which is quick.
  void sync() {
    tensors_->write_header();
    file_->sync();
  }

  void commit() {
    if (marker_ && !(entry_exists(marker_path_) && entry_exists(path_)))
      tensors_->fail("it was removed before it was whole; is another job writing there?");
    file_->commit();
    marker_.reset();
    parts_.reset();
    parts_marker_.reset();
  }

 private:
  std::string path_;
  std::string marker_path_;
  std::optional<OutputFile> parts_marker_;
  std::optional<OutputFile> marker_;  // never committed, and so removed; after `file_` is
  std::optional<OutputFile> file_;
  std::optional<CheckedTensorWriter> tensors_;
  std::optional<PartsFolder> parts_;
};

}  // namespace lockstep::detail
