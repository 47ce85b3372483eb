// The folder that has the tensors of a checkpoint in parts.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/model_names.hpp>
#include <lockstep/train/detail/checkpoint/tensor_file.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The folder beside a checkpoint's first file. Its name has the random token of one save, so a writer that was frozen
/// or dropped can never touch the parts of another.
class PartsFolder {
 public:
  PartsFolder(std::string first_file, std::string token) : first_{std::move(first_file)}, token_{std::move(token)} {}

  [[nodiscard]] std::string path() const {
    constexpr std::string_view kEnd = ".safetensors";
    return text(first_.substr(0, first_.size() - (first_.ends_with(kEnd) ? kEnd.size() : 0)), ".parts-", token_);
  }

  [[nodiscard]] std::string index_path() const { return text(path(), "/", kModelIndexName); }

  /// That of part `part`, from 0, of `count`.
  [[nodiscard]] std::string part_path(std::size_t part, std::size_t count) const {
    return text(path(), "/", model_file_name(part, count));
  }

  /// In a save in the background, an empty file with this path tells the chief that the part is synced.
  [[nodiscard]] std::string receipt_path(std::size_t part, std::size_t count) const {
    return text(part_path(part, count), kReceiptEnd);
  }

  /// For the chief, once all writers have synced their parts. @throws DataError if it does not see them so.
  void require_whole(std::size_t count) const {
    sync_folder(path());
    for (std::size_t part = 0; part < count; ++part) {
      TensorFile written{part_path(part, count)};
      reading(written, [&] { written.read_header(); });  // which finds one that is cut short
    }
  }

  /// Removes it, unless the first file is there and may name it. Files that a user has added stay, and the folder with
  /// them. Returns why it could not, if so.
  [[nodiscard]] std::string remove_unless_named() const {
    if (entry_exists(first_)) {
      try {
        if (parts_token(TensorFile{first_}.read_header()) == token_) return "";
      } catch (const DataError& reason) {
        return text("cannot read ", path_in_quotes(first_), ": ", cause_of(reason));
      }
    } else if (errno != ENOENT) {
      return failure(errno);
    }
    // Of a link, only the link goes, as for a checkpoint of one file.
    if (struct stat facts{}; ::lstat(path().c_str(), &facts) == 0 && S_ISLNK(facts.st_mode))
      return ::unlink(path().c_str()) == 0 ? "" : failure(errno);
    ::unlink(index_path().c_str());  // first, so that a writer that adds a file after the listing removes it itself
    std::vector<std::string> names;
    if (const int error = list_folder(path().c_str(), names); error != 0) return error == ENOENT ? "" : failure(error);
    for (const std::string& name : names) {
      const std::size_t length = name.size() - (name.ends_with(kReceiptEnd) ? kReceiptEnd.size() : 0);
      if (is_model_file_name(name.substr(0, length)) && ::unlink(text(path(), "/", name).c_str()) != 0 &&
          errno != ENOENT)
        return failure(errno);
    }
    ::rmdir(path().c_str());
    return "";
  }

 private:
  static constexpr std::string_view kReceiptEnd = ".synced";

  [[nodiscard]] std::string failure(int code) const {
    return text("cannot remove the old parts in ", path_in_quotes(path()), ": ", error_text(code));
  }

  std::string first_;
  std::string token_;
};

}  // namespace lockstep::detail
