#include <doctest/doctest.h>
#include <sys/stat.h>

#include <array>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <lockstep/data/mapped_records.hpp>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "support/scratch.hpp"

namespace mapped_records_test {
namespace {

using doctest::Contains;
using lockstep::ConfigError;
using lockstep::DataError;
using lockstep::MappedRecords;
using lockstep::MappedRecordsOptions;
using lockstep::test::Scratch;
using Tokens = MappedRecords<std::uint16_t>;
using Windows = std::vector<std::vector<std::uint16_t>>;

static_assert(std::ranges::view<Tokens> && std::ranges::random_access_range<const Tokens> &&
              std::ranges::sized_range<const Tokens> && std::ranges::common_range<Tokens>);
static_assert(std::same_as<std::ranges::range_reference_t<Tokens>, std::span<const std::uint16_t>>);

std::vector<std::uint16_t> counting(std::size_t first, std::size_t count) {
  std::vector<std::uint16_t> tokens(count);
  std::iota(tokens.begin(), tokens.end(), static_cast<std::uint16_t>(first));
  return tokens;
}

std::string letters_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string token_bytes(std::size_t first, std::size_t count) {
  const std::vector<std::uint16_t> tokens = counting(first, count);
  return letters_of(std::as_bytes(std::span{tokens}));
}

Windows all_of(const Tokens& tokens) {
  Windows windows;
  for (const auto window : tokens) windows.emplace_back(window.begin(), window.end());
  return windows;
}

/// What is said of a file of `size` bytes after its name, or else its number of windows.
std::string verdict(std::size_t size, const MappedRecordsOptions& options) {
  const Scratch scratch;
  const std::string path = scratch.write("data", std::string(size, 'x'));
  try {
    return std::to_string(Tokens{lockstep::Paths{path}.allow_empty_files(), options}.size());
  } catch (const DataError& error) {
    const std::string message = error.what();
    const std::string start = "lockstep: \"" + path + "\" ";
    REQUIRE(message.starts_with(start));
    return message.substr(start.size(), message.find(". It is cut") - start.size());
  }
}

int mappings_in(const Scratch& scratch) {
  std::ifstream maps{"/proc/self/maps"};
  const std::string name = std::filesystem::path{scratch.folder()}.filename();
  int count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find(name) == std::string::npos ? 0 : 1;
  return count;
}

TEST_CASE("windows step through each file by the stride, and never cross into the next") {
  const Scratch scratch;
  const std::array<std::size_t, 8> lengths{0, 7, 0, 0, 1, 12, 3, 0};
  for (const std::string header : {"", "header"}) {
    for (std::size_t file = 0; file < lengths.size(); ++file) {
      scratch.write("shard-" + std::to_string(file), header + token_bytes(1000 * file, lengths[file]));
    }
    for (const std::size_t window : {1U, 3U, 4U, 12U, 13U}) {
      for (const std::size_t stride : {1U, 2U, 3U, 5U}) {
        CAPTURE(window);
        CAPTURE(stride);
        Windows expected;
        for (std::size_t file = 0; file < lengths.size(); ++file) {
          for (std::size_t start = 0; start + window <= lengths[file]; start += stride) {
            expected.push_back(counting((1000 * file) + start, window));
          }
        }
        CHECK(all_of({lockstep::Paths{scratch.path("shard-*")}.allow_empty_files(),
                      {.header_bytes = header.size(), .window = window, .stride = stride, .drop_tail = true}}) ==
              expected);
      }
    }
  }
}

TEST_CASE("records follow each other, and each file's header can be read") {
  const Scratch scratch;
  const std::vector<std::string> files{scratch.write("b", "B:onetwo"), scratch.write("a", "A:six")};
  const MappedRecords records{files, {.header_bytes = 2, .window = 3}};
  REQUIRE(records.size() == 3);
  CHECK(letters_of(records[0]) + letters_of(records[1]) + letters_of(records[2]) == "onetwosix");
  CHECK(records.files() == files);
  CHECK(letters_of(records.header(0)) + letters_of(records.header(1)) == "B:A:");
  CHECK_THROWS_WITH_AS((void)records.header(2), Contains{"file is 2, but must be from 0 to 1"}, ConfigError);
  CHECK_THROWS_WITH_AS((void)records[3], Contains{"index 3 is past the end of a MappedRecords of 3"}, ConfigError);
  CHECK_THROWS_AS((void)records[-1], ConfigError);
}

TEST_CASE("a token's width may be given at run time, or by a struct") {
  const Scratch scratch;
  const std::string path = scratch.write("tokens", "#aaabbbcccddd");
  const MappedRecords wide{path, {.header_bytes = 1, .window = 2, .stride = 1, .token_bytes = 3}};
  REQUIRE(wide.size() == 3);
  CHECK(letters_of(wide[1]) == "bbbccc");

  struct Image {
    char label;
    std::array<char, 3> pixels;
  };
  const MappedRecords<Image> images{path, {.header_bytes = 1, .window = 1}};
  REQUIRE(images.size() == 3);
  CHECK(images[2].size() == 1);
  CHECK(images[2].front().label == 'c');
}

TEST_CASE("a cut file is refused with the offset, unless only a tail of whole tokens is left and may be dropped") {
  CHECK(verdict(0, {.window = 3}) == "0");
  CHECK(verdict(4, {.header_bytes = 4, .window = 3}) == "0");
  CHECK(verdict(0, {.header_bytes = 4, .window = 3}) == "0");
  CHECK(verdict(3, {.header_bytes = 4, .window = 3, .drop_tail = true}) ==
        "ends at offset 3, inside its header of 4 bytes");
  CHECK(verdict(11, {.header_bytes = 4, .window = 3, .drop_tail = true}) ==
        "ends at offset 11, inside the token of 2 bytes at offset 10");
  CHECK(verdict(16, {.header_bytes = 4, .window = 3}) == "2");
  CHECK(verdict(14, {.header_bytes = 4, .window = 3, .drop_tail = true}) == "1");
  CHECK(verdict(14, {.header_bytes = 4, .window = 3}) ==
        "ends at offset 14, inside record 1, which starts at offset 10 and takes 6 bytes");
  CHECK(verdict(2, {.window = 3}) == "ends at offset 2, inside record 0, which starts at offset 0 and takes 6 bytes");

  // Windows that overlap.
  CHECK(verdict(10, {.window = 3, .stride = 2}) == "2");
  CHECK(verdict(8, {.window = 3, .stride = 2}) ==
        "ends at offset 8, inside record 1, which starts at offset 4 and takes 6 bytes");

  // Padded records, of which the last may lack its padding, but not a part of it.
  CHECK(verdict(16, {.window = 2, .stride = 4}) == "2");
  CHECK(verdict(12, {.window = 2, .stride = 4}) == "2");
  for (const std::size_t size : {10U, 14U}) {
    CHECK(verdict(size, {.window = 2, .stride = 4}).ends_with("record 1, which starts at offset 8 and takes 8 bytes"));
  }
}

TEST_CASE("MappedRecords refuses options out of range before it looks for files") {
  const auto refused = [](const MappedRecordsOptions& options, const char* message) {
    CHECK_THROWS_WITH_AS((Tokens{"no-such-file", options}), Contains{message}, ConfigError);
  };
  refused({}, "option window is 0");
  refused({.window = -1}, "option window is -1");
  refused({.window = (std::size_t{1} << 40U) + 1}, "but must be from 1 to 1099511627776");
  refused({.window = 1, .stride = 0}, "option stride is 0");
  refused({.header_bytes = -2, .window = 1}, "option header_bytes is -2");
  refused({.header_bytes = 3, .window = 1}, "header_bytes is 3, which would misalign tokens that need a multiple of 2");
  refused({.header_bytes = 2, .window = 1, .magic = 1}, "magic needs a header of at least 4 bytes");
  refused({.header_bytes = 10, .window = 1, .count_offset = 8}, "count_offset needs a header of at least 12 bytes");
  refused({.window = 1, .token_bytes = 0}, "option token_bytes is 0");
  refused({.window = 1, .token_bytes = 3}, "token_bytes is 3, but must be a multiple of 2");
}

TEST_CASE("a token file is checked against its header, and a file of no bytes is named") {
  const Scratch scratch;
  const auto file_of = [&](std::uint32_t magic, std::uint32_t count, std::size_t tokens) {
    const std::array<std::uint32_t, 256> header{magic, 1, count};
    return scratch.write("tokens", letters_of(std::as_bytes(std::span{header})) + token_bytes(0, tokens));
  };
  const MappedRecordsOptions llm_c{.header_bytes = 1024, .window = 1};
  CHECK(Tokens{file_of(20240520, 6, 6), llm_c}.size() == 6);
  for (const std::size_t tokens : {5U, 7U}) {
    CHECK_THROWS_WITH_AS((Tokens{file_of(20240520, 6, tokens), llm_c}),
                         Contains{"tokens\" is cut or damaged: its header counts 6 tokens"}, DataError);
  }
  CHECK(MappedRecords<std::uint32_t>{file_of(20240801, 3, 6), llm_c}.size() == 3);
  CHECK_THROWS_WITH_AS((Tokens{file_of(20240801, 3, 6), llm_c}), Contains{"check the tokens' width"}, DataError);

  const MappedRecordsOptions own{.header_bytes = 1024, .window = 1, .magic = 7, .count_offset = 4};
  CHECK(Tokens{file_of(7, 6, 2), llm_c}.size() == 2);
  CHECK(Tokens{file_of(7, 6, 1), own}.size() == 1);
  CHECK_THROWS_WITH_AS((Tokens{file_of(7, 6, 2), own}), Contains{"counts 1 token, but 4 bytes follow"}, DataError);
  CHECK_THROWS_WITH_AS((Tokens{file_of(8, 6, 1), own}), Contains{"its magic number is 8, and not 7"}, DataError);
  CHECK_THROWS_WITH_AS((Tokens{scratch.write("none", ""), {.window = 1}}), Contains{"none\" has no bytes"}, DataError);
}

TEST_CASE("a mapped file that is cut or rewritten is named at the next access") {
  namespace fs = std::filesystem;
  const Scratch scratch;
  const std::string path = scratch.path("tokens");
  const auto after = [&](const auto& change) -> std::string {
    fs::remove(path);
    fs::last_write_time(scratch.write("tokens", token_bytes(0, 9000)),
                        fs::file_time_type::clock::now() - std::chrono::hours{1});
    const Tokens tokens{path, {.window = 1}};
    REQUIRE(tokens.back()[0] == 8999);
    change();
    try {
      return std::to_string(tokens.back()[0]);
    } catch (const DataError& error) {
      const std::string message = error.what();
      const std::string start = "lockstep: \"" + path + "\" ";
      REQUIRE(message.starts_with(start));
      return message.substr(start.size(), message.find(" since it was mapped") - start.size());
    }
  };
  CHECK(after([&] { fs::resize_file(path, 0); }) == "has been cut from 18000 to 0 bytes");
  CHECK(after([&] { fs::resize_file(path, 17999); }) == "has been cut from 18000 to 17999 bytes");
  CHECK(after([&] { std::fstream{path}.seekp(9000) << "middle"; }) == "has been rewritten");
  CHECK(after([&] { scratch.write("tokens", token_bytes(1, 9001)); }) == "has been rewritten");
  CHECK(after([&] {
          fs::rename(path, scratch.path("moved"));
          fs::resize_file(scratch.path("moved"), 0);
        }) == "has been cut, or can no longer be read,");

  CHECK(after([&] { std::ofstream{path, std::ios::app} << "more"; }) == "8999");
  CHECK(after([&] { fs::rename(scratch.write("new", "other"), path); }) == "8999");
  CHECK(after([&] { fs::remove(path); }) == "8999");
}

TEST_CASE("a FIFO is refused without waiting for its writer") {
  const Scratch scratch;
  REQUIRE(::mkfifo(scratch.path("pipe").c_str(), 0600) == 0);
  CHECK_THROWS_WITH_AS((Tokens{scratch.path("pipe"), {.window = 1}}), Contains{"pipe\": it is not a regular file"},
                       DataError);
}

TEST_CASE("copies share the mappings, which hold no descriptor and end with the last copy") {
  const Scratch scratch;
  const auto descriptors = [] { return std::ranges::distance(std::filesystem::directory_iterator{"/proc/self/fd"}); };
  const auto before = descriptors();
  std::optional<Tokens> first{
      Tokens{{scratch.write("a", token_bytes(0, 2)), scratch.write("b", token_bytes(2, 2))}, {.window = 2}}};
  CHECK(descriptors() == before);
  std::filesystem::remove(scratch.path("b"));

  const auto last = first->end() - 1;
  std::optional<Tokens> second = first;
  CHECK(mappings_in(scratch) == 2);
  first.reset();
  CHECK((*last)[1] == 3);
  second.reset();
  CHECK(mappings_in(scratch) == 0);
}

TEST_CASE("indices and offsets pass 2^32") {
  const Scratch scratch;
  const std::size_t size = (std::size_t{1} << 32U) + 5;
  std::filesystem::resize_file(scratch.write("a", "first"), size);  // a hole, which takes no space
  std::ofstream{scratch.path("a"), std::ios::app} << "end";
  const MappedRecords records{{scratch.path("a"), scratch.write("b", "next")}, {.window = 3, .stride = 1}};
  REQUIRE(records.size() == size + 3);
  CHECK(letters_of(records[size]) == "end");
  CHECK(letters_of(records.back()) == "ext");
}

TEST_CASE("the iterators of MappedRecords move at random, and views compose") {
  const Scratch scratch;
  const Tokens tokens{scratch.write("a", token_bytes(0, 10)), {.window = 1}};
  auto at = tokens.begin();
  CHECK((*at++)[0] == 0);
  CHECK((*++at)[0] == 2);
  CHECK((*at--)[0] == 2);
  CHECK((*--at)[0] == 0);
  CHECK((3 + at)[4][0] == 7);
  CHECK(tokens.end()[-2][0] == 8);
  CHECK(at - tokens.end() == -10);
  CHECK((at < at + 1 && at + 10 == tokens.end() && tokens.end() - 10 == at));
  CHECK((tokens | std::views::reverse | std::views::drop(3)).front()[0] == 6);
}

TEST_CASE("many threads copy and read one MappedRecords") {
  const Scratch scratch;
  const Tokens tokens{{scratch.write("a", token_bytes(0, 3000)), scratch.write("b", token_bytes(3000, 3000))},
                      {.window = 3000}};
  std::array<Windows, 4> seen;
  {
    std::vector<std::jthread> threads;
    threads.reserve(seen.size());
    for (Windows& windows : seen) threads.emplace_back([&] { windows = all_of(Tokens{tokens}); });
  }
  for (const Windows& windows : seen) CHECK(windows == Windows{counting(0, 3000), counting(3000, 3000)});
}

}  // namespace
}  // namespace mapped_records_test
