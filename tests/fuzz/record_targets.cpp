// Arbitrary bytes for the parsers of TFRecord files and of tf.train.Example.
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/data/detail/records/tfrecord_cursor.hpp>
#include <span>
#include <string>
#include <string_view>

#include "data/records/example_properties.hpp"
#include "data/records/tfrecord_files.hpp"
#include "fuzz/memory_file.hpp"
#include "fuzz/targets.hpp"

namespace lockstep::fuzz {
namespace {

using namespace test::tfrecord;

constexpr std::size_t kLimit = 600;

/// What the format makes of plain content.
struct Verdict {
  Records records;
  std::size_t end = 0;  // of the last sound record
};

/// With `repair`, it first writes the right checksum wherever one belongs.
Verdict judge(std::string& content, bool repair) {
  const auto checked = [&](std::size_t start, std::uint64_t size) {
    const std::size_t left = content.size() - start;
    if (left < 4 || left - 4 < size) return false;
    const std::string right = with_checksum(content.substr(start, size));
    if (repair) content.replace(start, right.size(), right);
    return content.compare(start, right.size(), right) == 0;
  };
  Verdict verdict;
  while (checked(verdict.end, 8)) {
    const auto length = detail::load_little_endian<std::uint64_t>(&std::as_bytes(std::span{content})[verdict.end]);
    if (!checked(verdict.end + 12, length) || length > kLimit) break;
    verdict.records.push_back(content.substr(verdict.end + 12, length));
    verdict.end += length + 16;
  }
  return verdict;
}

}  // namespace

/// The first byte says whether to repair the checksums and how to compress, the second sizes the reader's buffer, and
/// the rest is the content.
void tfrecord(std::string_view input) {
  if (input.size() < 2) return;
  const auto mode = static_cast<std::uint8_t>(input[0]);
  const std::size_t read_bytes = 1U + static_cast<std::uint8_t>(input[1]);
  const int kind = std::array{kPlain, kPlain, kGzip, kZlib}[mode / 2U % 4U];
  std::string content{input.substr(2)};
  const Verdict verdict = judge(content, mode % 2 != 0);

  const detail::InputFile file{MemoryFile{packed(content, kind)}.path()};
  const auto cursor = [&](std::size_t buffer) { return detail::TfRecordCursor{file, "input", kLimit, buffer}; };
  const Reading reading = read_to_end(cursor(read_bytes));
  const std::size_t end = framed(reading.records).size();
  const std::string place = detail::text("lockstep: \"input\", record ", reading.records.size(), " at offset ", end);
  require(reading.error.empty() || reading.error.starts_with(place), "an error names the first record not delivered");

  if (kind == kPlain && cursor(read_bytes).wrapper()) {  // the fuzzer's own compressed stream
    const Reading again = read_to_end(cursor(4096));
    require(again.error.empty() == reading.error.empty(), "the buffer's size does not decide what is sound");
    require(!again.error.empty() || again.records == reading.records, "the buffer's size does not change the records");
    return;
  }
  require(reading.records == verdict.records, "exactly the sound records are delivered");
  require(reading.error.empty() == (verdict.end == content.size()), "anything after them is an error");
  if (kind != kPlain) return;

  detail::TfRecordCursor mapping = cursor(read_bytes);
  mapping.prefer_mapping();
  require(read_to_end(std::move(mapping)) == reading, "mapping gives what reading does");

  detail::TfRecordCursor skipping = cursor(read_bytes);
  for (std::size_t left = verdict.records.size(); left > 0; --left) require(skipping.skip(), "an index finds each");
  require(skipping.offset() == verdict.end, "an index agrees on the offsets");
  const std::string error = reading_by([&](Records& /*records*/) { static_cast<void>(skipping.skip()); }).error;
  require(error == reading.error || (error.empty() && reading.error.find("data fails") != std::string::npos),
          "an index gives the reader's error, but leaves the data for later");
}

void example(std::string_view input) { test::check_example_bytes(std::as_bytes(std::span{input})); }

}  // namespace lockstep::fuzz
