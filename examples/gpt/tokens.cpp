#include "tokens.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>
#include <system_error>
#include <vector>

namespace gpt {
namespace {

namespace fs = std::filesystem;
using lockstep::DataError;

struct Header {
  std::uint32_t magic = 20240520;
  std::int32_t version = 1;
  std::int32_t tokens = 0;
  std::array<std::int32_t, 253> unused{};
};

std::string named(const std::string& path) { return '"' + path + '"'; }

void require_two_windows(const std::string& path, std::size_t windows, std::size_t context) {
  if (windows >= 2) return;
  throw DataError{named(path) + " is too short: --context " + std::to_string(context) + " needs at least " +
                  std::to_string((2 * context) + 1) + " tokens, for one window to train on and one to validate with"};
}

/// A token file under a name of its own, which is removed unless `rename` has given it another.
class PartialFile {
 public:
  PartialFile(const std::string& stem, std::span<const unsigned char> text)
      : stem_{stem}, path_{stem + "." + std::to_string(std::random_device{}()) + ".partial"} {
    const std::unique_ptr<std::FILE, Close> file{std::fopen(path_.c_str(), "wxe")};
    if (!file) fail(errno);
    const Header header{.tokens = static_cast<std::int32_t>(text.size())};
    bool is_good = std::fwrite(&header, sizeof header, 1, file.get()) == 1;
    for (std::vector<Token> piece; is_good && !text.empty(); text = text.subspan(piece.size())) {
      piece.assign(text.data(), text.data() + std::min<std::size_t>(text.size(), 1U << 16U));
      is_good = std::fwrite(piece.data(), sizeof(Token), piece.size(), file.get()) == piece.size();
    }
    if (is_good && std::fflush(file.get()) == 0 && ::fsync(::fileno(file.get())) == 0) return;
    const int code = errno;
    ::unlink(path_.c_str());
    fail(code);
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() { ::unlink(path_.c_str()); }

  [[nodiscard]] const std::string& path() const { return path_; }

  void rename() const {
    if (std::rename(path_.c_str(), stem_.c_str()) != 0) fail(errno);
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  [[noreturn]] void fail(int code) const {
    throw DataError{"cannot write " + named(stem_) + ": " + std::generic_category().message(code)};
  }

  std::string stem_;
  std::string path_;
};

bool holds(const std::string& path, std::span<const unsigned char> text) {
  if (!fs::is_regular_file(path) || fs::file_size(path) != sizeof(Header) + (text.size() * sizeof(Token))) return false;
  return std::ranges::equal(Windows{path, {.header_bytes = sizeof(Header), .window = text.size()}}[0], text);
}

}  // namespace

Windows open_tokens(const std::string& pattern, std::size_t context) {
  const Windows windows{pattern,
                        {.header_bytes = sizeof(Header),
                         .window = context + 1,
                         .stride = context,
                         .drop_tail = true,
                         .magic = Header{}.magic}};
  require_two_windows(pattern, windows.size(), context);
  return windows;
}

Windows tokenise(const std::string& text, const std::string& path, std::size_t context) {
  const lockstep::MappedRecords<unsigned char> file{lockstep::Paths{text}.allow_empty_files(), {.window = 1}};
  if (file.files().size() > 1) throw DataError{named(text) + " names several files, but --text takes one"};
  if (file.empty()) throw DataError{named(text) + " is empty"};
  if (file.size() > INT32_MAX) throw DataError{named(text) + " has 2 GiB or more, which no token file can hold"};
  require_two_windows(text, (file.size() - 1) / context, context);
  const std::span bytes{file[0].data(), file.size()};

  // A mapping outlasts its file's name.
  if (path.empty()) return open_tokens(PartialFile{fs::temp_directory_path() / "gpt-tokens", bytes}.path(), context);
  if (!fs::exists(path)) PartialFile{path, bytes}.rename();
  if (!holds(path, bytes)) {
    throw DataError{named(path) + " exists, and is not the tokens of " + named(text) +
                    ". Remove it, or give --tokens another name"};
  }
  return open_tokens(path, context);
}

Window checked(Window window, std::size_t vocabulary) {
  const Token greatest = std::ranges::max(window);
  if (greatest < vocabulary) return window;
  throw DataError{"the data has the token " + std::to_string(greatest) + ", but --vocabulary is " +
                  std::to_string(vocabulary)};
}

}  // namespace gpt
