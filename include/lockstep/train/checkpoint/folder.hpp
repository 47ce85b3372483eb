// The folder of a job's checkpoints: their names, and which are kept.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/records/folders.hpp>
#include <lockstep/train/checkpoint/format.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// How the hidden names of the files start that a job is still writing. Its generation follows.
[[nodiscard]] inline std::string partial_prefix(std::uint64_t job) { return text(".checkpoint-", job, "-"); }

struct CheckpointName {
  std::uint64_t number = 0;  ///< Counts the saves from 1, over restarts too.
  std::uint64_t step = 0;

  /// Padded, so that a listing is in order.
  [[nodiscard]] std::string spelled() const {
    const std::string digits = text(number);
    return text(kStart, std::string(6 - std::min<std::size_t>(6, digits.size()), '0'), digits, kMiddle, step, kEnd);
  }

  /// Only what `spelled` gives, so that a user's own files are never touched.
  [[nodiscard]] static std::optional<CheckpointName> parsed(std::string_view name) {
    const std::size_t middle = name.find(kMiddle, kStart.size());
    if (middle == std::string_view::npos) return std::nullopt;
    const std::string_view rest = name.substr(middle + kMiddle.size());
    const CheckpointName found{.number = whole_number(name.substr(kStart.size(), middle - kStart.size())).value_or(0),
                               .step = whole_number(rest.substr(0, rest.find('.'))).value_or(0)};
    return found.spelled() == name ? std::optional{found} : std::nullopt;
  }

 private:
  static constexpr std::string_view kStart = "checkpoint-";
  static constexpr std::string_view kMiddle = "-step-";
  static constexpr std::string_view kEnd = ".safetensors";
};

/// Every `DataError` names the folder or the file.
class CheckpointFolder {
 public:
  /// Makes it, if need be.
  explicit CheckpointFolder(const FileName& path) : path_{make_folder(path)} {}

  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  [[nodiscard]] std::string path_of(const CheckpointName& name) const { return path_ + "/" + name.spelled(); }

  [[nodiscard]] std::vector<CheckpointName> newest_first() const {
    std::vector<CheckpointName> names;
    for (const std::string& entry : entries()) {
      if (const auto name = CheckpointName::parsed(entry)) names.push_back(*name);
    }
    std::ranges::sort(names, std::ranges::greater{},
                      [](const CheckpointName& name) { return std::pair{name.number, name.step}; });
    return names;
  }

  /// What a job left that was killed while it saved, and what a chief is writing that was frozen and dropped, which
  /// then cannot give its file a name. Those of later groups stay, and with `keeps_own`, those of `own`.
  void remove_partial_files(const Author& own, bool keeps_own) const {
    const std::string prefix = partial_prefix(own.job);
    for (const std::string& entry : entries()) {
      if (!entry.starts_with(".checkpoint-") || !entry.ends_with(".partial")) continue;
      if (entry.starts_with(prefix)) {
        const std::string_view rest = std::string_view{entry}.substr(prefix.size());
        const std::uint64_t generation = whole_number(rest.substr(0, rest.find('-'))).value_or(0);
        if (generation > own.generation || (generation == own.generation && keeps_own)) continue;
      }
      ::unlink((path_ + "/" + entry).c_str());
    }
  }

  /// Keeps a damaged file for its owner to look at, under a name that counts for nothing.
  void set_aside(const CheckpointName& name) const {
    const std::string path = path_of(name);
    std::string aside = path + ".damaged";
    for (int copy = 2; entry_exists(aside); ++copy) aside = text(path, ".damaged-", copy);
    if (std::rename(path.c_str(), aside.c_str()) == 0 || errno == ENOENT) return;
    throw DataError{text("cannot rename ", path_in_quotes(path), ": ", error_text(errno))};
  }

  /// Removes all but the `last` newest and every `every`th. Returns why one could not be, if so.
  [[nodiscard]] std::string prune(std::size_t last, std::size_t every) const {
    std::string trouble;
    const std::vector<CheckpointName> names = newest_first();
    for (std::size_t age = last; age < names.size(); ++age) {
      if (every != 0 && names[age].number % every == 0) continue;
      const std::string path = path_of(names[age]);
      if (::unlink(path.c_str()) == 0 || errno == ENOENT) continue;
      trouble = text("cannot remove the old checkpoint ", path_in_quotes(path), ": ", error_text(errno));
    }
    return trouble;
  }

 private:
  struct Close {
    void operator()(DIR* folder) const noexcept { ::closedir(folder); }
  };

  [[nodiscard]] std::vector<std::string> entries() const {
    const std::unique_ptr<DIR, Close> folder{::opendir(path_.c_str())};
    std::vector<std::string> names;
    while (folder) {
      errno = 0;
      const dirent* const entry = ::readdir(folder.get());  // NOLINT(concurrency-mt-unsafe): the stream is not shared
      if (entry == nullptr && errno == 0) return names;
      if (entry == nullptr) break;
      names.emplace_back(entry->d_name);
    }
    throw DataError{text("cannot list the folder ", path_in_quotes(path_), ": ", error_text(errno))};
  }

  std::string path_;
};

}  // namespace lockstep::detail
