// The bodies of data/mapped_records.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/little_endian.hpp>
#include <lockstep/data/detail/records/mapped_file.hpp>
#include <lockstep/data/mapped_records.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// Where the windows of a file lie, in bytes.
class WindowLayout {
 public:
  WindowLayout(const MappedRecordsOptions& options, std::size_t size, std::size_t alignment)
      : token_{options.token_bytes.value_or(size).checked("the MappedRecords option token_bytes", 1, kMaxToken)},
        header_{options.header_bytes.checked("the MappedRecords option header_bytes", 0, kMaxCount)},
        window_{token_ * options.window.checked("the MappedRecords option window", 1, kMaxCount)},
        stride_{token_ *
                options.stride.value_or(options.window).checked("the MappedRecords option stride", 1, kMaxCount)},
        drop_tail_{options.drop_tail},
        magic_{options.magic} {
    if (options.count_offset) {
      count_offset_ = options.count_offset->checked("the MappedRecords option count_offset", 0, kMaxCount);
    }
    if ((magic_ || count_offset_) && header_ < count_offset_.value_or(0) + sizeof(std::uint32_t)) {
      throw ConfigError{text("the MappedRecords option header_bytes is ", header_, ", but ",
                             count_offset_ ? "count_offset" : "magic", " needs a header of at least ",
                             count_offset_.value_or(0) + sizeof(std::uint32_t), " bytes")};
    }
    if (token_ % size != 0) {
      throw ConfigError{text("the MappedRecords option token_bytes is ", token_, ", but must be a multiple of ", size,
                             ", the size of the element type. Use MappedRecords<std::byte>")};
    }
    if (header_ % alignment != 0) {
      throw ConfigError{text("the MappedRecords option header_bytes is ", header_, ", which would misalign tokens ",
                             "that need a multiple of ", alignment, ". Use MappedRecords<std::byte> with token_bytes")};
    }
  }

  /// The number of windows in a file. @throws DataError if it does not fit the layout.
  [[nodiscard]] std::size_t count(const std::string& path, std::span<const std::byte> file) const {
    const std::size_t size = file.size();
    if (size == 0) return 0;  // `Paths` has allowed that
    require_magic(path, file);
    const auto ends = [&] { return text(path_in_quotes(path), " ends at offset ", size, ", inside "); };
    if (size < header_) {
      throw DataError{
          text(ends(), "its header of ", counted(header_, "byte"), ". It is cut, or header_bytes is wrong")};
    }
    const std::size_t payload = size - header_;
    require_count(path, file.first(header_), payload);
    if (payload % token_ != 0) {
      throw DataError{text(ends(), "the token of ", token_, " bytes at offset ", size - (payload % token_),
                           ". It is cut, or header_bytes or the token's width is wrong")};
    }
    const std::size_t windows = payload < window_ ? 0 : ((payload - window_) / stride_) + 1;
    const std::size_t next = windows * stride_;
    const bool whole = payload == next || (windows > 0 && payload == next - stride_ + window_);
    if (!whole && !drop_tail_) {
      const std::size_t cut = payload > next ? windows : windows - 1;  // the latter in the gap after a window
      throw DataError{text(ends(), "record ", cut, ", which starts at offset ", header_ + (cut * stride_),
                           " and takes ", std::max(window_, stride_),
                           " bytes. It is cut, or header_bytes, window or stride is wrong. ",
                           "For a stream of tokens, set drop_tail")};
    }
    return windows;
  }

  [[nodiscard]] std::span<const std::byte> header(std::span<const std::byte> file) const {
    return file.first(std::min(header_, file.size()));
  }
  [[nodiscard]] std::span<const std::byte> window(std::span<const std::byte> file, std::size_t index) const {
    return file.subspan(header_ + (index * stride_), window_);
  }

 private:
  static constexpr std::size_t kMaxToken = std::size_t{1} << 20U;
  static constexpr std::size_t kMaxCount = std::size_t{1} << 40U;

  [[nodiscard]] static std::uint32_t number_at(std::span<const std::byte> bytes, std::size_t offset) noexcept {
    return load_little_endian<std::uint32_t>(&bytes[offset]);
  }

  void require_magic(const std::string& path, std::span<const std::byte> file) const {
    if (!magic_ || file.size() < sizeof *magic_ || number_at(file, 0) == *magic_) return;
    throw DataError{text(path_in_quotes(path), " is not a token file of this format: its magic number is ",
                         number_at(file, 0), ", and not ", *magic_, ". Check the path, and the tokens' width")};
  }

  [[nodiscard]] bool is_llm_c(std::span<const std::byte> header) const noexcept {
    return header.size() == 1024 && (token_ == 2 || token_ == 4) &&
           (number_at(header, 0) == 20240520 || number_at(header, 0) == 20240801);
  }

  void require_count(const std::string& path, std::span<const std::byte> header, std::size_t payload) const {
    if (!count_offset_ && !is_llm_c(header)) return;
    const std::size_t tokens = number_at(header, count_offset_.value_or(8));
    if (tokens * token_ == payload) return;
    throw DataError{text(path_in_quotes(path), " is cut or damaged: its header counts ", counted(tokens, "token"),
                         ", but ", payload, " bytes follow, where tokens of ", counted(token_, "byte"), " take ",
                         tokens * token_, ". Copy or write it again, or check the tokens' width")};
  }

  std::size_t token_;
  std::size_t header_;
  std::size_t window_;
  std::size_t stride_;
  bool drop_tail_;
  std::optional<std::uint32_t> magic_;
  std::optional<std::size_t> count_offset_;
};

struct MappedWindows::Files {
  Files(const Paths& given, const WindowLayout& checked) : layout{checked}, paths{data_files(given)} {
    for (const std::string& path : paths) {
      mapped.push_back(std::make_shared<const MappedFile>(path));
      starts.push_back(starts.back() + layout.count(path, mapped.back()->bytes()));
    }
  }

  WindowLayout layout;
  std::vector<std::string> paths;
  std::vector<std::shared_ptr<const MappedFile>> mapped;
  std::vector<std::size_t> starts{0};  ///< The index of each file's first window, and then the number of windows.
};

MappedWindows::MappedWindows(const Paths& paths, const MappedRecordsOptions& options, std::size_t size,
                             std::size_t alignment)
    : files_{std::make_shared<const Files>(paths, WindowLayout{options, size, alignment})},
      size_{files_->starts.back()} {}

const std::vector<std::string>& MappedWindows::paths() const noexcept { return files_->paths; }

std::span<const std::byte> MappedWindows::header(Count file) const {
  const std::size_t number = file.checked("the number of a MappedRecords file", 0, files_->mapped.size() - 1);
  return files_->layout.header(files_->mapped[number]->bytes());
}

std::span<const std::byte> MappedWindows::window(std::size_t index) const {
  if (index >= size_) {
    throw ConfigError{text("index ", index, " is past the end of a MappedRecords of ", counted(size_, "element"))};
  }
  const std::vector<std::size_t>& starts = files_->starts;
  const auto start = std::upper_bound(starts.begin(), starts.end(), index) - 1;
  return files_->layout.window(files_->mapped[static_cast<std::size_t>(start - starts.begin())]->bytes(),
                               index - *start);
}

}  // namespace lockstep::detail
