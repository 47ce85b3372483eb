// Writing a plain model's files. It makes no collective call.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <deque>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/data/detail/records/output_file.hpp>
#include <lockstep/train/detail/checkpoint/conversion.hpp>
#include <lockstep/train/detail/checkpoint/model_plan.hpp>
#include <lockstep/train/detail/checkpoint/writer.hpp>
#include <lockstep/train/detail/state/checksums.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The chief's writer of a model. It takes the tensors' bytes, as the state has them, in the order of the plan. Nothing
/// that was there is touched before all is on disk, unless files cannot be renamed.
class ModelWriter {
 public:
  /// `path` is a file if it ends in ".safetensors", and otherwise a folder.
  ModelWriter(const std::string& path, const Listing& listing, std::vector<ModelFile> plan,
              const std::map<std::string, std::string>& metadata)
      : listing_{&listing}, plan_{std::move(plan)}, is_folder_{!path.ends_with(".safetensors")} {
    if (!is_folder_ && plan_.size() > 1)
      throw ConfigError{text("the model takes ", plan_.size(), " files of max_file_bytes, so give a folder, not ",
                             path_in_quotes(path))};
    const std::size_t name_start = path.rfind('/') + 1;
    for (const ModelFile& file : plan_) {
      headers_.push_back(model_header(file, metadata));
      names_.push_back(is_folder_ ? model_file_name(names_.size(), plan_.size()) : path.substr(name_start));
    }
    folder_ = make_folder(is_folder_ ? path : path.substr(0, name_start) + ".");
    naming_ = probe_folder(folder_);
    if (naming_ == Naming::in_place && plan_.size() > 1) remove(kModelIndexName);
    open_next();
  }

  /// The state's names for the tensors, in the order that they are wanted in.
  [[nodiscard]] std::vector<std::string> order() const {
    std::vector<std::string> names;
    for (const ModelFile& file : plan_) {
      for (const ModelTensor& tensor : file) names.push_back(tensor.listed);
    }
    return names;
  }

  /// The next whole elements of the current tensor.
  void append(std::span<const std::byte> bytes) {
    if (!is_rearranged(current().form, listed())) return write_converted(bytes);
    within_memory([&] {
      whole_.reserve(listed().total_bytes());
      whole_.insert(whole_.end(), bytes.begin(), bytes.end());
    });
  }

  void end_tensor() {
    if (const StoredForm& form = current().form; is_rearranged(form, listed())) {
      within_memory([&] {
        whole_ = rearranged(whole_, listed().layout.shape, form.shape, form.transposed, listed().element_bytes());
      });
      for (std::size_t offset = 0; offset < whole_.size(); offset += WindowedTransfer::kBytes)
        write_converted(std::span{whole_}.subspan(offset, std::min(WindowedTransfer::kBytes, whole_.size() - offset)));
      whole_.clear();
    }
    if (++tensor_ < plan_[files_.size() - 1].size()) return;
    files_.back().sync();
    if (files_.size() < plan_.size()) open_next();
  }

  /// Gives the files their names, and removes those of a model that the folder had before.
  void commit() {
    if (plan_.size() > 1) {
      names_.emplace_back(kModelIndexName);
      open(model_index(plan_));
      files_.back().sync();
      if (naming_ == Naming::by_renaming)
        remove(kModelIndexName);  // so that a kill leaves no model of old and new files
    }
    for (OutputFile& file : files_) file.commit();
    sync_folder(folder_);
    std::vector<std::string> found;
    if (!is_folder_ || list_folder(folder_.c_str(), found) != 0) return;
    for (const std::string& name : found) {
      if (is_model_file_name(name) && std::ranges::count(names_, name) == 0) remove(name);
    }
  }

 private:
  [[nodiscard]] const ModelTensor& current() const { return plan_[files_.size() - 1][tensor_]; }
  [[nodiscard]] const ListedTensor& listed() const { return listing_->tensors.at(current().listed); }

  void within_memory(FunctionRef<void()> work) const {
    if (!try_allocating(work))
      throw DataError{text("two copies of ", name_in_quotes(current().listed), " do not fit in memory")};
  }

  void remove(std::string_view name) const {
    const std::string path = text(folder_, "/", name);
    if (::unlink(path.c_str()) == 0 || errno == ENOENT) return;
    throw DataError{text("cannot remove ", path_in_quotes(path), " of the earlier model: ", error_text(errno))};
  }

  void open(const std::string& start) {
    const std::string& name = names_[files_.size()];
    if (naming_ == Naming::by_renaming) {
      files_.emplace_back(folder_ + "/" + name);
    } else {
      if (entry_exists(folder_ + "/" + name)) remove(name);
      files_.emplace_back(folder_ + "/" + name, OutputFile::InPlace{});
    }
    files_.back().write(std::as_bytes(std::span{start}));
  }

  void open_next() {
    open(headers_[files_.size()]);
    tensor_ = 0;
  }

  void write_converted(std::span<const std::byte> bytes) {
    const std::string_view from = listed().dtype;
    const std::string_view to = current().dtype;
    if (from == to) return files_.back().write(bytes);
    std::vector<std::byte> converted(bytes.size() * bits_of(to) / bits_of(from));
    convert_floats(from, bytes, to, converted);
    if (count_not_finite(to, converted) > count_not_finite(from, bytes))
      throw DataError{text(name_in_quotes(current().listed), " has values that are too large for ", to,
                           ". Choose another float_type")};
    files_.back().write(converted);
  }

  const Listing* listing_;
  std::vector<ModelFile> plan_;
  bool is_folder_;
  std::string folder_;
  Naming naming_ = Naming::by_renaming;
  std::vector<std::string> headers_;
  std::vector<std::string> names_;
  std::deque<OutputFile> files_;
  std::size_t tensor_ = 0;  // in the last of those
  std::vector<std::byte> whole_;
};

}  // namespace lockstep::detail
