// What the loader accepts, and that no cut or changed byte gets past it. bad_input_test.sh checks the messages.
#include "dataset.hpp"

#include <doctest/doctest.h>
#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <string>
#include <system_error>
#include <vector>

#include "idx_file.hpp"

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<std::uint8_t>;

class Folder {
 public:
  Folder() { REQUIRE(mkdtemp(path_.data()) != nullptr); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

  void write(const std::string& name, const Bytes& bytes) const {
    std::ofstream{*this / name, std::ios::binary} << std::string(bytes.begin(), bytes.end());
  }

  fs::path operator/(const std::string& name) const { return fs::path{path_} / name; }

 private:
  std::string path_ = fs::temp_directory_path() / "fashion_mnist_XXXXXX";
};

Bytes idx(std::initializer_list<std::uint32_t> dimensions, const Bytes& values) {
  Bytes bytes{0, 0, 8, static_cast<std::uint8_t>(dimensions.size())};
  for (const std::uint32_t length : dimensions) {
    for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes.push_back(static_cast<std::uint8_t>(length >> shift));
  }
  bytes.insert(bytes.end(), values.begin(), values.end());
  return bytes;
}

Bytes gzipped(const Bytes& bytes) {
  const Folder folder;
  gzFile file = gzopen((folder / "packed").c_str(), "wb");
  REQUIRE(gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size())) > 0);
  REQUIRE(gzclose(file) == Z_OK);
  std::ifstream packed{folder / "packed", std::ios::binary};
  Bytes result(fs::file_size(folder / "packed"));
  for (std::uint8_t& byte : result) byte = static_cast<std::uint8_t>(packed.get());
  return result;
}

Bytes pattern(std::size_t count, std::size_t period) {
  Bytes values(count);
  for (std::size_t index = 0; index < count; ++index) values[index] = static_cast<std::uint8_t>(index % period);
  return values;
}

TEST_CASE("files load under either spelling, and gzip is told by content, not by name") {
  const Bytes train_pixels = pattern(1500 * kPixels, 251);  // more than one read
  const Bytes test_pixels = pattern(kPixels, 13);
  const Folder folder;
  folder.write("train-images-idx3-ubyte", gzipped(idx({1500, 28, 28}, train_pixels)));
  folder.write("train-labels-idx1-ubyte.gz", idx({1500}, pattern(1500, 10)));
  folder.write("t10k-images.idx3-ubyte", idx({1, 28, 28}, test_pixels));
  folder.write("t10k-labels.idx1-ubyte.gz", gzipped(idx({1}, {9})));
  fs::create_directory(folder / "t10k-images-idx3-ubyte");  // as some archives unpack

  const Dataset dataset = load_dataset(folder.path());
  CHECK(dataset.train.pixels == train_pixels);
  CHECK(dataset.train.labels == pattern(1500, 10));
  CHECK(dataset.train.image(2).front() == 2 * kPixels % 251);
  CHECK(dataset.test.pixels == test_pixels);
  CHECK(dataset.test.labels == Bytes{9});
}

TEST_CASE("a file cut at any byte is refused") {
  const Folder folder;
  for (Bytes bytes : {idx({40}, pattern(40, 10)), gzipped(idx({100'000}, pattern(100'000, 10)))}) {
    folder.write("file", bytes);
    CHECK_NOTHROW(static_cast<void>(read_idx(folder / "file", {})));
    while (!bytes.empty()) {
      bytes.pop_back();
      CAPTURE(bytes.size());
      folder.write("file", bytes);
      CHECK_THROWS_AS(static_cast<void>(read_idx(folder / "file", {})), DataError);
    }
  }
}

TEST_CASE("a gzip file with any byte changed is refused") {
  constexpr std::size_t kGzipHeader = 10;  // holds a date and other fields that nothing checks
  const Folder folder;
  const Bytes intact = gzipped(idx({200}, pattern(200, 97)));
  for (std::size_t position = kGzipHeader; position < intact.size(); ++position) {
    CAPTURE(position);
    Bytes bytes = intact;
    bytes[position] ^= 0xFFU;
    folder.write("file", bytes);
    CHECK_THROWS_AS(static_cast<void>(read_idx(folder / "file", {})), DataError);
  }
}

}  // namespace
}  // namespace fashion_mnist
