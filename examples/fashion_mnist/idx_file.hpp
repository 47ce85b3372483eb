// The IDX format: a magic number, big-endian dimensions, then the values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

namespace fashion_mnist {

/// A data file is missing or is not what it should be. The message starts with its path.
class DataError : public std::runtime_error {
 public:
  DataError(const std::filesystem::path& path, const std::string& problem)
      : std::runtime_error{path.string() + " " + problem} {}
};

/// The most items that a file may hold.
inline constexpr std::size_t kMaxItems = 1'000'000;

/// Returns the values in an IDX file of unsigned bytes, gzipped or plain. It must hold 1 to `kMaxItems` items, each of
/// `item_shape`: {28, 28} for images, {} for labels. @throws DataError
[[nodiscard]] std::vector<std::uint8_t> read_idx(const std::filesystem::path& path,
                                                 const std::vector<std::size_t>& item_shape);

}  // namespace fashion_mnist
