// The folder of a job's checkpoints: their names, and removing them.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <lockstep/base/file.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/parts_folder.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The start of the hidden name of a file that `job` is still writing. The generation follows it.
[[nodiscard]] inline std::string partial_prefix(std::uint64_t job) { return text(".checkpoint-", job, "-"); }

[[nodiscard]] inline std::string partial_prefix(const WriterId& writer) {
  return text(partial_prefix(writer.job), writer.generation, "-");
}

/// For the files of the one save that has this `token`.
[[nodiscard]] inline std::string partial_prefix(const WriterId& writer, std::string_view token) {
  return text(partial_prefix(writer), token, "-");
}

/// The file name of a checkpoint.
struct CheckpointName {
  std::uint64_t number = 0;  ///< Counts the saves from 1, over restarts too.
  std::uint64_t step = 0;

  /// Padded, so that a listing is in order.
  [[nodiscard]] std::string spelled() const {
    const std::string digits = text(number);
    return text(kStart, std::string(6 - std::min<std::size_t>(6, digits.size()), '0'), digits, kMiddle, step, kEnd);
  }

  friend bool operator==(const CheckpointName&, const CheckpointName&) = default;

  /// Only what `spelled` gives, so that a user's own files are never touched.
  [[nodiscard]] static std::optional<CheckpointName> parsed(std::string_view name) {
    const std::size_t middle = name.find(kMiddle, kStart.size());
    if (middle == std::string_view::npos) return std::nullopt;
    const std::string_view rest = name.substr(middle + kMiddle.size());
    const CheckpointName found{
        .number = parse_decimal<std::uint64_t>(name.substr(kStart.size(), middle - kStart.size())).value_or(0),
        .step = parse_decimal<std::uint64_t>(rest.substr(0, rest.find('.'))).value_or(0)};
    return found.spelled() == name ? std::optional{found} : std::nullopt;
  }

 private:
  static constexpr std::string_view kStart = "checkpoint-";
  static constexpr std::string_view kMiddle = "-step-";
  static constexpr std::string_view kEnd = ".safetensors";
};

/// A folder of checkpoint files. Every `DataError` names the folder or the file.
class CheckpointFolder {
 public:
  /// Makes it, if need be.
  explicit CheckpointFolder(const FileName& path) : path_{make_folder(path)} {}

  /// Nothing if there is no such folder that this user can have saved in.
  [[nodiscard]] static std::optional<CheckpointFolder> existing(const FileName& path) {
    if (is_url(path.c_str())) return std::nullopt;
    const std::string local = local_path(path);
    const bool is_there =
        !local.empty() && (::faccessat(AT_FDCWD, (local + "/.").c_str(), R_OK | X_OK, AT_EACCESS) == 0 ||
                           (errno != ENOENT && errno != ENOTDIR && errno != EACCES));
    return is_there ? std::optional{CheckpointFolder{path}} : std::nullopt;
  }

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

  /// Where files cannot be renamed, a checkpoint is written under its own name. An empty file with this path, which is
  /// named like a partial one, says meanwhile that it may not be whole.
  [[nodiscard]] std::string marker_for(const CheckpointName& name, const WriterId& writer,
                                       std::string_view token) const {
    return text(path_, "/", partial_prefix(writer, token), kMarks.substr(1), name.spelled(), kPartial);
  }

  /// An empty file with this path says that the parts with `token` are to be removed, unless the checkpoint `name` is
  /// there and has them. No others ever are, so a user may move a first file away and come back for its parts.
  [[nodiscard]] std::string parts_marker_for(const CheckpointName& name, const WriterId& writer,
                                             std::string_view token) const {
    return text(path_, "/", partial_prefix(writer), token, kMarksParts, name.spelled(), kPartial);
  }

  [[nodiscard]] bool has_marker(const CheckpointName& name) const {
    return std::ranges::any_of(entries(), [&](const std::string& entry) { return marked_by(entry) == name; });
  }

  /// Removes the partial files of killed jobs, and those of earlier generations: a chief that was frozen and dropped
  /// then fails to finish its file. Those of later generations stay, and with `keeps_own`, those of `own`.
  void remove_partial_files(const WriterId& own, bool keeps_own,
                            FunctionRef<bool(const CheckpointName&)> is_whole) const {
    std::vector<std::string> parts_markers;
    for (const std::string& entry : entries()) {
      if (!is_partial(entry) || is_live(entry, own, keeps_own)) continue;
      if (marked_by(entry, kMarksParts)) {
        parts_markers.push_back(entry);
        continue;
      }
      const std::optional<CheckpointName> marked = marked_by(entry);
      if (marked && !is_whole(*marked) && ::unlink(path_of(*marked).c_str()) != 0 && errno != ENOENT) continue;
      ::unlink((path_ + "/" + entry).c_str());
    }
    for (const std::string& marker : parts_markers) remove_unfinished_parts(marker);
  }

