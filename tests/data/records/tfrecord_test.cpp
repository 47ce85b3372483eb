#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/data/detail/records/crc32c_methods.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "data/records/tfrecord_files.hpp"
#include "support/checks.hpp"
#include "support/scratch.hpp"

namespace lockstep::test::tfrecord {
namespace {

using detail::text;

static_assert(std::ranges::input_range<TfRecordReader> && !std::ranges::forward_range<TfRecordReader> &&
              std::ranges::viewable_range<TfRecordReader> && std::movable<TfRecordReader> &&
              !std::copyable<TfRecordReader>);
static_assert(std::same_as<std::ranges::range_reference_t<TfRecordReader>, std::span<const std::byte>>);
static_assert(std::ranges::view<TfRecordIndex> && std::ranges::random_access_range<const TfRecordIndex> &&
              std::ranges::sized_range<const TfRecordIndex> && std::copyable<TfRecordIndex>);
static_assert(std::same_as<std::ranges::range_reference_t<TfRecordIndex>, std::vector<std::byte>>);
static_assert(std::movable<TfRecordWriter> && !std::copyable<TfRecordWriter>);

constexpr std::array kKinds{kPlain, kGzip, kZlib};
constexpr std::array kCompressions{TfRecordCompression::none, TfRecordCompression::gzip, TfRecordCompression::zlib};

std::string noise(std::size_t size) {
  std::string out;
  while (out.size() < size) out += little_endian(detail::split_mix(size, out.size()), 8);
  return out.substr(0, size);
}

Records noises(const std::vector<std::size_t>& sizes) {
  Records records;
  for (const std::size_t size : sizes) records.push_back(noise(size));
  return records;
}

Records few() { return {"first", "", std::string(40, 'x'), noise(23)}; }
constexpr std::array<std::size_t, 5> kOffsetsOfFew{0, 21, 37, 93, 132};

/// The number of the record of `few()` that holds the byte at `offset`.
std::size_t record_at(std::size_t offset) {
  return static_cast<std::size_t>(std::ranges::upper_bound(kOffsetsOfFew, offset) - kOffsetsOfFew.begin()) - 1;
}

Records first_of(Records records, std::size_t count) {
  REQUIRE(count <= records.size());
  records.resize(count);
  return records;
}

/// Mapped or not, it must give the same.
Reading read_file(const std::string& path, const TfRecordReadOptions& options = {}) {
  const Reading reading = read_with<TfRecordReader>(path, options);
  CHECK(read_with<TfRecordReader>(path, TfRecordReadOptions{options.max_record_bytes, true}) == reading);
  return reading;
}

Reading read_index(const Paths& paths, const TfRecordReadOptions& options = {}) {
  return read_with<TfRecordIndex>(paths.allow_empty_files(), options);
}

/// Writes the file anew, because ext4 goes to the disk when one is truncated and rewritten.
Reading read_content(const Scratch& scratch, std::string_view content, const TfRecordReadOptions& options = {}) {
  std::filesystem::remove(scratch.path("data"));
  return read_file(scratch.write("data", content), options);
}

template <class Body>
std::string error_of(const Body& body) {
  return reading_by([&](Records& /*records*/) { body(); }).error;
}

std::string place(const std::string& path, std::size_t number, std::size_t offset) {
  return text("lockstep: \"", path, "\", record ", number, " at offset ", offset);
}

std::string content_of(const std::string& path) {
  std::string content(std::filesystem::file_size(path), '\0');
  std::ifstream{path, std::ios::binary}.read(content.data(), static_cast<std::streamsize>(content.size()));
  return content;
}

Records names_in(const Scratch& scratch) {
  Records names;
  for (const auto& entry : std::filesystem::directory_iterator{scratch.folder()}) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

/// Whether `body` returns true in a forked child.
template <class Body>
bool holds_in_child(const Body& body) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit([&]() noexcept { return body(); }() ? 0 : 1);  // NOLINT(bugprone-exception-escape)
  int status = -1;
  return child > 0 && ::waitpid(child, &status, 0) == child && status == 0;
}

/// Lowers one of this process's limits for a while.
class Limit {
 public:
  Limit(decltype(RLIMIT_NOFILE) resource, rlim_t value) : resource_{resource} {
    REQUIRE(::getrlimit(resource, &before_) == 0);
    const rlimit lower{.rlim_cur = value, .rlim_max = before_.rlim_max};
    REQUIRE(::setrlimit(resource, &lower) == 0);
  }
  Limit(const Limit&) = delete;
  Limit& operator=(const Limit&) = delete;
  ~Limit() { ::setrlimit(resource_, &before_); }

