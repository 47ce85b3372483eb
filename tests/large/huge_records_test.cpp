// What it costs to refuse a huge record, with and without a limit on the address space.
#include <doctest/doctest.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/tf_example.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <optional>
#include <string>

#include "data/records/tfrecord_files.hpp"
#include "large/memory.hpp"
#include "support/checks.hpp"
#include "support/job.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20U;
/// Just past a power of two, where doubling a buffer wastes most.
constexpr std::size_t kHugeRecord = 128 * kMebibyte;

/// The error of `work` in a child that may map `spare` more bytes, and whether its peak grew by over `most`.
std::string refusal(std::size_t spare, std::size_t most, const std::function<void()>& work) {
  return Process{[&] {
           const std::size_t before = peak_bytes();
           allow_only(spare);
           const std::string outcome = outcome_of([&] {
             work();
             return "accepted";
           });
           set_limit(RLIM_INFINITY);
           const std::size_t taken = peak_bytes() - before;
           return taken <= most ? outcome : detail::text("it took ", taken, " bytes");
         }}
      .finish();
}

/// One record of zeroes, whose checksum is wrong.
std::string write_huge(const Scratch& scratch, int kind) {
  using tfrecord::packed;
  std::string content = packed(tfrecord::header(kHugeRecord), kind);
  if (kind != tfrecord::kPlain) {
    const std::string piece = packed(std::string(kMebibyte, '\0'), kind);
    for (std::size_t bytes = 0; bytes < kHugeRecord; bytes += kMebibyte) content += piece;
    content += packed("four", kind);
  }
  std::string path = scratch.write(detail::text("huge-", kind), content);
  if (kind == tfrecord::kPlain) std::filesystem::resize_file(path, kHugeRecord + 16);
  return path;
}

}  // namespace

TEST_CASE("a huge damaged record takes about its size, and where that is too much it is a DataError with its file") {
  const Scratch scratch;
  for (const int kind : {tfrecord::kPlain, tfrecord::kGzip, tfrecord::kZlib}) {
    const std::string path = write_huge(scratch, kind);
    const auto check_refused = [&](const std::function<void()>& work) {
      const std::string start = "DataError: lockstep: \"" + path + "\", record 0";
      const std::size_t most = kHugeRecord + (kHugeRecord / 8);
      check_message(refusal(most, most, work), {start, "fails its checksum"});
      check_message(refusal(kHugeRecord / 2, most, work), {start, "no memory for the record's 134217728 bytes"});
    };
    check_refused([&] { static_cast<void>(*TfRecordReader{path}.begin()); });
    if (kind != tfrecord::kPlain) continue;
    check_refused([&] { static_cast<void>(*TfRecordReader{path, {.memory_map = true}}.begin()); });
    check_refused([&] { static_cast<void>(TfRecordIndex{path}[0]); });
  }
}

TEST_CASE("records that do not fit in a data set's memory are a DataError with their file") {
  const Scratch scratch;
  const std::string path = scratch.write("records", "any");
  const auto lines = Job{
      {"single", {{}}}, [&](CpuReplica& replica) {
        const auto open = [](const std::string& /*path*/) {
          return [] { return std::optional{std::string(kHugeRecord, 'x')}; };
        };
        auto data = distribute(replica, record_files(path, open), {.global_batch = 100});
        allow_only(2 * kHugeRecord);
        return detail::text((*data.begin()).valid);
      }}.finish();
  check_message(lines.at(0), {"DataError: lockstep: record ", path + "\": there is no memory for it"});
}

TEST_CASE("a tf.train.Example of countless tiny features is refused in less memory than it has") {
  const auto example_of = [](std::size_t features) {
    std::string record;
    while (record.size() < 4 * features) record.append("\x0a\x02\x0a\x00", 4);
    return record;
  };
  const auto parsed = [](const std::string& record) {
    return refusal(kHugeRecord, 3 * kMebibyte, [&] { static_cast<void>(TfExample{record}); });
  };
  check_message(parsed(example_of(1'000'000) + "\x0a"), {"DataError: ", "not a tf.train.Example: at offset 4000001"});
  check_message(parsed(example_of(2'000'000)), {"DataError: ", "more than 1048576 features"});
  CHECK(parsed(example_of(5000)) == "accepted");
}

}  // namespace lockstep::test
