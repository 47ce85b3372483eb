// Files named by path or by pattern.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <lockstep/core/environment.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/records/patterns.hpp>
#include <map>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {
namespace detail {

/// A string of any kind, or a `std::filesystem::path`, which converts to one.
template <class T>
concept PathText = !std::is_null_pointer_v<std::remove_cvref_t<T>> &&
                   (std::convertible_to<const T&, std::string_view> || std::convertible_to<const T&, std::string>);

/// For a message about a file that was not found: where a relative `path` starts from, which launchers often change.
[[nodiscard]] inline std::string working_folder_note(std::string_view path) {
  std::array<char, 4096> folder{};
  if (path.starts_with('/') || ::getcwd(folder.data(), folder.size()) == nullptr) return {};
  return text(" (the working folder is ", path_in_quotes(folder.data()), ")");
}

/// @throws DataError that says why `path` cannot be read, given an `errno` value.
[[noreturn]] inline void throw_unreadable(const std::string& path, int code) {
  std::string note;
  if (code == ENOENT) note = entry_exists(path) ? " (it is a broken link)" : working_folder_note(path);
  throw DataError{text("cannot read ", path_in_quotes(path), ": ", error_text(code), note)};
}

/// Collects distinct, readable files without opening any: to open a FIFO would wait for its writer, or disturb it.
class FileList {
 public:
  explicit FileList(Environment environment = process_environment, std::size_t limit = kMaxFiles)
      : environment_{std::move(environment)}, limit_{limit} {}

  /// Adds the files that a path or pattern names.
  void add(const std::string& entry) {
    if (entry.find('\0') != std::string::npos) {
      throw DataError{text("the path ", path_in_quotes(entry), " holds a zero byte")};
    }
    if (is_url(entry)) {
      throw DataError{text(path_in_quotes(entry), " is a URL, but only files can be read. Copy the data or mount it")};
    }
    for (std::vector<std::string> pending{entry}; !pending.empty();) {
      const std::string pattern = with_home(pending.back(), environment_);
      pending.pop_back();
      const std::vector<std::string> choices = brace_choices(pattern);
      pending.insert(pending.end(), choices.rbegin(), choices.rend());
      if (choices.empty()) add_matches(pattern);
      if (files_.size() > limit_) throw_too_many_files(entry, limit_);
    }
  }

  [[nodiscard]] std::vector<std::string> take() && { return std::move(files_); }

 private:
  void add_matches(const std::string& pattern) {
    if (pattern.empty()) throw DataError{"a path is empty. Is a flag or a variable not set?"};
    const std::vector<std::string> matches = wildcard_matches(pattern);
    if (matches.empty()) {
      throw DataError{text("no file matches ", path_in_quotes(pattern), working_folder_note(pattern))};
    }
    for (const std::string& path : matches) add_file(path);
  }

  void add_file(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) throw_unreadable(path, errno);
    if (S_ISDIR(status.st_mode)) {
      throw DataError{text(path_in_quotes(path), " is a folder, not a file. For the files in it, give ",
                           path_in_quotes(path + (path.ends_with('/') ? "*" : "/*")))};
    }
    if (::faccessat(AT_FDCWD, path.c_str(), R_OK, AT_EACCESS) != 0) throw_unreadable(path, errno);

    // With the size, because some network file systems give several files one inode number.
    const Identity identity{status.st_dev, status.st_ino, static_cast<std::uint64_t>(status.st_size)};
    if (const auto [earlier, is_new] = positions_.try_emplace(identity, files_.size()); !is_new) {
      const std::string& other = files_[earlier->second];
      throw DataError{text("the file ", path_in_quotes(path), " comes twice",
                           other == path ? "" : text(" (first as ", path_in_quotes(other), ")"),
                           ", so its examples would be seen twice an epoch")};
    }
    files_.push_back(path);
  }

  using Identity = std::array<std::uint64_t, 3>;

  Environment environment_;
  std::size_t limit_;
  std::vector<std::string> files_;
  std::map<Identity, std::size_t> positions_;
};

}  // namespace detail

/// One or more files, each entry a path or a shell pattern: `"train-*.tfrecord"`, `{"a.bin", "b.bin"}`, a
/// `std::filesystem::path`, or a range of strings or paths.
///
/// Patterns have `*`, `?`, `[a-f]`, `{a,b}`, `{000..127}`, a leading `~/` and `\` to escape, as in a shell. Wildcards
/// match neither a slash nor a leading dot. The name of an existing file or folder is taken literally, whatever it
/// holds.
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
    for (const Paths& list : lists) entries_.insert(entries_.end(), list.entries_.begin(), list.entries_.end());
  }
  /// @}

  /// The names of the files as they are now, 1 to 2^20 of them. Entries and the choices in braces keep their order,
  /// and the matches of wildcards come in byte order, whatever the locale. It opens no file, so a FIFO is left as it
  /// is, and many threads may call it at once.
  /// @throws DataError if there is no entry, an entry or a choice in braces matches nothing, a file or a folder on the
  /// way is missing or unreadable, a match is a folder, or one file comes twice, under whichever names.
  [[nodiscard]] std::vector<std::string> expand() const {
    if (entries_.empty()) throw DataError{"the list of files is empty"};
    detail::FileList files;
    for (const std::string& entry : entries_) files.add(entry);
    return std::move(files).take();
  }

 private:
  template <class Path>
  void keep(const Path& path) {
    if constexpr (std::is_pointer_v<Path>) {
      entries_.emplace_back(path == nullptr ? "" : path);  // as from getenv, or from past the end of argv
    } else {
      entries_.emplace_back(path);
    }
  }

  std::vector<std::string> entries_;
};

}  // namespace lockstep