 private:
  decltype(RLIMIT_NOFILE) resource_;
  rlimit before_{};
};

/// An index made while descriptors are scarce, which therefore opens its file at each access.
TfRecordIndex index_without_descriptors(const std::string& path) {
  const int lowest_free = detail::InputFile{path}.descriptor();
  const Limit limit{RLIMIT_NOFILE, 4 * static_cast<rlim_t>(lowest_free)};
  return TfRecordIndex{path};
}

/// A named pipe, held open at both ends so that opening it never waits.
struct Fifo {
  explicit Fifo(const Scratch& scratch) : path{scratch.path("pipe")} {
    REQUIRE(::mkfifo(path.c_str(), 0600) == 0);
    end = detail::File{::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC)};
  }
  void send(std::string_view bytes) const {
    REQUIRE(::write(end.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  }

  std::string path;
  detail::File end;
};

TEST_CASE("every CRC-32C method gives the published values") {
  std::string rising;
  for (char byte = 0; byte < 32; ++byte) rising += byte;
  const std::array<std::pair<std::string, std::uint32_t>, 6> vectors{{{"", 0},
                                                                      {"123456789", 0xe3069283},
                                                                      {std::string(32, '\0'), 0x8a9136aa},
                                                                      {std::string(32, '\xff'), 0x62a8ab43},
                                                                      {rising, 0x46dd794e},
                                                                      {{rising.rbegin(), rising.rend()}, 0x113fdb5c}}};
  for (const auto& vector : vectors) {
    const auto bytes = std::as_bytes(std::span{vector.first});
    CHECK(~crc_by_bits(~0U, vector.first) == vector.second);
    CHECK(detail::crc32c(bytes) == vector.second);
    detail::for_each_crc_method([&]<class Method>(Method /*method*/) {
      if (Method::supported()) CHECK(~Method::extend(~0U, bytes) == vector.second);
    });
  }
}

TEST_CASE("every CRC-32C method agrees with the definition at every length and alignment") {
  const std::string message = noise(56'000);  // past two of the longest rounds and one of each shorter kind
  std::vector<std::uint32_t> expected{0x12345678};
  for (const char& byte : message) expected.push_back(crc_by_bits(expected.back(), {&byte, 1}));
  detail::for_each_crc_method([&]<class Method>(Method /*method*/) {
    if (!Method::supported()) return;
    std::size_t wrong = 0;
    const auto compare = [&](std::size_t start, std::size_t length) {
      const auto part = std::as_bytes(std::span{message}).subspan(start, length);
      if (Method::extend(expected[start], part) != expected[start + length]) ++wrong;
    };
    for (std::size_t length = 0; length < 700; ++length) {
      for (std::size_t start = 0; start < 64; ++start) compare(start, length);
    }
    for (std::size_t length = 0; length <= message.size(); length += length < 6600 ? 1 : 509)
      compare(message.size() - length, length);
    CHECK(wrong == 0);
  });
}

TEST_CASE("TensorFlow's files give TensorFlow's records, and every damaged one an error") {
  const std::string folder = LOCKSTEP_TEST_DATA "/oracle/tfrecord/";
  const auto manifest = nlohmann::json::parse(content_of(folder + "manifest.json"));
  REQUIRE(manifest.size() == 14);
  for (const auto& entry : manifest) {
    const std::string path = folder + entry.at("file").get<std::string>();
    CAPTURE(path);
    Records expected = entry.at("records_hex").get<Records>();
    for (std::string& record : expected) {
      const std::string hex = std::exchange(record, {});
      for (std::size_t at = 0; at < hex.size(); at += 2)
        record += static_cast<char>(std::stoi(hex.substr(at, 2), {}, 16));
    }
    const Reading reading = read_file(path);
    CHECK(reading.records == expected);
    const bool plain = entry.at("compression").get<std::string>().empty();
    if (plain) CHECK(read_index(path).error == reading.error);
    if (entry.at("damaged").get<bool>()) {
      check_message(reading.error, {place(path, expected.size(), framed(expected).size())});
      continue;
    }
    CHECK(reading.error == "");
    if (!plain) continue;
    CHECK(read_index(path).records == expected);
    const Scratch scratch;
    TfRecordWriter writer{scratch.path("ours")};
    for (const std::string& record : expected) writer.write(record);
    writer.close();
    CHECK(content_of(scratch.path("ours")) == content_of(path));
  }
}

TEST_CASE("a plain TFRecord file cut at any byte gives its whole records, then an error unless none was cut") {
  const Scratch scratch;
  const std::string content = framed(few());
  for (std::size_t size = 0; size <= content.size(); ++size) {
    CAPTURE(size);
    const std::size_t whole = record_at(size);
    const Reading reading = read_content(scratch, content.substr(0, size));
    CHECK(reading.records == first_of(few(), whole));
    CHECK(read_index(scratch.path("data")).error == reading.error);
    if (size == kOffsetsOfFew.at(whole)) {
      CHECK(reading.error == "");
    } else {
      check_message(reading.error, {place(scratch.path("data"), whole, kOffsetsOfFew.at(whole)), "cut short"});
    }
  }
}

TEST_CASE("a compressed TFRecord file cut at any byte is an error, even after the last record") {
  const Scratch scratch;
  for (const int kind : {kGzip, kZlib}) {
    const std::string content = packed(framed(few()), kind);
    std::size_t whole = 0;
    for (std::size_t size = 1; size < content.size(); ++size) {
      CAPTURE(kind);
      CAPTURE(size);
      const Reading reading = read_content(scratch, content.substr(0, size));
      CHECK(reading.records.size() >= whole);
      whole = reading.records.size();
      CHECK(reading.records == first_of(few(), whole));
      check_message(reading.error, {place(scratch.path("data"), whole, kOffsetsOfFew.at(whole)), "cut short"});
    }
    CHECK(whole == few().size());
  }
}

TEST_CASE("a change to any byte of a TFRecord file is an error, after the records before it") {
  const Scratch scratch;
  for (const int kind : kKinds) {
    const std::string content = packed(framed(few()), kind);
    for (std::size_t at = 0; at < content.size(); ++at) {
      CAPTURE(kind);
      CAPTURE(at);
      std::string changed = content;
      changed[at] = static_cast<char>(~changed[at]);
      const Reading reading = read_content(scratch, changed);
      if (kind == kGzip && at >= 4 && at < 10) {  // the time and the system, which gzip does not check
        CHECK(reading == Reading{few()});
        continue;
      }
      const std::size_t whole = kind == kPlain ? record_at(at) : reading.records.size();
      CHECK(reading.records == first_of(few(), whole));
      check_message(reading.error, {place(scratch.path("data"), whole, kOffsetsOfFew.at(whole))});
      if (kind != kPlain) continue;
      const bool in_header = at - kOffsetsOfFew.at(whole) < 12;
      check_message(reading.error, {"", in_header ? "length fails its checksum" : "data fails its checksum"});
      CHECK(read_index(scratch.path("data")).error == reading.error);
    }
  }
}

TEST_CASE("a first length that looks like a magic number does not make a TFRecord file compressed") {
  const Scratch scratch;
  for (const std::size_t length : {0x0178U, 0x9c78U, 0x8b1fU, 0x088b1fU}) {
    CAPTURE(length);
    const Records records{std::string(length, 'x'), "next"};
    std::string content = framed(records);
    CHECK(read_content(scratch, content) == Reading{records});
    CHECK(read_index(scratch.path("data")) == Reading{records});
    const std::string start = place(scratch.path("data"), 0, 0);
    check_message(read_content(scratch, content.substr(0, 9)).error, {start + ": the file is cut short"});
    content[10] ^= 1;
    check_message(read_content(scratch, content).error, {start + ": the record's length fails its checksum"});
    check_message(read_index(scratch.path("data")).error, {start + ": the record's length fails its checksum"});
  }
}

TEST_CASE("a file of another format is said to be no TFRecord file") {
  const Scratch scratch;
  const std::string start = place(scratch.path("data"), 0, 0);
  for (const int kind : kKinds) {
    check_message(read_content(scratch, packed("label,pixel\n1,0\n", kind)).error, {start, "not a TFRecord file"});
  }
  check_message(read_content(scratch, "\x89PNG and so on").error, {start, R"(begins with "\x89PNG and so ")"});
  check_message(read_content(scratch, "80,90,100,110\n").error, {start, "not a TFRecord file"});  // a zlib magic
  check_message(read_content(scratch, std::string(64, '\0')).error, {start, "not a TFRecord file"});
}

TEST_CASE("compressed streams may follow each other, cut anywhere, but nothing else may follow") {
  const Scratch scratch;
  const std::string content = framed(few());
  for (const int kind : {kGzip, kZlib}) {
    CHECK(read_content(scratch, packed("", kind)) == Reading{});
    for (std::size_t at = 0; at <= content.size(); at += 3) {
      const std::string joined =
          packed(content.substr(0, at), kind) + packed("", kind) + packed(content.substr(at), kind);
      CHECK(read_content(scratch, joined) == Reading{few()});
    }
    const Reading trailing = read_content(scratch, packed(content, kind) + "more");
    CHECK(trailing.records == few());
    check_message(trailing.error, {place(scratch.path("data"), 4, 132), "compressed stream is damaged"});
    const Reading cut_first = read_content(scratch, packed(content.substr(0, 25), kind));
    check_message(cut_first.error, {place(scratch.path("data"), 1, 21), "ends 4 bytes into the record's header"});
  }
}

TEST_CASE("records may straddle and outgrow the reader's buffer") {
  const Scratch scratch;
  std::vector<std::size_t> sizes{300, 0, 1000};
  for (std::size_t size = 0; size < 70; ++size) sizes.push_back(size);
  const Records small = noises(sizes);
  constexpr std::size_t kRead = detail::TfRecordCursor::kReadBytes;
  const Records large = noises({kRead - 20, 1, kRead / 4, kRead - 16, 0, kRead, (2 * kRead) + 1, 5, kRead / 5, 7});
  const std::string large_content = framed(large);
  for (const int kind : kKinds) {
    CAPTURE(kind);
    const std::string path = scratch.write(text("small-", kind), packed(framed(small), kind));
    const detail::InputFile file{path};
    for (std::size_t read_bytes = 1; read_bytes < 100; ++read_bytes) {
      CHECK(read_to_end(detail::TfRecordCursor{file, path, 1000, read_bytes}) == Reading{small});
    }
    CHECK(read_content(scratch, packed(large_content, kind)) == Reading{large});
    if (kind == kPlain) CHECK(read_index(scratch.path("data")) == Reading{large});
  }
}

TEST_CASE("a mapped file's records may straddle and outgrow the window, and one that cannot be mapped is read") {
  const Scratch scratch;
  const Records records = noises({3'000'000, 0, 1'194'250, 1, 5'000'000, 70'000});  // a header crosses the first 4 MiB
  TfRecordWriter writer{scratch.path("data")};
  for (const std::string& record : records) writer.write(record);
  writer.close();
  CHECK(read_file(scratch.path("data")) == Reading{records});
  const auto is_mapped = [&](const TfRecordReadOptions& options) {
    TfRecordReader reader{scratch.path("data"), options};
    std::ifstream maps{"/proc/self/maps"};
    return !(*reader.begin()).empty() &&
           std::string(std::istreambuf_iterator<char>{maps}, {}).find(scratch.path("data")) != std::string::npos;
  };
  CHECK((is_mapped({.memory_map = true}) && !is_mapped({})));
  check_message(read_file("/proc/self/comm").error, {"lockstep: \"/proc/self/comm\", record 0"});
}

TEST_CASE("a TFRecord file that is cut between two records while it is read is an error, mapped or not") {
  const Scratch scratch;
  for (const bool memory_map : {false, true}) {
    const Records records(3, std::string(detail::TfRecordCursor::kReadBytes, 'x'));
    const std::string path = scratch.write("data", framed(records));
    const Reading reading = reading_by([&](Records& seen) {
      for (const auto record : TfRecordReader{path, {.memory_map = memory_map}}) {
        seen.push_back(as_text(record));
        if (seen.size() == 1) std::filesystem::resize_file(path, framed(first_of(records, 2)).size());
      }
    });
    check_message(reading.error, {"lockstep: \"" + path + "\", record ", "the file has been cut"});
  }
}

TEST_CASE("a length past the limit or past the end is refused without allocating it") {
  const Scratch scratch;
  const std::string second = place(scratch.path("data"), 1, 21);
  for (const int kind : kKinds) {
    CAPTURE(kind);
    const std::string content = packed(framed({"first", noise(100)}), kind);
    CHECK(read_content(scratch, content, {.max_record_bytes = 100}).error == "");
    const Reading limited = read_content(scratch, content, {.max_record_bytes = 99});
    CHECK(limited.records == Records{"first"});
    check_message(limited.error, {second, "has 100 bytes, more than max_record_bytes, which is 99"});
    if (kind == kPlain) CHECK(read_index(scratch.path("data"), {.max_record_bytes = 99}).error == limited.error);

    const auto claim = [&](std::uint64_t length, const TfRecordReadOptions& options) {
      return read_content(scratch, packed(framed({"first"}) + header(length) + std::string(300'000, 'x'), kind),
                          options);
    };
    constexpr std::uint64_t kHuge = std::uint64_t{1} << 62U;
    check_message(claim(kHuge, {.max_record_bytes = kHuge}).error, {second, "cut short", "ends after 300000 of them"});
    check_message(claim(UINT64_MAX, {}).error, {second, kind == kPlain ? "cut short" : "which is 1073741824"});
  }
  CHECK_THROWS_AS(TfRecordReader(scratch.path("data"), {.max_record_bytes = -1}), ConfigError);
}

TEST_CASE("a TFRecord path that cannot be read is named in full") {
  const Scratch scratch;
  const std::string missing = scratch.path(std::string(200, 'm'));
  CHECK(read_file(missing).error == "lockstep: cannot open \"" + missing + "\": No such file or directory");
  CHECK(read_file(scratch.folder()).error == "lockstep: cannot open \"" + scratch.folder() + "\": Is a directory");
  check_message(read_file(scratch.write("data", "") + '\0' + "more").error, {"lockstep: cannot open", "data\\x00more"});
  CHECK_THROWS_AS(TfRecordReader{static_cast<const char*>(nullptr)}, DataError);
  check_message(read_file("/proc/self/mem").error, {place("/proc/self/mem", 0, 0), "the system cannot read it"});
}

TEST_CASE("a TfRecordReader takes any kind of path, works with views, and reads no further than it is asked") {
  const Scratch scratch;
  const std::string path = scratch.write("data", framed(few()) + "damage, at some length");
  CHECK(read_with<TfRecordReader>(path.c_str()).records == few());
  CHECK(read_with<TfRecordReader>(std::string_view{path}).records == few());
  CHECK(read_with<TfRecordReader>(std::filesystem::path{path}).records == few());

  Records taken;
  for (const auto& record : TfRecordReader{path} | std::views::take(4) | std::views::transform(as_text)) {
    taken.push_back(record);
  }
  CHECK(taken == few());

  TfRecordReader reader{path};
  auto at = std::ranges::next(reader.begin(), 2);
  TfRecordReader moved = std::move(reader);
  CHECK(as_text(*at) == few()[2]);
  at++;
  CHECK(as_text(*moved.begin()) == few()[3]);
  ++at;
  const std::string error = error_of([&] { static_cast<void>(*at); });
  check_message(error, {place(path, 4, 132)});
  CHECK(error_of([&] { static_cast<void>(at == std::default_sentinel); }) == error);
}

TEST_CASE("a TfRecordReader gives a pipe's records as they come") {
  for (const int kind : kKinds) {
    const Scratch scratch;
    Fifo fifo{scratch};
    TfRecordReader reader{fifo.path};
    for (const std::string& record : few()) {  // waiting for more than this record would hang
      fifo.send(packed(framed({record}), kind));
      for (const auto got : reader | std::views::take(1)) CHECK(as_text(got) == record);
    }
    fifo.send(packed(header(1'000'000) + "some", kind));
    fifo.end = detail::File{};
    check_message(error_of([&] { static_cast<void>(*reader.begin()); }), {place(fifo.path, 4, 132), "after 4 of them"});
  }
}

TEST_CASE("a forked child disturbs neither its parent's TfRecordReader nor its TfRecordWriter") {
  const Scratch scratch;
  const Records records(3, std::string(detail::TfRecordCursor::kReadBytes, 'x'));
  TfRecordReader reader{scratch.write("in", framed(records))};
  std::optional<TfRecordWriter> writer{std::in_place, scratch.path("out")};
  writer->write("parent's");
  ++reader.begin();
  CHECK(holds_in_child([&] {
    writer.reset();
    return std::ranges::distance(reader) == 2;
  }));
  CHECK(holds_in_child([&] { return error_of([&] { writer->close(); }).find("before a fork") != std::string::npos; }));
  CHECK(std::ranges::distance(reader) == 2);
  CHECK_FALSE(std::filesystem::exists(scratch.path("out")));
  writer->close();
  CHECK(read_file(scratch.path("out")) == Reading{{"parent's"}});
}

TEST_CASE("a TfRecordWriter's file is in the format asked for, and appears at close") {
  const Records records = noises({0, 5, 200'000, 100'000, 300'000, 1});
  const std::array<std::string, 3> starts{header(0), "\x1f\x8b", "\x78\x9c"};
  for (std::size_t kind = 0; kind < kCompressions.size(); ++kind) {
    const Scratch scratch;
    const std::string path = scratch.write("train-0.tfrecord", "earlier");
    TfRecordWriter writer{path, {.compression = kCompressions.at(kind)}};
    for (const std::string& record : records) writer.write(std::as_bytes(std::span{record}));
    CHECK(content_of(path) == "earlier");
    CHECK(names_in(scratch).size() == 2);
    CHECK(Paths{scratch.path("*")}.expand() == Records{path});
    writer.close();
    writer.close();
    CHECK(names_in(scratch) == Records{"train-0.tfrecord"});
    CHECK(content_of(path).starts_with(starts.at(kind)));
    CHECK(read_file(path) == Reading{records});
    check_message(error_of([&] { writer.write("late"); }), {"lockstep: cannot write", "its writer is closed"});

    TfRecordWriter{path, {.compression = kCompressions.at(kind)}}.close();
    CHECK(read_file(path) == Reading{});
  }
}

TEST_CASE("a TfRecordWriter that goes away keeps its records, unless an exception or discard() says otherwise") {
  const Scratch scratch;
  const std::string path = scratch.path("data");
  std::string log;
  const TfRecordWriteOptions options{.log = [&](LogLevel /*level*/, std::string_view line) { log += line; }};
  TfRecordWriter{path, options}.write("kept");
  CHECK(read_file(path) == Reading{{"kept"}});

  TfRecordWriter writer{path, options};
  writer.write("replaced by assignment");
  writer = TfRecordWriter{path, options};
  writer.write("discarded");
  writer.discard();
  writer.close();
  CHECK(log == "");

  const auto interrupted = [&] {
    TfRecordWriter doomed{path, options};
    doomed.write(std::string(300'000, 'x'));
    throw std::runtime_error{"interrupted"};
  };
  CHECK_THROWS_WITH(interrupted(), "interrupted");
  check_message(log, {"lockstep: warning: \"" + path + "\" was not written"});
  CHECK(read_file(path) == Reading{{"replaced by assignment"}});
  CHECK(names_in(scratch) == Records{"data"});
}

TEST_CASE("a TfRecordWriter that runs out of room says so every time, and leaves the earlier file") {
  for (const TfRecordCompression compression : kCompressions) {
    const Scratch scratch;
    const std::string path = scratch.write("data", "earlier");
    std::string log;
    const TfRecordWriteOptions options{.compression = compression,
                                       .log = [&](LogLevel /*level*/, std::string_view line) { log += line; }};
    Records errors;
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    {
      const Limit limit{RLIMIT_FSIZE, 1000};
      TfRecordWriter early{path, options};
      errors.push_back(error_of([&] { early.write(noise(300'000)); }));
      errors.push_back(error_of([&] { early.write("small"); }));
      errors.push_back(error_of([&] { early.close(); }));
      TfRecordWriter late{path, options};
      late.write(noise(2000));
      errors.push_back(error_of([&] { late.close(); }));
      errors.push_back(error_of([&] { late.close(); }));
      TfRecordWriter{path, options}.write(noise(2000));
    }
    static_cast<void>(std::signal(SIGXFSZ, handler));
    check_all(errors, 5, "lockstep: cannot write \"" + path + "\": File too large");
    CHECK(log == "lockstep: warning: cannot write \"" + path + "\": File too large");
    CHECK(content_of(path) == "earlier");
    CHECK(names_in(scratch) == Records{"data"});
  }
}

TEST_CASE("a TfRecordWriter keeps links, modes and pipes what they are, and refuses a bad path at once") {
  namespace fs = std::filesystem;
  const Scratch scratch;
  const std::string target = scratch.write(std::string(255, 't'), "earlier");
  const fs::perms mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  fs::permissions(target, mode);
  fs::create_symlink(target, scratch.path("link"));
  TfRecordWriter{scratch.path("link")}.write("new");
  CHECK(fs::is_symlink(scratch.path("link")));
  CHECK(fs::status(target).permissions() == mode);
  CHECK(read_file(target) == Reading{{"new"}});

  const Fifo fifo{scratch};
  TfRecordWriter{fifo.path}.write("piped");
  std::string piped(21, '\0');
  CHECK(::read(fifo.end.get(), piped.data(), piped.size()) == 21);
  CHECK(piped == framed({"piped"}));

  for (const std::string& path : {scratch.folder(), scratch.path("no/folder"), scratch.path("no/"), std::string{}}) {
    check_message(error_of([&] { const TfRecordWriter writer{path}; }), {"lockstep: cannot write \"" + path + "\": "});
  }
}

TEST_CASE("a TfRecordIndex spans more files than may be open, for many threads at once") {
  const Scratch scratch;
  Records all;
  for (std::size_t file = 0; file < 200; ++file) {
    Records records;
    while (records.size() < file % 4) records.push_back(text("record ", all.size() + records.size()));
    scratch.write(text("part-", 1000 + file), framed(records));
    all.insert(all.end(), records.begin(), records.end());
  }
  const Limit limit{RLIMIT_NOFILE, 64};
  check_message(read_with<TfRecordIndex>(scratch.path("part-*")).error,
                {"lockstep: \"" + scratch.path("part-1000") + "\" has no bytes, like 49 more of the files"});
  const Paths parts = Paths{scratch.path("part-*")}.allow_empty_files();
  const std::vector<TfRecordIndex> indexes{TfRecordIndex{parts}, TfRecordIndex{parts}};
  std::array<Records, 4> seen;
  {
    std::vector<std::jthread> threads;
    threads.reserve(seen.size());
    for (Records& records : seen) {
      threads.emplace_back([&records, index = indexes[threads.size() % 2]] {
        for (std::size_t left = index.size(); left > 0; --left) records.push_back(as_text(index[left - 1]));
      });
    }
  }
  for (const Records& records : seen) CHECK(records == Records(all.rbegin(), all.rend()));
  CHECK(as_text(*(indexes[0] | std::views::drop(17)).begin()) == "record 17");
  CHECK_THROWS_WITH_AS(static_cast<void>(indexes[0][300]),
                       "lockstep: there is no record 300 in an index of 300 records", ConfigError);
}

TEST_CASE("a TfRecordIndex notices a file that changed") {
  const Scratch scratch;
  const std::string path = scratch.write("data", framed(few()));
  const TfRecordIndex held_open{path};
  const TfRecordIndex reopening = index_without_descriptors(path);
  scratch.write("data", framed(few()).replace(60, 1, "y").substr(0, 131));
  check_message(error_of([&] { static_cast<void>(held_open[0]); }), {place(path, 0, 0), "has changed"});
  check_message(error_of([&] { static_cast<void>(held_open[3]); }), {place(path, 3, 93), "has changed"});
  check_message(error_of([&] { static_cast<void>(reopening[0]); }), {place(path, 0, 0), "has changed"});
  std::filesystem::remove(path);
  check_message(error_of([&] { static_cast<void>(reopening[1]); }), {place(path, 1, 21), "No such file"});
}

TEST_CASE("a TfRecordIndex and a TfRecordWriter outlast a change of the working directory") {
  const Scratch scratch;
  scratch.write("in", framed(few()));
  CHECK(holds_in_child([&] {
    if (::chdir(scratch.folder().c_str()) != 0) return false;
    const TfRecordIndex index = index_without_descriptors("in");
    TfRecordWriter writer{"out"};
    if (::chdir("/") != 0) return false;
    writer.write(index[0]);
    return true;
  }));
  CHECK(read_file(scratch.path("out")) == Reading{{"first"}});
}

TEST_CASE("a TfRecordIndex refuses what allows no random access, and names the cure") {
  const Scratch scratch;
  for (const int kind : {kGzip, kZlib}) {
    const std::string path = scratch.write("data", packed(framed(few()), kind));
    check_message(read_index(path).error, {"lockstep: cannot index \"" + path + "\": it is compressed with ",
                                           kind == kGzip ? "gzip" : "zlib", "TfRecordReader"});
  }
  REQUIRE(::mkfifo(scratch.path("pipe").c_str(), 0600) == 0);  // with no writer
  check_message(read_index(scratch.path("pipe")).error, {"lockstep: cannot index", "not a regular file"});
  check_message(read_index(scratch.path("none-*")).error, {"lockstep: ", "none-*"});
}

}  // namespace
}  // namespace lockstep::test::tfrecord