  /// Renames a damaged file, so that it is ignored but can still be inspected. Where that fails, it keeps its name.
  void quarantine(const CheckpointName& name) const {
    const std::string path = path_of(name);
    std::string aside = path + ".damaged";
    for (int copy = 2; entry_exists(aside); ++copy) aside = text(path, ".damaged-", copy);
    static_cast<void>(::renameat(AT_FDCWD, path.c_str(), AT_FDCWD, aside.c_str()));
  }

  /// Removes a checkpoint, and then its parts if it has a `token`. Returns why it could not, if so.
  [[nodiscard]] std::string remove(const CheckpointName& name, const std::string& token, const WriterId& writer) const {
    const std::string path = path_of(name);
    const std::string marker = parts_marker_for(name, writer, token);
    // Should this be killed half-way, the next save finishes it. A full disk must not keep it from making room.
    if (!token.empty()) static_cast<void>(File{::open(marker.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)});
    std::string why;
    if (::unlink(path.c_str()) != 0 && errno != ENOENT)
      why = text("cannot remove the old checkpoint ", path_in_quotes(path), ": ", error_text(errno));
    if (token.empty()) return why;
    const std::string parts_left = PartsFolder{path, token}.remove_unless_named();
    if (parts_left.empty()) ::unlink(marker.c_str());
    return why.empty() ? parts_left : why;
  }

  [[nodiscard]] std::shared_ptr<const File> open() const {
    return std::make_shared<const File>(::open(path_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  }

  /// Whether another folder has taken the place of the one that was opened as `earlier`.
  [[nodiscard]] bool has_replaced(const File& earlier) const {
    struct stat then{};
    struct stat now{};
    return earlier && ::stat(path_.c_str(), &now) == 0 &&
           (::fstat(earlier.get(), &then) != 0 || then.st_ino != now.st_ino || then.st_dev != now.st_dev);
  }

 private:
  static constexpr std::string_view kPartial = ".partial";
  static constexpr std::string_view kMarks = "-for-";
  static constexpr std::string_view kMarksParts = "-parts-of-";

  [[nodiscard]] static bool is_partial(std::string_view entry) {
    return entry.starts_with(".checkpoint-") && entry.ends_with(kPartial);
  }

  /// Whether the partial file is that of a later generation than `own`, or with `keeps_own` of the same.
  [[nodiscard]] static bool is_live(std::string_view entry, const WriterId& own, bool keeps_own) {
    const std::string prefix = partial_prefix(own.job);
    if (!entry.starts_with(prefix)) return false;
    const std::string_view rest = entry.substr(prefix.size());
    const std::uint64_t generation = parse_decimal<std::uint64_t>(rest.substr(0, rest.find('-'))).value_or(0);
    return generation > own.generation || (generation == own.generation && keeps_own);
  }

  [[nodiscard]] static std::optional<CheckpointName> marked_by(std::string_view entry, std::string_view kind = kMarks) {
    const std::size_t marks = entry.find(kind);
    if (!is_partial(entry) || marks == std::string_view::npos) return std::nullopt;
    entry.remove_suffix(kPartial.size());
    return CheckpointName::parsed(entry.substr(marks + kind.size()));
  }

  /// A save makes this marker after its partial first file, whose name starts alike. Once that is gone, the first file
  /// either has its name or never will.
  void remove_unfinished_parts(const std::string& marker) const {
    const std::string start = marker.substr(0, marker.find(kMarksParts));
    const auto is_of_the_save = [&](const std::string& entry) { return entry != marker && entry.starts_with(start); };
    if (std::ranges::any_of(entries(), is_of_the_save)) return;
    const PartsFolder parts{path_of(*marked_by(marker, kMarksParts)), start.substr(start.rfind('-') + 1)};
    if (parts.remove_unless_named().empty()) ::unlink((path_ + "/" + marker).c_str());
  }

  [[nodiscard]] std::vector<std::string> entries() const {
    std::vector<std::string> names;
    const int error = list_folder(path_.c_str(), names);
    if (error == 0 || error == ENOENT) return names;
    throw DataError{text("cannot list the folder ", path_in_quotes(path_), ": ", error_text(error))};
  }

  std::string path_;
};

}  // namespace lockstep::detail
