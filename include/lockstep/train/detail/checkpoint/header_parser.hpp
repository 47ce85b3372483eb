// Parsing and checking a safetensors header, which may come from anywhere.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/json_events.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/bounded_json.hpp>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <lockstep/train/detail/state/differences.hpp>
#include <lockstep/train/detail/state/dtype.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A SAX handler that builds a header, and throws `DataError` at the first event that is out of place. So a hostile
/// header never becomes a tree, and a repeated name is seen.
class HeaderSaxHandler final : public JsonHandler {
 public:
  [[nodiscard]] SafetensorsHeader take() { return std::move(header_); }

  void start_object() override {
    if (depth_ > 1 && !is_ignored()) refuse("an object");
    descend();
  }
  void end_object() override {
    if (--depth_ == 1 && !is_metadata()) end_tensor();
  }
  void start_array() override {
    if (!is_ignored() && (depth_ != 2 || is_metadata() || field_ == "dtype")) refuse("a list");
    descend();
  }
  void end_array() override { --depth_; }

  void key(std::string& name) override {
    if (depth_ > 2) return;
    if ((depth_ == 1 || is_metadata() || fields_.size() >= 3) && ++entries_ > kMaxHeaderEntries) {
      throw DataError{text("its header has more than ", kMaxHeaderEntries, " entries, the limit")};
    }
    if (depth_ == 1) {
      if (header_.tensors.contains(name) || (name == kMetadataName && std::exchange(has_metadata_, true))) {
        throw DataError{text("its header lists ", name_in_quotes(name), " twice")};
      }
      fields_.clear();
    } else if (is_metadata() ? header_.metadata.contains(name) : !fields_.insert(name).second) {
      throw DataError{text("its header has ", in_quotes(name), " twice in ", name_in_quotes(name_))};
    }
    (depth_ == 1 ? name_ : field_) = std::move(name);
  }

  void string(std::string& value) override {
    if (depth_ == 2 && is_metadata()) {
      header_.metadata[field_] = value;  // a copy, without the spare room of the parser's buffer
    } else if (depth_ == 2 && field_ == "dtype") {
      tensor_.dtype = value;
    } else {
      stray("text");
    }
  }

  void number_unsigned(std::uint64_t value) override {
    if (depth_ != 3 || is_ignored()) return stray("a number");
    std::vector<std::size_t>& list = field_ == "shape" ? tensor_.shape : offsets_;
    if (list.size() == kMaxAxes) refuse(text("more than ", kMaxAxes, " numbers"));
    list.push_back(value);
  }

  void null() override {
    if (depth_ != 1 || !is_metadata()) stray("null");
  }
  void boolean(bool /*value*/) override { stray("true or false"); }
  void number_integer(std::int64_t /*value*/) override { stray("a negative number"); }
  void number_float(double /*value*/, const std::string& /*spelling*/) override {
    stray("a fraction or a huge number");
  }

  void parse_error(std::size_t position, std::string_view /*report*/) override {
    throw DataError{text("its header is not valid JSON, near offset ", kHeaderLengthBytes + position)};
  }

 private:
  [[nodiscard]] bool is_metadata() const { return name_ == kMetadataName; }

  /// Within a tensor's field that the format does not define. Its own library passes over those too.
  [[nodiscard]] bool is_ignored() const {
    return depth_ >= 2 && !is_metadata() && field_ != "dtype" && field_ != "shape" && field_ != "data_offsets";
  }

  void descend() {
    if (++depth_ > 32) refuse("more than 32 levels");
  }

  void stray(std::string_view what) const {
    if (!is_ignored()) refuse(what);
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

/// The header's `bytes` are followed by `data_bytes` in its file, which the tensors must cover exactly.
/// @throws DataError with only the reason.
[[nodiscard]] inline SafetensorsHeader parse_header(std::size_t bytes, TextReader read, std::size_t data_bytes) {
  HeaderSaxHandler events;
  parse_bounded_json(bytes, read, "its header", events);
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

/// The same for a header in memory.
[[nodiscard]] inline SafetensorsHeader parse_header(std::string_view json, std::size_t data_bytes) {
  const auto read = [&](std::size_t offset, std::span<char> into) { json.copy(into.data(), into.size(), offset); };
  return parse_header(json.size(), read, data_bytes);
}

}  // namespace lockstep::detail
