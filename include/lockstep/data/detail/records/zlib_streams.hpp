// gzip and zlib streams: recognising, inflating and deflating them.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// What surrounds the deflated data. The values are zlib's `windowBits`.
enum class Wrapper : std::uint8_t { zlib = 15, gzip = 31 };

[[nodiscard]] inline std::string_view name_of(Wrapper wrapper) { return wrapper == Wrapper::gzip ? "gzip" : "zlib"; }

/// The wrapper whose magic number begins `head`. That of zlib is weak: one pair of bytes in 2,000 is one.
[[nodiscard]] inline std::optional<Wrapper> wrapper_of(std::span<const std::byte> head) {
  if (head.size() < 2) return std::nullopt;
  const unsigned magic = (static_cast<unsigned>(head[0]) << 8U) | static_cast<unsigned>(head[1]);
  if (magic == 0x1f8bU) return Wrapper::gzip;
  // Deflate, a window of at most 32 KiB, no preset dictionary, and the check bits.
  if ((magic & 0x8f20U) == 0x0800U && magic % 31 == 0) return Wrapper::zlib;
  return std::nullopt;
}

/// zlib counts in 32 bits.
inline constexpr std::size_t kLargestZlibStep = std::size_t{1} << 30U;

inline void check_zlib_start(int status) {
  if (status != Z_OK) throw Error{text("zlib cannot start: ", ::zError(status))};
}

/// The content of a compressed file: one stream, or several end to end.
class Inflater {
 public:
  /// `head` is what has been read of `file` already. `file` must outlive the inflater.
  Inflater(const InputFile& file, Wrapper wrapper, std::span<const std::byte> head, std::size_t read_bytes)
      : file_{&file}, wrapper_{wrapper}, input_(std::max(read_bytes, head.size())) {
    std::ranges::copy(head, input_.begin());
    offer(head.size());
    check_zlib_start(inflateInit2(&stream_, static_cast<int>(wrapper)));
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { ::inflateEnd(&stream_); }

  [[nodiscard]] Wrapper wrapper() const noexcept { return wrapper_; }

  /// Gives at least one byte, or none at the proper end.
  /// @throws DataError with the reason alone, once all that comes before the damage or the cut has been given.
  [[nodiscard]] std::size_t read_some(std::span<std::byte> into) {
    const auto room = static_cast<uInt>(std::min(into.size(), kLargestZlibStep));
    stream_.next_out = reinterpret_cast<Bytef*>(into.data());
    stream_.avail_out = room;
    while (stream_.avail_out == room) {
      if (status_ != Z_OK && status_ != Z_BUF_ERROR && status_ != Z_STREAM_END) fail();
      // After Z_OK, zlib may hold output that needs no more input.
      if (status_ != Z_OK && stream_.avail_in == 0 && !refill()) return 0;
      if (status_ == Z_STREAM_END) ::inflateReset(&stream_);
      status_ = ::inflate(&stream_, Z_NO_FLUSH);
    }
    return room - stream_.avail_out;
  }

 private:
  void offer(std::size_t bytes) {
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(bytes);
    offset_ += bytes;
  }

  bool refill() {
    offer(file_->read_some(offset_, input_));
    if (stream_.avail_in != 0 || status_ == Z_STREAM_END) return stream_.avail_in != 0;
    throw DataError{text("the file is cut short: its ", name_of(wrapper_), " stream is unfinished after ",
                         counted(offset_, "byte"), ". Copy or write it again")};
  }

  [[noreturn]] void fail() const {
    if (status_ == Z_MEM_ERROR) throw Error{"zlib is out of memory"};
    throw DataError{text("the compressed stream is damaged before offset ", offset_ - stream_.avail_in,
                         " of the file (", stream_.msg != nullptr ? stream_.msg : ::zError(status_),
                         "). Copy or write it again")};
  }

  const InputFile* file_;
  Wrapper wrapper_;
  std::vector<std::byte> input_;
  std::uint64_t offset_ = 0;  // in the file, of the next read
  z_stream stream_{};
  int status_ = Z_OK;
};

/// Makes one compressed stream, and hands it in pieces to `emit(std::span<const std::byte>)`.
class Deflater {
 public:
  explicit Deflater(Wrapper wrapper) {
    check_zlib_start(
        deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, static_cast<int>(wrapper), 8, Z_DEFAULT_STRATEGY));
  }
  Deflater(const Deflater&) = delete;
  Deflater& operator=(const Deflater&) = delete;
  ~Deflater() { ::deflateEnd(&stream_); }

  void add(std::span<const std::byte> bytes, const auto& emit) {
    while (!bytes.empty()) {
      const std::size_t step = std::min(bytes.size(), kLargestZlibStep);
      stream_.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(bytes.data()));  // zlib only reads it
      stream_.avail_in = static_cast<uInt>(step);
      drain(Z_NO_FLUSH, emit);
      bytes = bytes.subspan(step);
    }
  }

  void finish(const auto& emit) { drain(Z_FINISH, emit); }

 private:
  void drain(int flush, const auto& emit) {
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(output_.data());
      stream_.avail_out = static_cast<uInt>(output_.size());
      ::deflate(&stream_, flush);  // cannot fail on a stream that has started
      emit(std::span<const std::byte>{output_}.first(output_.size() - stream_.avail_out));
    } while (stream_.avail_out == 0);
  }

  std::vector<std::byte> output_ = std::vector<std::byte>(std::size_t{64} << 10U);
  z_stream stream_{};
};

}  // namespace lockstep::detail
