// Walking through the records of one TFRecord file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/access_burst.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <lockstep/data/detail/records/mapped_window.hpp>
#include <lockstep/data/detail/records/tfrecord_format.hpp>
#include <lockstep/data/detail/records/zlib_streams.hpp>
#include <lockstep/data/file_name.hpp>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// A position in a TFRecord file, with a buffer of what follows. After an exception, every call throws it again.
class TfRecordCursor {
 public:
  /// Large enough to hide a system call's cost, and small enough to be checksummed while it is in the L2 cache.
  static constexpr std::size_t kReadBytes = std::size_t{128} << 10U;

  /// Reads nothing yet. `file` must outlive the cursor. Tests shrink `read_bytes`.
  TfRecordCursor(const InputFile& file, FileName name, std::size_t max_record_bytes,
                 std::size_t read_bytes = kReadBytes)
      : file_{&file}, name_{std::move(name)}, max_record_bytes_{max_record_bytes}, read_bytes_{read_bytes} {}

  /// From now on a plain, regular file is mapped and not read, where the system allows that.
  void prefer_mapping() noexcept { prefers_mapping_ = file_->is_regular(); }

  /// The file's compression, as its first bytes suggest.
  [[nodiscard]] std::optional<Wrapper> wrapper() {
    return step([&] { return inflater_ ? std::optional{inflater_->wrapper()} : std::nullopt; });
  }

  /// The next record, checked, and valid until the next call; or nothing at the end.
  [[nodiscard]] std::optional<std::span<const std::byte>> next() {
    return step([&]() -> std::optional<std::span<const std::byte>> {
      if (window_) check_mapped_file();
      if (!read_header()) return std::nullopt;
      if (!fill(length_ + kRecordFrameBytes)) throw DataError{cut_in_record(length_, held() - kRecordHeaderBytes)};
      const std::span<const std::byte> data{begin_ + kRecordHeaderBytes, length_};
      const std::uint32_t crc = window_ ? window_.checksum(data) : crc32c(data);
      if (masked_crc(crc) != load_little_endian<std::uint32_t>(data.data() + length_)) {
        throw DataError{std::string{kDamagedRecordData}};
      }
      pass_record();
      return data;
    });
  }

  /// Passes the next record of a plain, regular file, and checks all of it but its data. False at the end.
  [[nodiscard]] bool skip() {
    return step([&] {
      if (!read_header()) return false;
      if (held() < length_ + kRecordFrameBytes) check_file_holds_record();
      pass_record();
      return true;
    });
  }

  /// Where the next record starts.
  [[nodiscard]] std::uint64_t offset() const noexcept { return offset_; }

 private:
  static constexpr std::size_t kLine = 64;

  struct Free {
    void operator()(std::byte* memory) const noexcept { std::free(memory); }
  };

