// A safetensors file that is open for reading.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/header_parser.hpp>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <lockstep/train/detail/state/differences.hpp>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// A reader of one safetensors file. Except from the constructor, a `DataError` gives only the reason.
class TensorFile {
 public:
  /// Reads nothing yet. @throws DataError that names the file.
  explicit TensorFile(const FileName& name) : file_{name, O_NONBLOCK}, quoted_{name.quoted()} {}  // a FIFO would wait

  [[nodiscard]] const std::string& quoted() const noexcept { return quoted_; }
  [[nodiscard]] const SafetensorsHeader& header() const noexcept { return header_; }

  const SafetensorsHeader& read_header() {
    if (!file_.is_regular()) throw DataError{"it is not a regular file"};
    const std::size_t size = file_.size();
    std::array<std::byte, kHeaderLengthBytes> start{};
    if (file_.read(0, start) < start.size()) throw DataError{text("it is cut short: it has ", counted(size, "byte"))};
    const auto length = load_little_endian<std::uint64_t>(start.data());
    if (length > kMaxHeaderBytes) {
      throw DataError{text("it is no safetensors file: its header would have ", length, " bytes, and the limit is ",
                           kMaxHeaderBytes, guess_from({reinterpret_cast<const char*>(start.data()), start.size()}))};
    }
    data_start_ = kHeaderLengthBytes + length;
    if (data_start_ > size)
      throw DataError{text("it is cut short: its header ends at ", data_start_, ", and the file at ", size)};
    const auto read_text = [&](std::size_t offset, std::span<char> into) {
      read_at(kHeaderLengthBytes + offset, std::as_writable_bytes(into));
    };
    try {
      return header_ = parse_header(length, read_text, size - data_start_);
    } catch (const std::bad_alloc&) {
      if (length < kMaxHeaderStringBytes) throw;  // then the file is not to blame
      throw DataError{text("its header of ", length, " bytes does not fit in memory")};
    }
  }

  /// From `offset` within the tensor on.
  void read(const StoredTensor& tensor, std::size_t offset, std::span<std::byte> into) const {
    read_at(data_start_ + tensor.begin + offset, into);
  }

  /// Checks the tensor against its checksum, if it has one.
  void verify(const std::string& name) const {
    const auto expected = header_.metadata.find(checksum_key(name));
    if (expected == header_.metadata.end()) return;
    const StoredTensor& tensor = header_.tensors.at(name);
    const std::size_t bytes = tensor.end - tensor.begin;
    std::vector<std::byte> buffer(std::min(bytes, std::size_t{256} << 10U));
    std::uint32_t crc = 0;
    for (std::size_t offset = 0; offset < bytes; offset += buffer.size()) {
      const auto piece = std::span{buffer}.first(std::min(buffer.size(), bytes - offset));
      read(tensor, offset, piece);
      crc = crc32c(piece, crc);
    }
    if (checksum_text(crc) == expected->second) return;
    throw DataError{text("the tensor ", name_in_quotes(name), ", at offset ", data_start_ + tensor.begin,
                         ", does not match its checksum")};
  }

 private:
  /// A hint for the files that are commonly mistaken for safetensors.
  [[nodiscard]] static std::string_view guess_from(std::string_view start) {
    if (start.starts_with("version ")) return ". It looks like a Git LFS pointer; run `git lfs pull`";
    if (start.starts_with("PK")) return ". It looks like a zip archive, as torch.save writes; convert it";
    if (start.starts_with("<")) return ". It looks like a web page; download the file itself";
    return "";
  }

  void read_at(std::size_t offset, std::span<std::byte> into) const {
    if (file_.read(offset, into) < into.size()) throw DataError{"it was cut short while it was being read"};
  }

  InputFile file_;
  std::string quoted_;
  SafetensorsHeader header_;
  std::size_t data_start_ = 0;
};

/// Adds the file's name to the reason that `work` throws.
inline void reading(const TensorFile& file, FunctionRef<void()> work) {
  try {
    work();
  } catch (const DataError& reason) {
    throw DataError{text("cannot read ", file.quoted(), ": ", cause_of(reason))};
  }
}

}  // namespace lockstep::detail
