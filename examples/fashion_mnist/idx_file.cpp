#include "idx_file.hpp"

#include <zlib.h>

#include <array>
#include <cerrno>
#include <functional>
#include <memory>
#include <new>
#include <numeric>
#include <span>
#include <string_view>
#include <system_error>

namespace fashion_mnist {
namespace {

/// A file that zlib inflates if it starts as gzip does, whatever its name.
class GzipFile {
 public:
  explicit GzipFile(const std::filesystem::path& path) : path_{path}, file_{gzopen(path.c_str(), "rb")} {
    if (!file_) fail("cannot be opened: " + std::generic_category().message(errno));
  }

  /// Returns how many bytes it read. Only the end of the file leaves `bytes` unfilled.
  std::size_t read(std::span<std::uint8_t> bytes) {
    const int count = gzread(file_.get(), bytes.data(), static_cast<unsigned>(bytes.size()));
    int status = Z_OK;
    const std::string_view message = gzerror(file_.get(), &status);
    if (status == Z_OK) return static_cast<std::size_t>(count);
    if (status == Z_BUF_ERROR) fail("is cut short: its gzip stream ends early");
    const std::string reason{message.substr(message.rfind(':') + 1)};  // zlib puts the path first
    fail((status == Z_DATA_ERROR ? "is corrupt; gzip reports:" : "cannot be read:") + reason);
  }

  std::size_t read_header_field() {
    std::array<std::uint8_t, 4> bytes{};
    if (read(bytes) != bytes.size()) fail("is cut short: it ends inside the header");
    std::size_t value = 0;
    for (const std::uint8_t byte : bytes) value = (value << 8U) | byte;
    return value;
  }

  [[noreturn]] void fail(const std::string& problem) const { throw DataError{path_, problem}; }

 private:
  struct Close {
    void operator()(gzFile file) const noexcept { gzclose(file); }
  };
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, Close> file_;
};

std::string describe(const std::vector<std::size_t>& shape) {
  std::string text;
  for (const std::size_t length : shape) text += (text.empty() ? "" : " x ") + std::to_string(length);
  return text;
}

/// Checks the header, and returns the number of values that it promises.
std::size_t read_header(GzipFile& input, const std::vector<std::size_t>& item_shape) {
  constexpr std::size_t kUnsignedBytes = 0x800;
  const std::size_t expected_magic = kUnsignedBytes + 1 + item_shape.size();
  if (const std::size_t magic = input.read_header_field(); magic != expected_magic) {
    input.fail("is not the right kind of IDX file: its magic number is " + std::to_string(magic) + ", not " +
               std::to_string(expected_magic));
  }
  const std::size_t items = input.read_header_field();
  if (items == 0 || items > kMaxItems) {
    input.fail("claims " + std::to_string(items) + " items, but must hold 1 to " + std::to_string(kMaxItems));
  }
  std::vector<std::size_t> shape(item_shape.size());
  for (std::size_t& length : shape) length = input.read_header_field();
  if (shape != item_shape) input.fail("holds items of " + describe(shape) + ", not " + describe(item_shape));
  return std::accumulate(shape.begin(), shape.end(), items, std::multiplies{});
}

}  // namespace

std::vector<std::uint8_t> read_idx(const std::filesystem::path& path, const std::vector<std::size_t>& item_shape) {
  GzipFile input{path};
  const std::size_t promised = read_header(input, item_shape);

  // In pieces, so that a false header touches no memory; and past the promised end, so that zlib checks its CRC.
  std::vector<std::uint8_t> values;
  std::vector<std::uint8_t> piece(std::size_t{1} << 20U);
  try {
    values.reserve(promised + piece.size());
  } catch (const std::bad_alloc&) {
    input.fail("promises " + std::to_string(promised) + " values, and there is no memory for them");
  }
  while (values.size() <= promised) {
    const std::size_t count = input.read(piece);
    if (count == 0) break;
    values.insert(values.end(), piece.data(), piece.data() + count);
  }

  const std::string promise = "the " + std::to_string(promised) + " values that its header promises";
  if (values.size() < promised)
    input.fail("is cut short: it holds " + std::to_string(values.size()) + " of " + promise);
  if (values.size() > promised) input.fail("holds more than " + promise);
  return values;
}

}  // namespace fashion_mnist