  /// Runs `body`, and adds the place to the reason that it throws.
  template <class Body>
  auto step(const Body& body) -> decltype(body()) {
    if (failure_) std::rethrow_exception(failure_);
    try {
      if (!buffer_) start();
      return body();
    } catch (const DataError& reason) {
      failure_ = std::make_exception_ptr(placed(cause_of(reason)));
      begin_ = end_ = nullptr;
      buffer_.reset();  // it may hold most of the memory that there is
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
    std::rethrow_exception(failure_);
  }

  /// A plain file's first length can look like a magic number, so a valid header decides first.
  void start() {
    head_bytes_ = file_->read(0, head_);
    const std::span<const std::byte> head{head_.data(), head_bytes_};
    if (!resize(std::max(read_bytes_, kRecordHeaderBytes))) throw std::bad_alloc{};
    begin_ = end_ = buffer_.get();
    const bool plain = head_bytes_ == kRecordHeaderBytes && checksum_follows(head_.data(), kRecordLengthBytes);
    if (const auto magic = wrapper_of(head); magic && !plain) {
      inflater_ = std::make_unique<Inflater>(*file_, *magic, head, read_bytes_);
    } else {
      end_ = std::ranges::copy(head, begin_).out;
    }
  }

  [[nodiscard]] DataError placed(std::string_view reason) const {
    if (!inflater_) return record_error(name_, number_, offset_, reason);
    if (offset_ == 0 && held() == 0) {  // nothing has been inflated, so the magic number may have misled
      if (head_bytes_ == kRecordHeaderBytes && is_almost_record_header(head_)) {
        return record_error(name_, 0, 0, kDamagedRecordLength);
      }
      if (head_bytes_ < kRecordHeaderBytes && load_little_endian<std::uint32_t>(&head_[4]) == 0) {
        return record_error(name_, 0, 0,
                            text("the file is cut short: it has only ", head_bytes_, " bytes. Copy or write it again"));
      }
    }
    if (!seen_header_ && inflater_->wrapper() == Wrapper::zlib) {
      return record_error(name_, 0, 0, text(not_records({head_.data(), head_bytes_}), ". Read as zlib: ", reason));
    }
    return record_error(name_, number_, offset_, reason, name_of(inflater_->wrapper()));
  }

  /// Sets `length_`, unless the file ends here.
  bool read_header() {
    if (!fill(kRecordHeaderBytes)) {
      if (held() != 0) throw DataError{cut_in_record_header(held())};
      check_unchanged();
      return false;
    }
    if (!checksum_follows(begin_, kRecordLengthBytes)) refuse_header();
    seen_header_ = true;
    length_ = load_little_endian<std::uint64_t>(begin_);
    if (length_ > capacity_ || length_ > max_record_bytes_) check_large_length();
    return true;
  }

  /// A file that is cut or rewritten between two records fails no checksum. It may be appended to.
  void check_unchanged() const {
    if (!file_->is_regular()) return;
    const InputFile::Version now = file_->present_version();
    if (now.bytes > file_->version().bytes || now == file_->version()) return;
    throw DataError{text("the file has been cut or rewritten since it was opened. ", kLeaveFileAlone)};
  }

  /// Reading a page that is gone would raise SIGBUS.
  void check_mapped_file() {
    const TimePoint start = burst_.access();
    if (checked_at_ >= start) return;
    if (file_->size() < offset_ + held()) {
      throw DataError{text("the file has been cut since it was mapped. ", kLeaveFileAlone)};
    }
    checked_at_ = start;
    burst_.end_check();
  }

  [[noreturn]] void refuse_header() const {
    RecordHeader header{};
    std::memcpy(header.data(), begin_, header.size());
    if (seen_header_ || is_almost_record_header(header)) throw DataError{std::string{kDamagedRecordLength}};
    throw DataError{not_records(header)};
  }

  /// The end of the file comes first, since a higher limit would not cure it.
  void check_large_length() const {
    if (!inflater_ && file_->is_regular()) check_file_holds_record();
    if (length_ <= max_record_bytes_) return;
    throw DataError{text("the record has ", counted(length_, "byte"), ", more than max_record_bytes, which is ",
                         max_record_bytes_, ". Raise that option if such records are expected")};
  }

  void check_file_holds_record() const {
    const std::uint64_t data_offset = offset_ + kRecordHeaderBytes;
    const std::uint64_t present = std::max(file_->size(), data_offset) - data_offset;
    if (present < length_ || present - length_ < kRecordChecksumBytes) throw DataError{cut_in_record(length_, present)};
  }

  void pass_record() noexcept {
    begin_ += std::min(length_ + kRecordFrameBytes, held());
    offset_ += length_ + kRecordFrameBytes;
    ++number_;
  }

  [[nodiscard]] std::size_t held() const noexcept { return static_cast<std::size_t>(end_ - begin_); }

  /// Makes the buffer hold `wanted` bytes from `offset_` on. False if the file ends first.
  bool fill(std::size_t wanted) {
    return held() >= wanted || (map_more(wanted) ? held() >= wanted : read_more(wanted));
  }

  /// False if the bytes are to be read.
  bool map_more(std::size_t wanted) {
    if (!prefers_mapping_ || inflater_) return false;
    const std::span<std::byte> bytes = window_.move_to(*file_, offset_, wanted);
    prefers_mapping_ = !bytes.empty();
    begin_ = prefers_mapping_ ? bytes.data() : buffer_.get();
    end_ = begin_ + bytes.size();
    return prefers_mapping_;
  }

  bool read_more(std::size_t wanted) {
    // Among large records, a read stops after the next header: what it took beyond would have to be moved.
    const bool large = length_ >= read_bytes_ / 4;
    const std::size_t goal = large ? wanted + kRecordHeaderBytes : std::max(wanted, read_bytes_);
    move_to(buffer_.get());
    while (held() < wanted) {
      if (held() == capacity_) grow(goal);
      const std::span<std::byte> room{end_, std::min(goal, capacity_) - held()};
      const std::size_t got = inflater_ ? inflater_->read_some(room) : file_->read_some(offset_ + held(), room);
      if (got == 0) return false;
      end_ += got;
    }
    return true;
  }

  /// Only when the buffer is full, so that memory follows the bytes that have come, not the length that was claimed.
  /// `realloc` moves a large block's pages and copies nothing, so a record never takes much more than its size.
  void grow(std::size_t goal) {
    // Records that get longer and longer should not each need another block.
    const std::size_t capacity = std::min(2 * capacity_, goal + (goal / 16));
    const std::ptrdiff_t start = begin_ - buffer_.get();
    const std::size_t bytes = held();
    if (!resize(capacity)) throw DataError{no_memory_for(length_)};
    begin_ = buffer_.get() + start;
    end_ = begin_ + bytes;
    move_to(buffer_.get());
  }

  [[nodiscard]] bool resize(std::size_t capacity) noexcept {
    std::byte* const old = buffer_.release();
    auto* const resized = static_cast<std::byte*>(std::realloc(old, capacity + kLine));
    buffer_.reset(resized != nullptr ? resized : old);
    if (resized != nullptr) capacity_ = capacity;
    return resized != nullptr;
  }

  /// Each byte gets the place in a cache line that it has in the page cache, since the kernel copies fastest then.
  void move_to(std::byte* buffer) noexcept {
    std::byte* const start = buffer + ((offset_ - reinterpret_cast<std::uintptr_t>(buffer)) % kLine);
    const std::size_t bytes = held();
    std::memmove(start, begin_, bytes);
    begin_ = start;
    end_ = start + bytes;
  }

  const InputFile* file_;
  FileName name_;
  std::size_t max_record_bytes_;
  std::size_t read_bytes_;

  RecordHeader head_{};  // the file's first bytes as they are stored
  std::size_t head_bytes_ = 0;
  std::unique_ptr<Inflater> inflater_;

  bool prefers_mapping_ = false;
  AccessBurst burst_;
  TimePoint checked_at_;
  MappedWindow window_;                      // while it has a mapping, that stands for the buffer
  std::unique_ptr<std::byte, Free> buffer_;  // null before the first call, and after a failure
  std::size_t capacity_ = 0;
  std::byte* begin_ = nullptr;  // the byte at `offset_`
  std::byte* end_ = nullptr;

  std::uint64_t offset_ = 0;  // in the inflated content, if the file is compressed
  std::uint64_t number_ = 0;
  std::size_t length_ = 0;  // from the latest header
  bool seen_header_ = false;
  std::exception_ptr failure_;
};

}  // namespace lockstep::detail
