// Opening a model by its file, its index or its folder.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/json_events.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <lockstep/train/detail/checkpoint/bounded_json.hpp>
#include <lockstep/train/detail/checkpoint/saved.hpp>
#include <lockstep/train/detail/checkpoint/tensor_file.hpp>
#include <lockstep/train/detail/checkpoint/tensor_set.hpp>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A SAX handler that takes the `weight_map` out of an index, and passes over all else.
class IndexSaxHandler final : public JsonHandler {
 public:
  /// The file that each tensor is in.
  [[nodiscard]] const std::map<std::string, std::string>& files() const noexcept { return files_; }

  void start_object() override { descend(depth_ < 2); }
  void start_array() override { descend(false); }
  void end_object() override { --depth_; }
  void end_array() override { --depth_; }
  void key(std::string& name) override {
    if (depth_ == 1) is_in_map_ = name == "weight_map";
    name_ = std::move(name);
  }
  void string(std::string& value) override {
    if (depth_ != 2 || !is_in_map_) return other();
    if (!files_.emplace(name_, value).second) throw DataError{text("it lists ", name_in_quotes(name_), " twice")};
    if (files_.size() > kMaxHeaderEntries)
      throw DataError{text("it has more than ", kMaxHeaderEntries, " entries, the limit")};
  }
  void null() override { other(); }
  void boolean(bool /*value*/) override { other(); }
  void number_integer(std::int64_t /*value*/) override { other(); }
  void number_unsigned(std::uint64_t /*value*/) override { other(); }
  void number_float(double /*value*/, const std::string& /*spelling*/) override { other(); }
  void parse_error(std::size_t position, std::string_view /*report*/) override {
    throw DataError{text("it is not valid JSON, near offset ", position)};
  }

 private:
  void other() const {
    if (is_in_map_) throw DataError{"its weight_map must give a file's name for each tensor"};
  }

  void descend(bool may_be_map) {
    if (!may_be_map) other();
    if (++depth_ > 32) throw DataError{"it has more than 32 levels"};
  }

  std::map<std::string, std::string> files_;
  std::string name_;
  int depth_ = 0;
  bool is_in_map_ = false;
};

/// The file that each tensor is in. @throws DataError that names the index.
[[nodiscard]] inline std::map<std::string, std::string> read_index(const std::string& path) {
  const InputFile file{path, O_NONBLOCK};
  IndexSaxHandler index;
  try {
    if (file.size() > kMaxHeaderBytes) throw DataError{text("it has more than ", kMaxHeaderBytes, " bytes, the limit")};
    const auto read = [&](std::size_t offset, std::span<char> into) {
      if (file.read(offset, std::as_writable_bytes(into)) < into.size()) throw DataError{"it was cut short"};
    };
    parse_bounded_json(file.size(), read, "it", index);
    if (index.files().empty()) throw DataError{"it has no weight_map"};
    for (const auto& [tensor, name] : index.files()) {
      if (!name.starts_with('/') && ("/" + name + "/").find("/../") == std::string::npos) continue;
      throw DataError{text("it puts ", name_in_quotes(tensor), " in ", path_in_quotes(name), ", outside its folder")};
    }
  } catch (const DataError& reason) {
    throw DataError{text("cannot read the index ", path_in_quotes(path), ": ", cause_of(reason))};
  }
  return index.files();
}

[[nodiscard]] inline TensorSet open_index(const std::string& path) {
  TensorSet tensors{path_in_quotes(path)};
  std::map<std::string, const TensorFile*> opened;
  for (const auto& [tensor, name] : read_index(path)) {
    const TensorFile*& holder = opened[name];
    if (holder == nullptr) {
      TensorFile file{path.substr(0, path.rfind('/') + 1) + name};
      reading(file, [&] { file.read_header(); });
      holder = &tensors.add_without_tensors(std::move(file));
    }
    if (!holder->header().tensors.contains(tensor))
      throw DataError{
          text(holder->quoted(), " lacks ", name_in_quotes(tensor), ", which ", tensors.quoted(), " says it has")};
    tensors.add_tensor(tensor, *holder);
  }
  return tensors;
}

/// Which of a folder's `names` is its model: as transformers names one, or else the only index or the only file.
[[nodiscard]] inline std::string model_among(std::vector<std::string> names, const std::string& folder) {
  for (const char* const usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (std::ranges::count(names, usual) != 0) return usual;
  }
  std::ranges::sort(names);
  for (const char* const end : {".safetensors.index.json", ".safetensors"}) {
    std::vector<std::string> found = names;
    std::erase_if(found, [&](const std::string& name) { return name.starts_with('.') || !name.ends_with(end); });
    if (found.size() == 1) return found[0];
    if (found.empty()) continue;
    throw DataError{text("the folder ", path_in_quotes(folder),
                         " has no model.safetensors or model.safetensors.index.json, but ", found.size(),
                         " files such as ", path_in_quotes(found[0]), " and ", path_in_quotes(found[1]),
                         ". Name one, or add their index")};
  }
  throw DataError{text("the folder ", path_in_quotes(folder), " has no safetensors file")};
}

/// `path` is that of a safetensors file, a checkpoint, an index or a model's folder. @throws DataError
[[nodiscard]] inline TensorSet open_model(std::string path) {
  if (std::vector<std::string> names; list_folder(path.c_str(), names) == 0)
    path += (path.ends_with('/') ? "" : "/") + model_among(std::move(names), path);
  if (path.ends_with(".json")) return open_index(path);
  TensorFile file{path};
  try {
    file.read_header();
    return with_its_parts(std::move(file), path);
  } catch (const DataError& reason) {
    throw DataError{text("cannot read ", path_in_quotes(path), ": ", cause_of(reason))};
  }
}

}  // namespace lockstep::detail
