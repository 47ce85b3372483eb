// What saving large own bytes, and refusing a huge header, cost in memory.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <lockstep/train/checkpoints.hpp>
#include <string>
#include <vector>

#include "large/memory.hpp"
#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {

TEST_CASE("own bytes of 160 MB on each replica stream to disk and back in under 16 MiB") {
  const Scratch scratch;
  check_passes(Layout::processes(2), [&](CpuReplica& replica) {
    const float own = 1 + static_cast<float>(replica.rank());
    std::vector<float> moments(40'000'000, own);
    const std::size_t before = peak_bytes();
    Checkpoints checkpoints{{replica, TensorList{}.own("moments", moments)}, scratch.folder()};
    checkpoints.save(1);
    std::ranges::fill(moments, 0.0F);
    expect(checkpoints.restore() && std::ranges::count(moments, own) == 40'000'000);
    expect(peak_bytes() - before < std::size_t{16} << 20U);
  });
}

TEST_CASE("a header of 99 MB is refused in little memory, and under a cap restore falls back") {
  const Scratch scratch;
  const auto restoring = [&](std::size_t room, const std::string& reason) {
    std::string warnings;
    check_passes(
        Layout{"single", {{1}}},
        [&](CpuReplica& replica) {
          int weight = 0;
          const State state{replica, TensorList{}.replicated("w", weight)};
          Checkpoints checkpoints{state, scratch.folder()};
          if (reason.empty()) return checkpoints.save(1);
          allow_only(room);
          expect(checkpoints.restore().value().step == 1 &&
                 has(warnings, "step-2.safetensors\" is damaged: " + reason));
        },
        noting_warnings(warnings));
  };
  restoring(0, "");

  const auto write_header = [&](const std::string& start, const auto& piece) {
    std::ofstream file{scratch.path("checkpoint-000002-step-2.safetensors"), std::ios::binary};
    const std::uint64_t length = 99'000'000;
    file.write(reinterpret_cast<const char*>(&length), sizeof length) << start;
    for (std::size_t number = 0; file.tellp() < static_cast<std::streamoff>(length + 8); ++number)
      file << piece(number);
  };
  constexpr std::size_t kRoom = 50'000'000;
  write_header(R"({"a":)", [](std::size_t) { return std::string(4096, '\n'); });
  restoring(kRoom, "its header has more than 1048576 bytes between two strings");
  write_header(R"({"a":{"x":[)", [](std::size_t) { return "null,null,null,null,null,null,null,null,null,null,"; });
  restoring(kRoom, "its header has more than 1048576 bytes between two strings");
  write_header(R"({")", [](std::size_t) { return std::string(4096, 'a'); });
  restoring(kRoom, "its header has more than 8388608 bytes in one string");
  write_header(R"({"__metadata__":{)",
               [](std::size_t number) { return detail::text("\"", number, R"(":")", std::string(5000, 'a'), "\","); });
  restoring(kRoom, "its header of 99000000 bytes does not fit in memory");
  restoring(110'000'000, "its header is not valid JSON");
}

}  // namespace lockstep::test
