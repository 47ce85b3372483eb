// The binary form of messages.
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <lockstep/base/codec.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

namespace lockstep::test {
namespace {

using namespace std::string_literals;
using detail::decode;
using detail::encode;

enum class Colour : std::uint16_t { red = 1, blue = 0x0302 };

struct InnerRecord {
  std::string name;
  bool is_set = false;

  bool operator==(const InnerRecord&) const = default;
  friend auto fields(InnerRecord& m) { return std::tie(m.name, m.is_set); }
};

struct OuterRecord {
  std::int32_t number = 0;
  Colour colour = Colour::red;
  std::vector<double> reals{};
  std::vector<InnerRecord> records{};
  std::optional<std::uint8_t> perhaps{};
  std::variant<std::uint8_t, InnerRecord> either{};

  bool operator==(const OuterRecord&) const = default;
  friend auto fields(OuterRecord& m) { return std::tie(m.number, m.colour, m.reals, m.records, m.perhaps, m.either); }
};

OuterRecord full_record() { return {-2, Colour::blue, {1.0}, {{"a\0"s, true}}, 7, InnerRecord{"", false}}; }

}  // namespace

TEST_CASE("the codec writes each kind of field in its documented form, and reads it back") {
  const std::string count_of_one = "\1\0\0\0\0\0\0\0"s;
  CHECK(encode(full_record()) == "\xfe\xff\xff\xff\2\3"s + count_of_one + "\0\0\0\0\0\0\xf0\x3f"s + count_of_one +
                                     "\2\0\0\0\0\0\0\0a\0\1"s + "\1\7" + "\1\0\0\0\0\0\0\0\0\0"s);
  for (const OuterRecord& record : {OuterRecord{}, full_record()})
    CHECK((decode<OuterRecord>(encode(record)) == record));
}

TEST_CASE("the codec refuses a value that is cut at any byte, or has one to spare") {
  const std::string whole = encode(full_record());
  for (std::size_t length = 0; length < whole.size(); ++length) {
    CAPTURE(length);
    CHECK(!decode<OuterRecord>(whole.substr(0, length)));
  }
  CHECK(!decode<OuterRecord>(whole + '\0'));
}

TEST_CASE("the codec refuses false counts before it allocates, and bools and alternatives that do not exist") {
  // 2^61 + 1 doubles are 8 bytes, modulo 2^64.
  for (const std::uint64_t count : {std::uint64_t{9}, std::uint64_t{1} << 40U, (std::uint64_t{1} << 61U) + 1,
                                    std::numeric_limits<std::uint64_t>::max()}) {
    CAPTURE(count);
    const std::string bytes = encode(count) + std::string(8, '\0');
    CHECK(!decode<std::string>(bytes));
    CHECK(!decode<std::vector<double>>(bytes));
    CHECK(!decode<std::vector<InnerRecord>>(bytes));
  }
  CHECK(!decode<bool>("\2"));
  CHECK(!decode<std::optional<std::uint8_t>>("\2\7"));
  using Either = std::variant<std::uint8_t, char>;
  CHECK(decode<Either>("\1\7").has_value());
  CHECK(!decode<Either>("\2\7"));
}

}  // namespace lockstep::test
