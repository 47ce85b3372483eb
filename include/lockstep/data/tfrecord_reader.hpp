// Reading a TFRecord file from start to end.
#pragma once

#include <fcntl.h>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <lockstep/data/count.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <lockstep/data/detail/records/tfrecord_cursor.hpp>
#include <lockstep/data/file_name.hpp>
#include <memory>
#include <optional>
#include <span>

namespace lockstep {

/// How a `TfRecordReader` or a `TfRecordIndex` reads.
struct TfRecordReadOptions {
  /// A longer record is an error. This bounds the memory that a file can claim. From 0 to 2^62; 1 GiB unless set.
  Count max_record_bytes = std::size_t{1} << 30U;

  /// Whether a reader maps a plain file, 4 MiB at a time, in place of copying it. That is faster for large records in
  /// the page cache, but a disk that fails, or a cut while a record is being read, then raises SIGBUS and not
  /// `DataError`. An index ignores it.
  bool memory_map = false;
};

namespace detail {

[[nodiscard]] inline std::size_t max_record_bytes_of(const TfRecordReadOptions& options) {
  return options.max_record_bytes.checked("the option max_record_bytes", 0, std::size_t{1} << 62U);
}

}  // namespace detail

/// The records of one TFRecord file or pipe, as a single-pass range of `std::span<const std::byte>`. A span is valid
/// until the next increment. Plain, gzip and zlib are told apart by content, and every checksum is checked.
///
/// A record is read when an iterator is compared or dereferenced, so `std::views::take(n)` never fails on, or waits
/// for, a later one. Those operations, and an increment past a record that was not read, throw a `DataError` with the
/// file, the record's number and its offset, after all sound records before it, and then every time.
/// Memory follows the longest record, not the file. Iterators survive a move. One thread at a time may use it.
class TfRecordReader {
  class Impl;

 public:
  /// An input iterator. All those of one reader share its position.
  class iterator {  // NOLINT(readability-identifier-naming): the standard library's name
   public:
    /// @name As `std::input_iterator` requires.
    /// @{
    using value_type = std::span<const std::byte>;
    using difference_type = std::ptrdiff_t;

    iterator() = default;

    [[nodiscard]] value_type operator*() const { return impl_->current().value_or(value_type{}); }
    iterator& operator++() {
      impl_->advance();
      return *this;
    }
    void operator++(int) { ++*this; }
    [[nodiscard]] bool operator==(std::default_sentinel_t /*end*/) const {
      return impl_ == nullptr || !impl_->current();
    }
    /// @}

   private:
    friend TfRecordReader;
    explicit iterator(Impl* impl) noexcept : impl_{impl} {}

    Impl* impl_ = nullptr;
  };

  /// Opens `path`, a string or a `std::filesystem::path`, and reads nothing yet.
  /// @throws DataError if it cannot be opened or is a directory; ConfigError if an option is outside its range.
  explicit TfRecordReader(const FileName& path, const TfRecordReadOptions& options = {})
      : impl_{std::make_unique<Impl>(path, options)} {}

  /// At the first record that no iterator has been incremented past.
  [[nodiscard]] iterator begin() noexcept { return iterator{impl_.get()}; }

  /// The end of the file.
  [[nodiscard]] static std::default_sentinel_t end() noexcept { return {}; }

 private:
  class Impl {
   public:
    Impl(const FileName& path, const TfRecordReadOptions& options)
        : file_{path}, cursor_{file_, path, detail::max_record_bytes_of(options)} {
      if (options.memory_map) cursor_.prefer_mapping();
      static_cast<void>(::posix_fadvise(file_.descriptor(), 0, 0, POSIX_FADV_SEQUENTIAL));
    }

    const std::optional<std::span<const std::byte>>& current() {
      if (!loaded_) current_ = cursor_.next();
      loaded_ = true;
      return current_;
    }

    void advance() { loaded_ = !current(); }

   private:
    detail::InputFile file_;
    detail::TfRecordCursor cursor_;
    std::optional<std::span<const std::byte>> current_;
    bool loaded_ = false;
  };

  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep
