// Writing one checkpoint file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/text.hpp>
#include <lockstep/data/records/crc32c.hpp>
#include <lockstep/data/records/output_file.hpp>
#include <lockstep/train/checkpoint/folder.hpp>
#include <lockstep/train/checkpoint/format.hpp>
#include <lockstep/train/checkpoint/header_parser.hpp>
#include <lockstep/train/checkpoint/safetensors.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Takes the tensors' bytes in the order of their offsets. The file has its name only after `commit`.
class CheckpointWriter {
 public:
  CheckpointWriter(const std::string& path, std::map<std::string, StoredTensor> tensors, CheckpointFacts facts)
      : file_{path, text(partial_prefix(facts.author.job), facts.author.generation, "-")},
        header_{.tensors = std::move(tensors), .metadata = {{kVersionKey, text(kCheckpointVersion)}}},
        order_{in_file_order(header_)},
        checksums_(order_.size()) {
    for (const auto& [key, number] : facts.by_key()) header_.metadata[key] = text(*number);
    file_.write(std::as_bytes(std::span<const char>{sealed_header()}));  // holds its place
  }

  void append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      while (order_.at(current_)->second.end == written_) ++current_;
      const auto piece = bytes.first(std::min({bytes.size(), order_[current_]->second.end - written_, kPieceBytes}));
      checksums_[current_] = crc32c(piece, checksums_[current_]);
      file_.write(piece);
      bytes = bytes.subspan(piece.size());
      written_ += piece.size();
      if (written_ - flushed_ < kFlushBytes) continue;
      file_.start_flush();
      flushed_ = written_;
    }
  }

  /// Only `commit` is left after this, and that is quick.
  void sync() {
    file_.rewind();
    file_.write(std::as_bytes(std::span<const char>{sealed_header()}));
    file_.sync();
  }

  void commit() { file_.commit(); }

 private:
  /// Still in the cache when it is written.
  static constexpr std::size_t kPieceBytes = std::size_t{512} << 10U;
  /// The disk works while the rest is gathered, and not only at the end.
  static constexpr std::size_t kFlushBytes = std::size_t{16} << 20U;

  [[nodiscard]] std::string sealed_header() {
    for (std::size_t index = 0; index < order_.size(); ++index) {
      header_.metadata[checksum_key(order_[index]->first)] = checksum_text(checksums_[index]);
    }
    header_.metadata[kHeaderChecksumKey] = header_checksum(header_);
    return encode_header(header_);
  }

  OutputFile file_;
  SafetensorsHeader header_;
  std::vector<const NamedTensor*> order_;
  std::vector<std::uint32_t> checksums_;
  std::size_t current_ = 0;
  std::size_t written_ = 0;
  std::size_t flushed_ = 0;
};

}  // namespace lockstep::detail
