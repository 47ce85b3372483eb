// The file system as a value, like `Environment`, for the launchers that leave something out of their variables.
#pragma once

#include <array>
#include <cstddef>
#include <cstdio>
#include <functional>
#include <lockstep/cluster/detail/json_tidy.hpp>
#include <memory>
#include <optional>
#include <string>

namespace lockstep::detail {

/// Gives a file's contents by its path; empty if it cannot be opened.
using Files = std::function<std::optional<std::string>(const std::string&)>;

/// The `Files` of this machine. It stops just past the most that `parse_json` takes.
[[nodiscard]] inline std::optional<std::string> machine_files(const std::string& path) {
  const auto close = [](std::FILE* opened) { static_cast<void>(std::fclose(opened)); };
  const std::unique_ptr<std::FILE, decltype(close)> file{std::fopen(path.c_str(), "re"), close};
  if (!file) return std::nullopt;
  std::string contents;
  std::array<char, 4096> block{};
  for (std::size_t count = block.size(); count == block.size() && contents.size() <= kMaxJsonBytes;) {
    count = std::fread(block.data(), 1, block.size(), file.get());
    contents.append(block.data(), count);
  }
  return contents;
}

}  // namespace lockstep::detail
