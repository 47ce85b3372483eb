// From paths and patterns to a checked list of files.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/patterns.hpp>
#include <lockstep/data/detail/records/shard_names.hpp>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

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

/// A list of distinct, readable files. It opens none: to open a FIFO would wait for its writer, or disturb it.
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
      if (choices.empty()) add_matches(pattern, pattern == entry);
      if (files_.size() > limit_) throw_too_many_files(entry, limit_);
    }
  }

  void require_complete_shards() const { shards_.require_complete(); }

  /// An interrupted copy leaves a file of no bytes. So does a writer that had no record, and nothing tells them apart.
  void require_no_empty_file() const {
    if (empty_.empty()) return;
    throw DataError{text(path_in_quotes(files_[empty_.front()]), " has no bytes",
                         empty_.size() > 1 ? text(", like ", empty_.size() - 1, " more of the files") : "",
                         ". Copy or write it again. If it is meant to hold no record, use Paths::allow_empty_files")};
  }

  [[nodiscard]] std::vector<std::string> take() && { return std::move(files_); }

 private:
  void add_matches(const std::string& pattern, bool is_whole_entry) {
    if (pattern.empty()) throw DataError{"a path is empty. Is a flag or a variable not set?"};
    std::vector<std::string> matches = wildcard_matches(pattern);
    std::string_view wildcards = last_name(pattern);
    if (matches.empty() || (matches.size() == 1 && !entry_exists(matches.front()))) {
      if (std::vector<std::string> shards = shard_spec_matches(pattern); !shards.empty()) {
        matches = std::move(shards);
        wildcards = "*";
      }
    }
    if (matches.empty()) {
      throw DataError{text("no file matches ", path_in_quotes(pattern), working_folder_note(pattern))};
    }
    require_one_count(pattern, matches);
    for (const std::string& path : matches) {
      add_file(path);
      shards_.add(path, wildcards, is_whole_entry && path == pattern);
    }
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
    if (S_ISREG(status.st_mode) && status.st_size == 0) empty_.push_back(files_.size());
    files_.push_back(path);
  }

  using Identity = std::array<std::uint64_t, 3>;

  Environment environment_;
  std::size_t limit_;
  std::vector<std::string> files_;
  std::map<Identity, std::size_t> positions_;
  std::vector<std::size_t> empty_;
  ShardSets shards_;
};

}  // namespace lockstep::detail
