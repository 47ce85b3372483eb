// Fixed-size records and windows of tokens, read in place from mapped files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/detail/records/index_iterator.hpp>
#include <lockstep/data/paths.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace lockstep {

/// How `MappedRecords<T>` cuts each file: a header, then tokens, of which a window of `window` starts every `stride`.
/// Counts take any integer type, and none may pass 2^40.
struct MappedRecordsOptions {
  /// Bytes before each file's first token, a multiple of `alignof(T)`.
  Count header_bytes = 0;

  /// Tokens in one element: a record's size, or for a language model the context plus one. It must be set.
  Count window = 0;

  /// Tokens from the start of one window to the start of the next, at least 1. Absent: `window`.
  std::optional<Count> stride{};

  /// What it means when a file ends inside a window. False, for records: the file was cut, which is an error. True,
  /// for a stream of tokens: the tokens after its last whole window are left out.
  bool drop_tail = false;

  /// Bytes in one token, a multiple of `sizeof(T)` up to 2^20. Absent: `sizeof(T)`. With `std::byte` for `T`, it gives
  /// a width that is known only at run time; an element then holds `window * token_bytes` bytes.
  std::optional<Count> token_bytes{};

  /// What each file's first four bytes must be, as a little-endian number: 20240520 for llm.c's 16-bit tokens, and
  /// 20240801 for its 32-bit ones.
  std::optional<std::uint32_t> magic{};

  /// Where in each file's header a little-endian 32-bit number counts its tokens. Absent: 8 for llm.c's files, which
  /// are known by their magic number and header, when read as tokens of 2 or 4 bytes; otherwise there is no count.
  std::optional<Count> count_offset{};
};

namespace detail {

/// The mapped files of a `MappedRecords`, and their windows as bytes. It never changes.
class MappedWindows {
 public:
  /// For tokens whose type has this size and alignment.
  LOCKSTEP_DECL MappedWindows(const Paths& paths, const MappedRecordsOptions& options, std::size_t size,
                              std::size_t alignment);

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] LOCKSTEP_DECL const std::vector<std::string>& paths() const noexcept;
  [[nodiscard]] LOCKSTEP_DECL std::span<const std::byte> header(Count file) const;
  [[nodiscard]] LOCKSTEP_DECL std::span<const std::byte> window(std::size_t index) const;

 private:
  struct Files;

  std::shared_ptr<const Files> files_;
  std::size_t size_;
};

/// What the copies of a `MappedRecords<T>` share, and its iterators point to.
template <class T>
struct MappedWindowsOf : MappedWindows {
  MappedWindowsOf(const Paths& paths, const MappedRecordsOptions& options)
      : MappedWindows{paths, options, sizeof(T), alignof(T)} {}

  [[nodiscard]] std::span<const T> operator[](std::size_t index) const {
    const std::span<const std::byte> bytes = window(index);
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
};

}  // namespace detail

/// The records or token windows of some files, as a sized random-access view of `std::span<const T>`. `T` is the token:
/// `std::uint16_t`, `std::uint32_t`, `std::byte` for plain records, or a struct, read in the machine's byte order.
/// Windows come in the order of the files, and never cross from one file into the next.
///
/// The files are mapped and not read, so a replica fetches only the pages that it touches, and the kernel may drop them
/// again. The view keeps no descriptor open, and its own memory grows only with the number of files. Copies are cheap
/// and share the mappings; many threads may read at once. Spans and iterators are valid while any copy lives.
///
/// A file may be renamed, removed or appended to meanwhile, to no effect. If it is cut or rewritten, the next access
/// throws a `DataError`, and so does the next batch of a data set. A span that is in use just then is not protected: as
/// with any mapping, touching a page that is gone, or that the disk fails to read, ends the process with SIGBUS.
template <class T = std::byte>
class MappedRecords : public std::ranges::view_interface<MappedRecords<T>> {
  static_assert(
      std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>,
      "lockstep: MappedRecords reads a file's bytes as T, so T must be a number or a plain struct of numbers");

 public:
  /// Maps the files and checks their sizes. A file with nothing after its header gives no elements.
  /// @throws ConfigError if an option is out of range, or `header_bytes` would misalign `T`.
  /// @throws DataError as `Paths::expand` does; if a file is not regular, has no bytes or cannot be mapped; if its
  /// header has another `magic` or count; or if it ends inside its header, inside a token, or without `drop_tail`
  /// inside a window.
  MappedRecords(const Paths& paths, const MappedRecordsOptions& options)
      : windows_{std::make_shared<const detail::MappedWindowsOf<T>>(paths, options)} {}

  /// @name Moving copies too, so a view is never left without its files.
  /// @{
  MappedRecords(const MappedRecords&) = default;
  MappedRecords& operator=(const MappedRecords&) = default;
  ~MappedRecords() = default;
  /// @}

  /// The number of windows in all files.
  [[nodiscard]] std::size_t size() const noexcept { return windows_->size(); }

  /// Window `index`, found in time logarithmic in the number of files.
  /// @throws ConfigError unless `index < size()`; DataError if its file has been cut or rewritten.
  [[nodiscard]] std::span<const T> operator[](Count index) const { return (*windows_)[index]; }

  /// @name Random-access iterators over the windows.
  /// @{
  [[nodiscard]] auto begin() const noexcept { return detail::IndexIterator{*windows_, 0}; }
  [[nodiscard]] auto end() const noexcept { return detail::IndexIterator{*windows_, size()}; }
  /// @}

  /// The names of the files, in order.
  [[nodiscard]] const std::vector<std::string>& files() const noexcept { return windows_->paths(); }

  /// The first `header_bytes` bytes of `files()[file]`, for checking a magic number or reading a shape.
  /// @throws ConfigError if there is no such file; DataError as `operator[]` does.
  [[nodiscard]] std::span<const std::byte> header(Count file) const { return windows_->header(file); }

 private:
  std::shared_ptr<const detail::MappedWindowsOf<T>> windows_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/data/impl/mapped_records.ipp>
#endif
