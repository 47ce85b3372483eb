// The tensors of a model or a checkpoint that may be in several files.
#pragma once

#include <cstddef>
#include <deque>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <lockstep/train/detail/checkpoint/tensor_file.hpp>
#include <map>
#include <string>
#include <utility>

namespace lockstep::detail {

/// Open files whose headers have been read, and which of them has each tensor.
class TensorSet {
 public:
  /// `quoted` is what messages call all of them.
  explicit TensorSet(std::string quoted) : quoted_{std::move(quoted)} {}
  TensorSet(TensorSet&&) = default;
  TensorSet& operator=(TensorSet&&) = default;
  ~TensorSet() = default;

  /// @throws DataError with only the reason, if an earlier file has one of its tensors.
  const TensorFile& add(TensorFile file) {
    const TensorFile& added = files_.emplace_back(std::move(file));
    for (const auto& entry : added.header().tensors) {
      const auto [place, is_new] = holders_.try_emplace(entry.first, &added);
      if (!is_new) throw DataError{text(name_in_quotes(entry.first), " is in ", place->second->quoted(), " too")};
    }
    return added;
  }

  /// For an index, which says for each tensor where it is.
  const TensorFile& add_without_tensors(TensorFile file) { return files_.emplace_back(std::move(file)); }
  void add_tensor(const std::string& name, const TensorFile& holder) { holders_[name] = &holder; }

  [[nodiscard]] const std::string& quoted() const noexcept { return quoted_; }
  [[nodiscard]] const std::deque<TensorFile>& files() const noexcept { return files_; }
  [[nodiscard]] const std::map<std::string, const TensorFile*>& holders() const noexcept { return holders_; }

  /// That of the first file, which in a checkpoint has all but the other files' checksums.
  [[nodiscard]] const SafetensorsHeader& header() const { return files_.front().header(); }

  /// Null if there is none.
  [[nodiscard]] const StoredTensor* find(const std::string& name) const {
    const auto holder = holders_.find(name);
    return holder == holders_.end() ? nullptr : &holder->second->header().tensors.at(name);
  }

 private:
  std::string quoted_;
  std::deque<TensorFile> files_;  // so that they stay in place
  std::map<std::string, const TensorFile*> holders_;
};

}  // namespace lockstep::detail
