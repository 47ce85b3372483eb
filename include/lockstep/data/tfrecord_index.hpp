// Random access to the records of TFRecord files.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/index_iterator.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <lockstep/data/detail/records/tfrecord_cursor.hpp>
#include <lockstep/data/detail/records/tfrecord_format.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/data/paths.hpp>
#include <lockstep/data/tfrecord_reader.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {
namespace detail {

/// Where the records of one plain file are. It never changes, so threads share it without a lock.
class IndexedTfRecordFile {
 public:
  IndexedTfRecordFile(const std::string& path, std::size_t max_record_bytes)
      : name_{path}, anchored_{anchored_path(path)} {
    InputFile file{name_, O_NONBLOCK};  // or opening a pipe would wait for its writer
    if (!file.is_regular()) refuse("it is not a regular file. Read it with TfRecordReader");
    TfRecordCursor cursor{file, name_, max_record_bytes};
    if (const auto wrapper = cursor.wrapper()) {
      static_cast<void>(cursor.next());  // throws a better error if the file only looks compressed
      refuse(text("it is compressed with ", name_of(*wrapper),
                  ", which allows no random access. Decompress it, or read it in order with TfRecordReader"));
    }
    const auto index = [&] {
      while (cursor.skip()) offsets_.push_back(cursor.offset());
    };
    if (!try_allocating(index)) refuse(text("there is no memory for more than ", size(), " records of 8 bytes each"));
    offsets_.shrink_to_fit();
    version_ = file.version();
    if (can_spare(file.descriptor())) kept_.emplace(std::move(file));
  }

  [[nodiscard]] std::size_t size() const noexcept { return offsets_.size() - 1; }

  [[nodiscard]] std::vector<std::byte> read(std::size_t number) const {
    try {
      return kept_ ? read_from(*kept_, number) : read_from(InputFile{anchored_, O_NONBLOCK}, number);
    } catch (const DataError& reason) {
      throw record_error(name_, number, offsets_[number], cause_of(reason));
    }
  }

 private:
  /// A new descriptor is the lowest free one, so this keeps all indexes together within a quarter of the limit.
  static bool can_spare(int descriptor) noexcept {
    rlimit limit{};
    return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           static_cast<rlim_t>(descriptor) < std::min<rlim_t>(limit.rlim_cur / 4, 512);
  }

  [[nodiscard]] std::vector<std::byte> read_from(const InputFile& file, std::size_t number) const {
    const std::size_t length = offsets_[number + 1] - offsets_[number] - kRecordFrameBytes;
    std::vector<std::byte> record;
    if (!try_allocating([&] { record.resize(length + kRecordChecksumBytes); })) throw DataError{no_memory_for(length)};
    const std::size_t got = file.read(offsets_[number] + kRecordHeaderBytes, record);
    if (got != record.size() || file.present_version() != version_) refuse_changed();
    if (!checksum_follows(record.data(), length)) throw DataError{std::string{kDamagedRecordData}};
    record.resize(length);
    return record;
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    throw DataError{text("cannot index ", name_.quoted(), ": ", reason)};
  }

  [[noreturn]] static void refuse_changed() {
    throw DataError{"the file has changed since it was indexed. Leave it alone while it is in use"};
  }

  FileName name_;
  FileName anchored_;
  InputFile::Version version_;
  std::vector<std::uint64_t> offsets_{0};  // of each record, and of the end
  std::optional<InputFile> kept_;          // without it, each read opens the file
};

}  // namespace detail

/// The records of plain TFRecord files, one file after another, as a sized random-access view. An element is a
/// `std::vector<std::byte>`, read and checked at each access.
///
/// It holds 8 bytes a record, which copies share. Any number of threads may read at once, and there may be more files
/// than descriptors.
class TfRecordIndex : public std::ranges::view_interface<TfRecordIndex> {
 public:
  /// Reads and checks the header of every record.
  /// @throws DataError as `Paths::expand` does, or if a file is compressed, cut short, or has no bytes, a damaged
  /// header or too long a record; ConfigError if an option is outside its range.
  explicit TfRecordIndex(const Paths& paths, const TfRecordReadOptions& options = {}) {
    const std::size_t max_record_bytes = detail::max_record_bytes_of(options);
    auto impl = std::make_shared<Impl>();
    impl->paths = detail::data_files(paths);
    for (const std::string& path : impl->paths) {
      const std::size_t records = impl->files.emplace_back(path, max_record_bytes).size();
      impl->starts.push_back(impl->starts.back() + records);
    }
    impl_ = std::move(impl);
  }

  /// The number of records in all files.
  [[nodiscard]] std::size_t size() const noexcept { return impl_ ? impl_->starts.back() : 0; }

  /// The names of the files, in order.
  [[nodiscard]] std::vector<std::string> files() const { return impl_ ? impl_->paths : std::vector<std::string>{}; }

  /// Record `index`.
  /// @throws DataError if it is damaged, or its file has changed or gone; ConfigError if there is no such record.
  [[nodiscard]] std::vector<std::byte> operator[](std::size_t index) const {
    if (index >= size()) {
      throw ConfigError{
          detail::text("there is no record ", index, " in an index of ", detail::counted(size(), "record"))};
    }
    const std::vector<std::size_t>& starts = impl_->starts;
    const auto file = static_cast<std::size_t>(std::ranges::upper_bound(starts, index) - starts.begin()) - 1;
    return impl_->files[file].read(index - starts[file]);
  }

  /// @name Iterators, valid while this object stays where it is.
  /// @{
  [[nodiscard]] detail::IndexIterator<TfRecordIndex> begin() const { return {*this, 0}; }
  [[nodiscard]] detail::IndexIterator<TfRecordIndex> end() const { return {*this, size()}; }
  /// @}

 private:
  struct Impl {
    std::vector<std::string> paths;
    std::vector<detail::IndexedTfRecordFile> files;
    std::vector<std::size_t> starts{0};  // the index of each file's first record, and the total
  };

  std::shared_ptr<const Impl> impl_;
};

}  // namespace lockstep
