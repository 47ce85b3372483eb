#include <doctest/doctest.h>

#include <cstddef>
#include <lockstep/train/detail/checkpoint/header_parser.hpp>
#include <string>
#include <tuple>
#include <vector>

#include "support/checks.hpp"
#include "support/process.hpp"

namespace lockstep::test {

TEST_CASE("a safetensors header may have any order, padding, escapes, unknown types and unknown fields") {
  const detail::SafetensorsHeader header = detail::parse_header(
      R"({"b\u00e9":{"shape":[],"x":{"y":[-1,null]},"data_offsets":[3,7],"dtype":"F32"},"__metadata__":null,
          "none":{"dtype":"I64","shape":[0,18446744073709551615],"data_offsets":[3,3]},
          "new":{"dtype":"F3","shape":[5],"data_offsets":[7,9]},"a":{"dtype":"F4","shape":[6],"data_offsets":[0,3]}}   )",
      9);
  CHECK(header.tensors.size() == 4);
  CHECK(header.tensors.at("bé") == detail::StoredTensor{"F32", {}, 3, 7});
  CHECK(detail::parse_header(detail::encode_header(header).substr(8), 9) == header);
}

TEST_CASE("a safetensors header that is wrong is refused with the reason") {
  const std::string first = R"({"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]})";
  std::string many_keys = R"({"__metadata__":{)";
  for (std::size_t key = 0; key < detail::kMaxHeaderEntries; ++key) many_keys += detail::text("\"", key, R"(":"",)");
  const std::vector<std::tuple<std::string, std::size_t, std::string>> cases{
      {first + R"(,"b":{"dtype":"U8","shape":[4],"data_offsets":[3,7]}})", 7, R"("a" and "b" overlap)"},
      {first + R"(,"b":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}})", 4, "overlap"},
      {first + R"(,"b":{"dtype":"U8","shape":[1],"data_offsets":[5,6]}})", 6, R"(bytes before "b")"},
      {first + R"(,"b":{"dtype":"?","shape":[1],"data_offsets":[4,2]}})", 2, "does not fit"},
      {first + R"(,"a":{}})", 4, R"(lists "a" twice)"},
      {many_keys, 0, "more than 400000 entries"},
      {first + "}", 3, "cut short"},
      {first + "}", 5, "too long"},
      {first + "}x", 4, "not valid JSON"},
      {first + std::string{"}\0x", 3}, 4, "not valid JSON"},
      {first, 4, "not valid JSON"},
      {"", 0, "not valid JSON"},
      {"{\"\xff\":{}}", 0, "not valid JSON"},
      {R"({"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", 0, "does not fit"},
      {R"({"a":{"dtype":"U8","shape":[-1]}})", 0, R"(a negative number out of place, in "shape" of "a")"},
      {R"({"a":{"dtype":"U8","shape":[[1]]}})", 0, "a list out of place"},
      {R"({"a":{"dtype":"U8","shape":[1],"shape":[1]}})", 0, R"("shape" twice)"},
      {R"({"a":{"dtype":"U8","data_offsets":[0,1]}})", 1, "needs a dtype, a shape"},
      {R"({"__metadata__":{"step":1}})", 0, "a number out of place"},
      {first + std::string(1'100'000, '\n'), 4, "more than 1048576 bytes between two strings"},
      {R"({"a\"b)" + std::string(8'400'000, 'a'), 0, "more than 8388608 bytes in one string"},
      {std::string(1'000'000, '['), 0, "a list out of place"},
      {R"({"a":{"x":)" + std::string(1'000'000, '['), 0, "32 levels"}};
  for (const auto& entry : cases) {
    CAPTURE(std::get<0>(entry).substr(0, 200));
    check_message(outcome_of([&] {
                    return detail::text(detail::parse_header(std::get<0>(entry), std::get<1>(entry)).tensors.size());
                  }),
                  {"DataError", std::get<2>(entry)});
  }
}

}  // namespace lockstep::test
