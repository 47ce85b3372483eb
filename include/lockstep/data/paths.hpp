// Files named by path or by pattern.
#pragma once

#include <concepts>
#include <initializer_list>
#include <lockstep/base/config.hpp>
#include <lockstep/core/error.hpp>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lockstep {

class Paths;

namespace detail {

/// A string of any kind, or a `std::filesystem::path`, which converts to one.
template <class T>
concept PathText = !std::is_null_pointer_v<std::remove_cvref_t<T>> &&
                   (std::convertible_to<const T&, std::string_view> || std::convertible_to<const T&, std::string>);

/// `paths.expand()` for files whose examples are to be read. @throws DataError also for a file of no bytes.
[[nodiscard]] LOCKSTEP_DECL std::vector<std::string> data_files(const Paths& paths);

}  // namespace detail

/// One or more files, each entry a path or a shell pattern: `"train-*.tfrecord"`, `{"a.bin", "b.bin"}`, a
/// `std::filesystem::path`, or a range of strings or paths.
///
/// Patterns have `*`, `?`, `[a-f]`, `{a,b}`, `{000..127}`, a leading `~/` and `\` to escape, as in a shell. Wildcards
/// match neither a slash nor a leading dot. `train@8`, `train@8.gz` and `train@*` stand for a set of shards, such as
/// `train-00000-of-00008` and the rest. The name of an existing file or folder is taken literally, whatever it holds.
class Paths {
 public:
  /// @name These only keep the text.
  /// @{
  template <detail::PathText Path>
  Paths(const Path& path) {  // NOLINT(google-explicit-constructor)
    keep(path);
  }
  template <std::ranges::input_range Range>
    requires(!detail::PathText<Range> && detail::PathText<std::ranges::range_value_t<Range>>)
  Paths(Range&& paths) {  // NOLINT(google-explicit-constructor, bugprone-forwarding-reference-overload)
    for (const auto& path : paths) keep(path);
  }
  Paths(std::initializer_list<Paths> lists) {
    for (const Paths& list : lists) {
      entries_.insert(entries_.end(), list.entries_.begin(), list.entries_.end());
      allows_missing_shards_ |= list.allows_missing_shards_;
      allows_empty_files_ |= list.allows_empty_files_;
    }
  }
  /// @}

  /// A copy for which a set of shards need not be complete, as where each host holds only its own.
  [[nodiscard]] Paths allow_missing_shards() const {
    Paths copy = *this;
    copy.allows_missing_shards_ = true;
    return copy;
  }

  /// A copy in which a file of no bytes holds no examples. Otherwise `record_files`, `TfRecordIndex` and
  /// `MappedRecords` refuse one, since an interrupted copy looks the same.
  [[nodiscard]] Paths allow_empty_files() const {
    Paths copy = *this;
    copy.allows_empty_files_ = true;
    return copy;
  }

  /// The names of the files as they are now, 1 to 2^20 of them. Entries and the choices in braces keep their order,
  /// and the matches of wildcards come in byte order, whatever the locale. It opens no file, so a FIFO is left as it
  /// is, and many threads may call it at once.
  /// @throws DataError if there is no entry, an entry or a choice in braces matches nothing, a file or a folder on the
  /// way is missing or unreadable, a match is a folder, or one file comes twice, under whichever names; if a pattern
  /// matches shards of two sets; or if a set lacks a shard that a pattern would match or that belongs with listed ones.
  [[nodiscard]] LOCKSTEP_DECL std::vector<std::string> expand() const;

 private:
  friend std::vector<std::string> detail::data_files(const Paths& paths);

  [[nodiscard]] LOCKSTEP_DECL std::vector<std::string> list(bool allows_empty_files) const;

  template <class Path>
  void keep(const Path& path) {
    if constexpr (std::is_pointer_v<Path>) {
      entries_.emplace_back(path == nullptr ? "" : path);  // as from getenv, or from past the end of argv
    } else {
      entries_.emplace_back(path);
    }
  }

  std::vector<std::string> entries_;
  bool allows_missing_shards_ = false;
  bool allows_empty_files_ = false;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/data/impl/paths.ipp>
#endif
