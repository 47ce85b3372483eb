#include "tfrecords.hpp"

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <lockstep/data/tf_example.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <string_view>
#include <system_error>

#include "idx_file.hpp"

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;

/// "train-00002-of-00008.tfrecord".
std::string file_name(const std::string& split, std::size_t number, std::size_t count) {
  const auto padded = [](std::size_t value) { return std::to_string(100'000 + value).substr(1); };
  return split + "-" + padded(number) + "-of-" + padded(count) + ".tfrecord";
}

/// Files left from a run with another `--files` would match the same pattern.
void refuse_strays(const fs::path& folder, const std::string& split, std::size_t count) {
  const std::string ours = file_name(split, 0, count).substr(split.size() + 6);
  for (const fs::path& path : fs::directory_iterator{folder}) {
    const std::string name = path.filename();
    if (name.starts_with(split + "-") && name.ends_with(".tfrecord") && !name.ends_with(ours)) {
      throw DataError{path, "would be read together with the new files; remove it, or write to another folder"};
    }
  }
}

void write_split(const Examples& examples, const fs::path& folder, const std::string& split, std::size_t count) {
  for (std::size_t number = 0, index = 0; number < count; ++number) {
    lockstep::TfRecordWriter writer{folder / file_name(split, number, count)};
    for (; index < examples.size() * (number + 1) / count; ++index) {
      const auto [image, label] = examples[index];
      writer.write(lockstep::TfExampleBuilder{}.add_bytes("image", image).add_int64s("label", {label}).build());
    }
    writer.close();
  }
}

}  // namespace

std::string tfrecord_pattern(const std::string& folder, const std::string& split) {
  std::string pattern;
  for (const char letter : folder) {
    if (std::string_view{"*?[]{}\\"}.find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return fs::path{pattern} / (split + "-*.tfrecord");
}

void write_tfrecords(const Dataset& dataset, const std::string& folder, int files) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw DataError{'"' + folder + '"', "cannot be made a folder: " + error.message()};
  const auto count = static_cast<std::size_t>(files);
  if (count > dataset.train.size()) {
    throw DataError{'"' + folder + '"', "would get files without an example; give --files " +
                                            std::to_string(dataset.train.size()) + " at most"};
  }
  refuse_strays(folder, "train", count);
  refuse_strays(folder, "test", 1);
  write_split(dataset.train, folder, "train", count);
  write_split(dataset.test, folder, "test", 1);
  std::printf("wrote %zu training and %zu test examples to %s\n", dataset.train.size(), dataset.test.size(),
              folder.c_str());
}

Example parse_record(std::span<const std::byte> record) {
  const lockstep::TfExample example{record};
  const std::span<const std::byte> image = example["image"].as_bytes();
  const std::int64_t label = example["label"].as_int64();
  if (image.size() != kPixels || label < 0 || label >= static_cast<std::int64_t>(kClasses)) {
    throw lockstep::DataError{"a record has an image of " + std::to_string(image.size()) + " bytes and the label " +
                              std::to_string(label) + ", but needs 784 raw pixels and a label from 0 to 9"};
  }
  return {{reinterpret_cast<const std::uint8_t*>(image.data()), kPixels}, static_cast<std::uint8_t>(label)};
}

}  // namespace fashion_mnist
