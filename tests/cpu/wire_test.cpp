// The lossy wire formats. It works on bits and doubles, so that it holds under -Ofast too.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/float16.hpp>
#include <lockstep/cpu/detail/kernels/wire.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <vector>

namespace lockstep::detail {
namespace {

using WireBits = std::vector<std::uint32_t>;

WireBits wire_bits_of(const std::vector<float>& values) {
  WireBits bits(values.size());
  std::ranges::transform(values, bits.begin(), [](float value) { return std::bit_cast<std::uint32_t>(value); });
  return bits;
}

/// Either sign, and `spread` exponents from `lowest` on.
std::vector<float> wire_values(std::size_t count, std::uint32_t lowest, std::uint32_t spread) {
  std::vector<float> values(count);
  for (std::size_t index = 0; index < count; ++index) {
    const std::uint64_t random = split_mix(lowest + count, index);
    const auto exponent = static_cast<std::uint32_t>(lowest + ((random >> 32U) % spread));
    values[index] = std::bit_cast<float>((static_cast<std::uint32_t>(random) & 0x807f'ffffU) | (exponent << 23U));
  }
  return values;
}

struct Sent {
  std::vector<std::byte> wire;
  std::vector<float> decoded;
};

Sent send_through(const WireFormat& format, const std::vector<float>& values, float* residuals = nullptr) {
  Sent sent{std::vector<std::byte>(format.bytes_for(values.size())), std::vector<float>(values.size())};
  format.encode(values.data(), residuals, sent.wire.data(), values.size());
  format.decode(sent.wire.data(), sent.decoded.data(), values.size());
  return sent;
}

template <Wire W>
void check_instruction_sets(const std::vector<float>& values) {
  std::vector<float> expected_residuals = wire_values(values.size(), 1, 2);
  const std::vector<float> residuals_before = expected_residuals;
  const Sent expected = send_through(kWireFormat<Scalar, W>, values, expected_residuals.data());
  CHECK(wire_bits_of(send_through(kWireFormat<Scalar, W>, expected.decoded).decoded) == wire_bits_of(expected.decoded));
  for_each_vector_set([&]<class Isa>(Isa) {
    if (!Isa::supported()) return;
    std::vector<float> residuals = residuals_before;
    const Sent sent = send_through(kWireFormat<Isa, W>, values, residuals.data());
    CHECK((sent.wire == expected.wire));
    CHECK(wire_bits_of(sent.decoded) == wire_bits_of(expected.decoded));
    CHECK(wire_bits_of(residuals) == wire_bits_of(expected_residuals));
  });
}

}  // namespace

TEST_CASE("all instruction sets encode alike, and what was decoded goes through again unchanged") {
  for (const std::size_t count : {0U, 1U, 63U, 64U, 65U, 1000U}) {
    for (const std::uint32_t lowest : {0U, 5U, 120U, 249U, 250U}) {  // subnormals, the largest floats, and NaNs
      INFO(count, " from exponent ", lowest);
      check_instruction_sets<Wire::bf16>(wire_values(count, lowest, 6));
      check_instruction_sets<Wire::int8>(wire_values(count, lowest, 6));
      check_instruction_sets<Wire::int4>(wire_values(count, lowest, 6));
    }
  }
}

TEST_CASE("bf16 on the wire rounds as the type does") {
  std::vector<float> values = wire_values(1000, 0, 255);
  const Sent sent = send_through(best_wire_format<Wire::bf16>(), values);
  for (float& value : values) value = static_cast<float>(bf16{value});
  CHECK(sent.wire.size() == 2048);
  CHECK(wire_bits_of(sent.decoded) == wire_bits_of(values));
}

TEST_CASE("int8 takes the nearest step of its block, and keeps what it lost") {
  const std::vector<float> values{100.0F, -0.4F, 2.5F, 3.5F, -127.75F};
  std::vector<float> residuals{0, -0.25F, 0, 0, 0};
  const Sent sent = send_through(best_wire_format<Wire::int8>(), values, residuals.data());
  CHECK(sent.wire.size() == 65);
  CHECK(sent.decoded == std::vector{100.0F, -1.0F, 2.0F, 4.0F, -127.0F});
  CHECK(std::abs(residuals[1] - 0.35F) < 1e-6F);
  CHECK(residuals[2] == 0.5F);
  CHECK(residuals[4] == -0.75F);
}

TEST_CASE("int4 takes the nearest of 15 steps in each place of its block, and keeps what it lost") {
  std::vector<float> values(64);
  std::vector<float> expected(64);
  for (std::size_t index = 0; index < 64; ++index) {
    expected[index] = 2 * (static_cast<float>(index * 4 % 15) - 7);
    values[index] = expected[index] + 0.75F;
  }
  values[11] = 15.5F;  // nearer to a sixteenth step
  std::vector<float> residuals(64);
  const Sent sent = send_through(best_wire_format<Wire::int4>(), values, residuals.data());
  CHECK(sent.wire.size() == 33);
  CHECK(sent.decoded == expected);
  for (std::size_t index = 0; index < 64; ++index) CHECK(residuals[index] == (index == 11 ? 1.5F : 0.75F));
}

TEST_CASE("with error feedback, values far below a step still arrive in the end") {
  const std::vector<float> values = wire_values(200, 112, 16);  // below 2, so a step is 1/64 or 1/32
  const auto check_within = [&](const WireFormat& format, double largest_step) {
    std::vector<float> residuals(values.size());
    std::vector<double> totals(values.size());
    for (int step = 0; step < 1000; ++step) {
      const Sent sent = send_through(format, values, residuals.data());
      for (std::size_t index = 0; index < totals.size(); ++index)
        totals[index] += static_cast<double>(sent.decoded[index]);
    }
    for (std::size_t index = 0; index < totals.size(); ++index) {
      CHECK(std::abs(totals[index] - (1000 * static_cast<double>(values[index]))) < largest_step);
    }
  };
  check_within(best_wire_format<Wire::int8>(), 1.0 / 32);
  check_within(best_wire_format<Wire::int4>(), 1.0 / 2);
}

TEST_CASE("the residual of a spike reaches no later step, and a block of zeroes keeps its residuals") {
  const WireFormat& format = best_wire_format<Wire::int8>();
  const std::vector<float> usual(64, 0.01F);
  for (const float spike : {0.3F, 7.77F, 1.2345e9F, -3e38F}) {
    CAPTURE(spike);
    std::vector<float> values = usual;
    values[0] = spike;
    std::vector<float> residuals(64);
    static_cast<void>(send_through(format, values, residuals.data()));
    const std::vector<float> kept = residuals;
    CHECK(wire_bits_of(send_through(format, std::vector<float>(64), residuals.data()).decoded) == WireBits(64));
    CHECK(wire_bits_of(residuals) == wire_bits_of(kept));
    for (const float value : send_through(format, usual, residuals.data()).decoded)
      CHECK(std::abs(value - 0.01F) < 0.0014F);
  }
}

TEST_CASE("a value that is not finite makes its block NaN, and spoils neither the next block nor the next step") {
  std::vector<float> values(128, 1.0F);
  values[3] = std::bit_cast<float>(0xff80'0000U);
  std::vector<float> residuals(128);
  WireBits expected(128, 0x3f80'0000U);
  std::fill_n(expected.begin(), 64, 0x7fc0'0000U);
  CHECK(wire_bits_of(send_through(best_wire_format<Wire::int8>(), values, residuals.data()).decoded) == expected);
  CHECK(wire_bits_of(residuals) == WireBits(128));
}

}  // namespace lockstep::detail
