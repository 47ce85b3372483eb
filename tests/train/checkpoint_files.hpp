// Looking at checkpoint folders, and writing safetensors files by hand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <map>
#include <string>
#include <vector>

namespace lockstep::test {

using Names = std::vector<std::string>;

inline const std::string kFirstFile = "checkpoint-000001-step-1.safetensors";
inline const std::string kSecondFile = "checkpoint-000002-step-2.safetensors";

[[nodiscard]] inline Names names_in(const std::string& folder) {
  Names names;
  for (const auto& entry : std::filesystem::directory_iterator{folder}) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

/// Those of the folder's checkpoints, in the order of their numbers.
[[nodiscard]] inline std::vector<int> steps_in(const std::string& folder) {
  std::vector<int> steps;
  for (const std::string& name : names_in(folder)) {
    if (name.starts_with("checkpoint-") && name.ends_with(".safetensors"))
      steps.push_back(std::stoi(name.substr(name.find("-step-") + 6)));
  }
  return steps;
}

[[nodiscard]] inline std::string bytes_in(const std::string& path) {
  std::ifstream file{path, std::ios::binary};
  return {std::istreambuf_iterator<char>{file}, {}};
}

/// Changes the file's last byte, which leaves its header sound.
inline void damage_data(const std::string& path) {
  std::string bytes = bytes_in(path);
  bytes.back() = static_cast<char>(~bytes.back());
  std::ofstream{path, std::ios::binary} << bytes;
}

/// A header and data for tensors of one float each.
struct HandMadeFile {
  explicit HandMadeFile(const std::map<std::string, float>& values) {
    for (const auto& [name, value] : values) {
      header.tensors[name] = {"F32", {}, data.size(), data.size() + sizeof value};
      data.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
  }

  [[nodiscard]] std::string bytes() const { return detail::encode_header(header) + data; }

  detail::SafetensorsHeader header;
  std::string data;
};

}  // namespace lockstep::test
