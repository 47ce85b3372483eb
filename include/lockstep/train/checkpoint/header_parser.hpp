// Parsing and checking a safetensors header, which may come from anywhere.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/train/checkpoint/safetensors.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/state/differences.hpp>
#include <lockstep/train/state/dtype.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Takes the JSON parser's events, and throws `DataError` at the first that is out of place. So a hostile header never
/// becomes a tree, and a name that comes twice is seen.
class HeaderEvents {
 public:
  [[nodiscard]] SafetensorsHeader take() { return std::move(header_); }

  bool start_object(std::size_t /*size*/) {
    if (depth_ > 1 && !is_ignored()) refuse("an object");
    return descend();
  }
  bool end_object() {
    if (--depth_ == 1 && !is_metadata()) end_tensor();
    return true;
  }
  bool start_array(std::size_t /*size*/) {
    if (!is_ignored() && (depth_ != 2 || is_metadata() || field_ == "dtype")) refuse("a list");
    return descend();
  }
  bool end_array() {
    --depth_;
    return true;
  }

  bool key(std::string& name) {
    if (depth_ > 2) return true;
    if ((depth_ == 1 || is_metadata() || fields_.size() >= 3) && ++entries_ > kMostHeaderEntries) {
      throw DataError{text("its header has more than ", kMostHeaderEntries, " entries, the limit")};
    }
    if (depth_ == 1) {
      if (header_.tensors.contains(name) || (name == kMetadataName && std::exchange(has_metadata_, true))) {
        throw DataError{text("its header lists ", name_in_quotes(name), " twice")};
      }
      fields_.clear();
    } else if (!fields_.insert(name).second) {
      throw DataError{text("its header has ", in_quotes(name), " twice in ", name_in_quotes(name_))};
    }
    (depth_ == 1 ? name_ : field_) = std::move(name);
    return true;
  }

  bool string(std::string& value) {
    if (depth_ == 2 && is_metadata()) {
      header_.metadata[field_] = std::move(value);
    } else if (depth_ == 2 && field_ == "dtype") {
      tensor_.dtype = std::move(value);
    } else {
      return stray("text");
    }
    return true;
  }

  bool number_unsigned(std::uint64_t value) {
    if (depth_ != 3 || is_ignored()) return stray("a number");
    std::vector<std::size_t>& list = field_ == "shape" ? tensor_.shape : offsets_;
    if (list.size() == kMostAxes) refuse(text("more than ", kMostAxes, " numbers"));
    list.push_back(value);
    return true;
  }

  bool null() { return (depth_ == 1 && is_metadata()) || stray("null"); }
  bool boolean(bool /*value*/) { return stray("true or false"); }
  bool number_integer(std::int64_t /*value*/) { return stray("a negative number"); }
  bool number_float(double /*value*/, const std::string& /*spelling*/) { return stray("a fraction or a huge number"); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return stray("bytes"); }

  static bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    throw DataError{text("its header is not valid JSON, near offset ", kHeaderLengthBytes + position)};
  }

 private:
  [[nodiscard]] bool is_metadata() const { return name_ == kMetadataName; }

  /// Within a tensor's field that the format does not define. Its own library passes over those too.
  [[nodiscard]] bool is_ignored() const {
    return depth_ >= 2 && !is_metadata() && field_ != "dtype" && field_ != "shape" && field_ != "data_offsets";
  }

  bool descend() {
    if (++depth_ > 32) refuse("more than 32 levels");
    return true;
  }

  [[nodiscard]] bool stray(std::string_view what) const {
    if (!is_ignored()) refuse(what);
    return true;
  }

  [[noreturn]] void refuse(std::string_view what) const {
    throw DataError{
        text("its header has ", what, " out of place",
             depth_ == 0 ? "" : text(", in ", depth_ == 1 ? "" : in_quotes(field_) + " of ", name_in_quotes(name_)))};
  }

  void end_tensor() {
    if (!fields_.contains("dtype") || !fields_.contains("shape") || offsets_.size() != 2) {
      throw DataError{text("the tensor ", name_in_quotes(name_), " needs a dtype, a shape and two data_offsets")};
    }
    tensor_.begin = offsets_[0];
    tensor_.end = offsets_[1];
    header_.tensors[name_] = std::exchange(tensor_, {});
    offsets_.clear();
  }

  SafetensorsHeader header_;
  int depth_ = 0;
  std::size_t entries_ = 0;
  bool has_metadata_ = false;
  std::string name_;
  std::string field_;
  std::set<std::string> fields_;
  StoredTensor tensor_;
  std::vector<std::size_t> offsets_;
};

using NamedTensor = std::pair<const std::string, StoredTensor>;

[[nodiscard]] inline std::vector<const NamedTensor*> in_file_order(const SafetensorsHeader& header) {
  std::vector<const NamedTensor*> order;
  order.reserve(header.tensors.size());
  for (const NamedTensor& entry : header.tensors) order.push_back(&entry);
  std::ranges::sort(order, {},
                    [](const NamedTensor* entry) { return std::pair{entry->second.begin, entry->second.end}; });
  return order;
}

/// A type that is not known here may have any size, so that the file's other tensors can be read.
inline void require_fitting_size(const std::string& name, const StoredTensor& tensor) {
  const std::optional<std::size_t> elements = elements_in(tensor.shape);
  const std::size_t bits = elements.value_or(0) * bits_of(tensor.dtype);
  if (elements && tensor.begin <= tensor.end &&
      (bits_of(tensor.dtype) == 0 || (bits % 8 == 0 && bits / 8 == tensor.end - tensor.begin))) {
    return;
  }
  throw DataError{text("the tensor ", name_in_quotes(name), " is ", describe_tensor(tensor.dtype, tensor.shape),
                       ", which does not fit its offsets, ", tensor.begin, " to ", tensor.end)};
}

/// `json` is followed by `data_bytes` in its file, which the tensors must cover exactly.
/// @throws DataError with only the reason.
[[nodiscard]] inline SafetensorsHeader parse_header(const std::string& json, std::size_t data_bytes) {
  // The parser would take a zero byte for the end.
  if (const std::size_t zero = json.find('\0'); zero != std::string::npos) HeaderEvents::parse_error(zero, {}, {});
  HeaderEvents events;
  nlohmann::json::sax_parse(json, &events);
  SafetensorsHeader header = events.take();

  const NamedTensor* last = nullptr;
  std::size_t end = 0;
  for (const NamedTensor* const entry : in_file_order(header)) {
    const auto& [name, tensor] = *entry;
    require_fitting_size(name, tensor);
    if (last != nullptr && tensor.begin < end) {
      throw DataError{text("the tensors ", name_in_quotes(last->first), " and ", name_in_quotes(name), " overlap")};
    }
    if (tensor.begin > end) throw DataError{text("no tensor has the bytes before ", name_in_quotes(name))};
    end = tensor.end;
    last = entry;
  }
  if (end == data_bytes) return header;
  throw DataError{text(end > data_bytes ? "it is cut short" : "it is too long", ": its tensors have ", end,
                       " bytes, but ", data_bytes, " follow the header")};
}

}  // namespace lockstep::detail
