// Arbitrary bytes for the reader of checkpoints and other safetensors files.
#include <cstddef>
#include <cstdint>
#include <lockstep/train/detail/checkpoint/model_files.hpp>
#include <lockstep/train/detail/checkpoint/restore.hpp>
#include <lockstep/train/detail/checkpoint/tensor_file.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "fuzz/memory_file.hpp"
#include "fuzz/targets.hpp"

namespace lockstep::fuzz {
namespace {

void check_tensors(const detail::TensorFile& file, std::string_view content) {
  std::string joined;
  for (const detail::NamedTensor* const entry : detail::in_file_order(file.header())) {
    const detail::StoredTensor& tensor = entry->second;
    require(tensor.begin <= tensor.end && tensor.end <= content.size(), "a tensor lies within the file");
    std::string bytes(tensor.end - tensor.begin, ' ');
    file.read(tensor, 0, std::as_writable_bytes(std::span{bytes}));
    joined += bytes;
    if (!detail::with_float_type(tensor.dtype, [](auto /*type*/) {})) continue;
    std::vector<float> converted(detail::elements_in(tensor.shape).value());
    detail::read_as(file, tensor, "F32", 0, std::as_writable_bytes(std::span{converted}));
  }
  const auto header_bytes = detail::load_little_endian<std::uint64_t>(std::as_bytes(std::span{content}).data());
  require(joined == content.substr(8 + header_bytes), "the tensors are the data, each byte once");
  require(detail::parse_header(detail::encode_header(file.header()).substr(8), joined.size()) == file.header(),
          "a header that was read can be written, and read again");
}

/// With a checksum that holds, which a fuzzer would not find.
void check_as_checkpoint(detail::TensorFile file) {
  detail::SafetensorsHeader header = file.header();
  header.metadata[detail::kHeaderChecksumKey] = detail::header_checksum(header);
  const detail::CheckpointMetadata metadata = detail::parse_metadata(header, file.quoted());
  for (const auto& [name, lines] : detail::entries_under(header, detail::kOrderKeys)) {
    const auto order = detail::parse_order(lines, 6);
    if (!order) continue;
    static_cast<void>(detail::match_orders(*order, *order));
    const auto pairing = detail::pair_runs(*order, *order);
    require(pairing && std::ranges::is_sorted(pairing->partners), "each run of an order is paired with itself");
  }
  detail::TensorSet saved{file.quoted()};
  const detail::TensorFile& added = saved.add(std::move(file));
  require(detail::describe_checkpoint(saved, metadata.replicas).size() <= header.tensors.size(),
          "own bytes count once");
  for (const auto& entry : header.tensors) added.verify(entry.first);
}

}  // namespace

/// An input that starts with a brace is a header, a line break and the data. Any other is a whole file. Each is
/// tried as a model's index too.
void checkpoint(std::string_view input) {
  std::string content{input};
  if (const std::uint64_t length = input.find('\n'); input.starts_with('{') && length != std::string_view::npos) {
    content.erase(length, 1).insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  }
  const MemoryFile memory{content};
  detail::TensorFile file{memory.path()};
  try {
    require(!detail::read_index(MemoryFile{input}.path()).empty(), "an index has tensors");
  } catch (const DataError& error) {
    require(std::string_view{error.what()}.find('\n') == std::string_view::npos, "an error is one line");
  }
  bool is_read = false;
  try {
    file.read_header();
    check_tensors(file, content);
    is_read = true;
    check_as_checkpoint(std::move(file));
  } catch (const Error& error) {
    require(is_read || file.header() == detail::SafetensorsHeader{}, "the tensors of a sound header can be read");
    require(std::string_view{error.what()}.find('\n') == std::string_view::npos, "an error is one line");
  }
}

}  // namespace lockstep::fuzz
