// What a shell makes of a file pattern: braces, a tilde and wildcards.
#pragma once

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace lockstep::detail {

inline constexpr std::size_t kMaxFiles = std::size_t{1} << 20U;

[[noreturn]] inline void throw_too_many_files(std::string_view pattern, std::size_t limit) {
  throw DataError{text(path_in_quotes(pattern), " makes more than ", limit, " files, the limit. Join small files")};
}

/// Whether a folder has an entry of this name, be it a broken link. If not, `errno` says why.
[[nodiscard]] inline bool entry_exists(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0;
}

/// Such as "gs://bucket/data", unless there is a folder "gs:".
[[nodiscard]] inline bool is_url(const std::string& path) {
  return path.find("://") != std::string::npos && !path.starts_with('/') &&
         !entry_exists(path.substr(0, path.find('/')));
}

/// The numbers of a sequence such as "008..011", padded as its ends are. None if `inside` is not a sequence.
[[nodiscard]] inline std::vector<std::string> number_sequence(std::string_view inside, std::string_view pattern) {
  const std::size_t dots = inside.find("..");
  if (dots == std::string_view::npos) return {};
  std::size_t width = 0;
  const auto parse = [&width](std::string_view digits, std::uint64_t& number) {
    if (digits.size() > 1 && digits.front() == '0') width = std::max(width, digits.size());
    const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return failure == std::errc{} && end == digits.data() + digits.size();
  };
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  if (!parse(inside.substr(0, dots), first) || !parse(inside.substr(dots + 2), last)) return {};
  const std::uint64_t steps = first < last ? last - first : first - last;
  if (steps >= kMaxFiles) throw_too_many_files(pattern, kMaxFiles);

  std::vector<std::string> numbers;
  for (std::uint64_t step = 0; step <= steps; ++step) {
    const std::string digits = text(first < last ? first + step : first - step);
    numbers.push_back(std::string(width - std::min(width, digits.size()), '0') + digits);
  }
  return numbers;
}

/// `pattern` once for each choice of the braces that open at `open`. None if they are unclosed or offer no choice.
[[nodiscard]] inline std::vector<std::string> choices_at(std::string_view pattern, std::size_t open) {
  std::vector<std::string> choices;
  std::size_t start = open + 1;
  std::size_t depth = 0;
  for (std::size_t at = start; at < pattern.size(); ++at) {
    if (pattern[at] == '\\') {
      ++at;
    } else if (pattern[at] == '{') {
      ++depth;
    } else if (depth > 0) {
      if (pattern[at] == '}') --depth;
    } else if (pattern[at] == ',' || pattern[at] == '}') {
      choices.emplace_back(pattern.substr(start, at - start));
      start = at + 1;
      if (pattern[at] == ',') continue;
      if (choices.size() == 1) choices = number_sequence(choices.front(), pattern);
      for (std::string& choice : choices) choice = text(pattern.substr(0, open), choice, pattern.substr(start));
      return choices;
    }
  }
  return {};
}

/// `pattern` once for each choice of its first braces, leaving alone those in the name of an existing file or folder.
/// `GLOB_BRACE` would pass over a choice that names no file, and so lose data without a word.
[[nodiscard]] inline std::vector<std::string> brace_choices(const std::string& pattern) {
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '\\') {
      ++at;
    } else if (pattern[at] == '{' && !entry_exists(pattern.substr(0, pattern.find('/', at)))) {
      if (auto choices = choices_at(pattern, at); !choices.empty()) return choices;
    }
  }
  return {};
}

/// `pattern` with a leading `~` replaced by the home folder. `GLOB_TILDE` is not safe to use from several threads.
[[nodiscard]] inline std::string with_home(const std::string& pattern, const Environment& environment) {
  if (pattern != "~" && !pattern.starts_with("~/")) return pattern;
  const std::string home = environment("HOME").value_or("");
  if (home.empty()) throw DataError{text("cannot find ", path_in_quotes(pattern), ": HOME is not set")};
  return home + pattern.substr(1);
}

/// `name` as a pattern that matches only itself.
[[nodiscard]] inline std::string without_wildcards(std::string_view name) {
  std::string out;
  for (const char letter : name) {
    if (std::string_view{"*?[\\"}.find(letter) != std::string_view::npos) out += '\\';
    out += letter;
  }
  return out;
}

[[nodiscard]] inline bool has_wildcards(std::string_view name) {
  return name.find_first_of("*?[\\") != std::string_view::npos;
}

/// Adds to `found` the entries of `folder` that match `name`. `folder` is empty or ends in a slash.
/// @returns 0, or the `errno` value that kept it from reading the folder.
[[nodiscard]] inline int match_in_folder(const std::string& folder, const std::string& name,
                                         std::vector<std::string>& found) {
  if (::faccessat(AT_FDCWD, folder.empty() ? "." : folder.c_str(), R_OK | X_OK, AT_EACCESS) != 0) return errno;
  const std::string pattern = without_wildcards(folder) + name;
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner{&matches, &::globfree};
  errno = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only its search for a home folder is unsafe, and that is not asked for
  const int outcome = ::glob(pattern.c_str(), GLOB_ERR | GLOB_NOSORT, nullptr, &matches);
  if (outcome == GLOB_NOMATCH) return 0;
  if (outcome != 0) return errno != 0 ? errno : EIO;
  for (const std::string_view match : std::span{matches.gl_pathv, matches.gl_pathc}) {
    const std::string_view entry = match.substr(match.rfind('/') + 1);
    if (entry != "." && entry != "..") found.push_back(text(folder, entry));
  }
  return 0;
}

/// As `match_in_folder`, but an entry called `name` is the only match. So is any plain name, unless it `must_exist`.
[[nodiscard]] inline int find_in_folder(const std::string& folder, const std::string& name, bool must_exist,
                                        std::vector<std::string>& found) {
  std::string path = folder + name;
  if ((!must_exist && !has_wildcards(name)) || entry_exists(path)) {
    found.push_back(std::move(path));
    return 0;
  }
  return has_wildcards(name) ? match_in_folder(folder, name, found) : errno;
}

/// The paths that match `pattern`, in byte order. It goes one folder at a time, because `glob` over a whole pattern
/// passes over folders that it may not enter, and takes the brackets in an existing folder's name for a wildcard.
/// @throws DataError if a folder on the way cannot be read.
[[nodiscard]] inline std::vector<std::string> wildcard_matches(const std::string& pattern) {
  std::vector<std::string> found{""};
  for (std::size_t start = 0; start <= pattern.size();) {
    const std::size_t end = std::min(pattern.find('/', start), pattern.size());
    const std::string name = pattern.substr(start, end - start);
    // A folder that a wildcard chose may well lack the rest of the path, or be a file.
    const bool chosen = has_wildcards(pattern.substr(0, start));
    for (const std::string& parent : std::exchange(found, {})) {
      const std::string folder = start == 0 ? "" : parent + "/";
      const int failure = find_in_folder(folder, name, chosen, found);
      if (failure != 0 && !(chosen && (failure == ENOENT || failure == ENOTDIR))) {
        throw DataError{text("cannot search the folder ", path_in_quotes(folder.empty() ? "." : folder), " for ",
                             path_in_quotes(pattern), ": ", error_text(failure))};
      }
      if (found.size() > kMaxFiles) throw_too_many_files(pattern, kMaxFiles);
    }
    start = end + 1;
  }
  std::sort(found.begin(), found.end());
  return found;
}

}  // namespace lockstep::detail
