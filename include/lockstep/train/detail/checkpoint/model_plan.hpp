// Which files a plain model is written to, and what each has.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/base/utf8.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/conversion.hpp>
#include <lockstep/train/detail/checkpoint/model_names.hpp>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <lockstep/train/detail/checkpoint/selection.hpp>
#include <lockstep/train/detail/state/digests.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/state/model_options.hpp>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// One of a state's tensors, and how it is stored.
struct ModelTensor {
  std::string listed;
  StoredForm form;
  std::string_view dtype;
  std::size_t bytes;
};

/// The tensors of one file, in the order of their offsets.
using ModelFile = std::vector<ModelTensor>;

[[nodiscard]] inline std::string_view stored_dtype(const ListedTensor& tensor, const SaveOptions& options) {
  if (!options.float_type) return tensor.dtype;
  const std::string_view wanted = *options.float_type == ElementType::float32    ? "F32"
                                  : *options.float_type == ElementType::float64  ? "F64"
                                  : *options.float_type == ElementType::float16  ? "F16"
                                  : *options.float_type == ElementType::bfloat16 ? "BF16"
                                                                                 : "";
  if (wanted.empty()) throw ConfigError{"the option float_type must be float32, float64, float16 or bfloat16"};
  return is_float_type(tensor.dtype) ? wanted : tensor.dtype;
}

/// By their names in the file. @throws ConfigError if tensors of one name differ.
[[nodiscard]] inline std::map<std::string, ModelTensor> model_tensors(const Listing& listing,
                                                                      const StateDigests& digests,
                                                                      const SaveOptions& options) {
  std::map<std::string, ModelTensor> tensors;
  for (const std::string& name : wanted_tensors(listing, options.tensors)) {
    const ListedTensor& tensor = listing.tensors.at(name);
    const StoredForm form = stored_form(name, tensor, options.tensors);
    if (form.name.empty() || form.name == kMetadataName || as_utf8(form.name) != form.name)
      throw ConfigError{text(name_in_quotes(name), " cannot be stored under the name ", name_in_quotes(form.name))};
    const std::string_view dtype = stored_dtype(tensor, options);
    const std::size_t bytes = elements_in(form.shape).value_or(0) * (bits_of(dtype) / 8);
    const auto [place, is_new] = tensors.try_emplace(form.name, ModelTensor{name, form, dtype, bytes});
    const ModelTensor& first = place->second;
    if (is_new || (digests.whole(first.listed).crc == digests.whole(name).crc && first.form.shape == form.shape &&
                   first.form.transposed == form.transposed))
      continue;
    throw ConfigError{text(name_in_quotes(first.listed), " and ", name_in_quotes(name), " are both to be stored as ",
                           name_in_quotes(form.name), ", but differ")};
  }
  return tensors;
}

/// There is at least one.
[[nodiscard]] inline std::vector<ModelFile> plan_model(const Listing& listing, const StateDigests& digests,
                                                       const SaveOptions& options) {
  const std::size_t limit = options.max_file_bytes.checked("the option max_file_bytes", 0, INT64_MAX);
  std::vector<ModelFile> files(1);
  std::size_t filled = 0;
  for (auto& entry : model_tensors(listing, digests, options)) {
    if (limit != 0 && !files.back().empty() && filled + entry.second.bytes > limit) {
      files.emplace_back();
      filled = 0;
    }
    filled += files.back().emplace_back(std::move(entry.second)).bytes;
  }
  for (ModelFile& file : files) {  // so that every tensor is aligned
    std::ranges::sort(file, [](const ModelTensor& one, const ModelTensor& other) {
      return std::pair{bits_of(other.dtype), std::string_view{one.form.name}} <
             std::pair{bits_of(one.dtype), std::string_view{other.form.name}};
    });
  }
  return files;
}

/// All of the file that comes before its data. @throws ConfigError for metadata that a reader would take for
/// lockstep's.
[[nodiscard]] inline std::string model_header(const ModelFile& file,
                                              const std::map<std::string, std::string>& metadata) {
  SafetensorsHeader header{.tensors = {}, .metadata = metadata};
  for (const auto& entry : metadata) {
    if (entry.first.starts_with("lockstep."))
      throw ConfigError{text("the metadata key ", in_quotes(entry.first), " is reserved")};
  }
  header.metadata.emplace("format", "pt");
  for (std::size_t end = 0; const ModelTensor& tensor : file) {
    header.tensors[tensor.form.name] = {std::string{tensor.dtype}, tensor.form.shape, end, end + tensor.bytes};
    end += tensor.bytes;
  }
  return encode_header(header);
}

[[nodiscard]] inline std::string model_index(const std::vector<ModelFile>& files) {
  std::size_t total = 0;
  std::string lines;
  for (std::size_t index = 0; index < files.size(); ++index) {
    for (const ModelTensor& tensor : files[index]) {
      total += tensor.bytes;
      lines += text(lines.empty() ? "" : ",", "\n    ", json_string(tensor.form.name), ": \"",
                    model_file_name(index, files.size()), "\"");
    }
  }
  return text("{\n  \"metadata\": {\"total_size\": ", total, "},\n  \"weight_map\": {", lines, "\n  }\n}\n");
}

}  // namespace lockstep::detail
