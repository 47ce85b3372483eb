// Every vector instruction set that this processor has gives the bits of the scalar kernels.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <lockstep/cpu/detail/kernels/reducer.hpp>
#include <span>
#include <vector>

#include "conformance/reference.hpp"

namespace lockstep::detail {
namespace {

using Bytes = std::vector<std::byte>;

/// Any bits at all, NaNs and subnormals among them, with runs of equal bytes for zeroes and extremes.
Bytes noise(std::size_t bytes, std::uint64_t seed) {
  Bytes all(bytes);
  for (std::size_t index = 0; index < bytes; ++index) {
    const std::uint64_t run = test::scrambled((seed << 32U) + (index / 16));
    const std::uint64_t own = test::scrambled(run + index);
    constexpr std::array<std::uint64_t, 4> special{0x00, 0x80, 0x7f, 0xff};
    all[index] = static_cast<std::byte>(run % 4 == 0 ? special[own % 4] : own);
  }
  return all;
}

/// One byte off alignment, into two outputs.
Bytes reduced(const Reducer& reducer, std::size_t inputs, std::size_t count) {
  std::vector<Bytes> storage;
  std::vector<const std::byte*> pointers(inputs);
  for (std::size_t input = 0; input < inputs; ++input) {
    pointers[input] = storage.emplace_back(noise(1 + (count * reducer.input_size()), input + count)).data() + 1;
  }
  const std::size_t length = count * reducer.output_size();
  Bytes output(3 + (2 * length), std::byte{0x5a});
  reducer(pointers, std::array{output.data() + 1, output.data() + 2 + length}, count);
  return output;
}

void compare(KernelSet vectors, KernelSet scalars, ElementType type) {
  for (const Op op : {sum, mean, product, min, max}) {
    if (op == mean && type >= ElementType::int8) continue;  // an integer mean has only the scalar kernel
    for (const ReduceStage stage : {ReduceStage::whole, ReduceStage::to_partial, ReduceStage::from_partial}) {
      for (const std::size_t inputs : {1U, 2U, 3U, 7U}) {
        for (const std::size_t count : {0U, 1U, 63U, 64U, 2001U}) {
          INFO(name_of(type).data(), " ", name_of(op).data(), " stage ", static_cast<int>(stage), ", ", inputs, " x ",
               count);
          const bool same = reduced({vectors, type, op, stage, 7}, inputs, count) ==
                            reduced({scalars, type, op, stage, 7}, inputs, count);
          CHECK(same);
        }
      }
    }
  }
}

template <class Isa, class... Types>
void compare_types() {
  (compare(kKernels<Isa, Types>, kKernels<Scalar, Types>, element_type_of<Types>()), ...);
}

}  // namespace

TEST_CASE("vector and scalar kernels agree bit for bit on any input") {
  for_each_vector_set([]<class Isa>(Isa) {
    if (!Isa::supported()) {
      std::printf("SKIPPED: this processor cannot run the %zu-bit kernels\n", 8 * Isa::kBytes);
      return;
    }
    compare_types<Isa, float, double, fp16, bf16, std::int8_t, std::uint8_t, std::int32_t, std::uint32_t, std::int64_t,
                  std::uint64_t>();
  });
}

TEST_CASE("the widest instruction set that the processor has is chosen") {
  std::size_t widest = 0;
  for_each_vector_set([&]<class Isa>(Isa) { widest = Isa::supported() ? std::max(widest, Isa::kBytes) : widest; });
  // A kernel stops at the last whole register, which gives its width away.
  std::array<float, 31> values{};
  const std::array<const std::byte*, 1> inputs{std::as_bytes(std::span{values}).data()};
  const std::size_t done = best_kernels<float>().bulk(sum, ReduceStage::whole).kernel({inputs, {}, values.size()}, 0);
  CHECK(done == 32 - std::max<std::size_t>(widest / sizeof(float), 1));
}

TEST_CASE_TEMPLATE("the mean of equal 16-bit floats is that value, for every finite one", T, fp16, bf16) {
  constexpr std::uint32_t infinity = std::is_same_v<T, fp16> ? 0x7c00 : 0x7f80;
  std::vector<std::uint16_t> all;
  for (std::uint32_t bits = 0; bits <= 0xffff; ++bits) {
    if ((bits & 0x7fffU) < infinity) all.push_back(static_cast<std::uint16_t>(bits));
  }
  for (const int replicas : {2, 3, 7, 100}) {
    const std::vector inputs(static_cast<std::size_t>(replicas), std::as_bytes(std::span{all}).data());
    std::vector<std::uint16_t> means(all.size());
    const Reducer reducer{best_kernels<T>(), element_type_of<T>(), mean, ReduceStage::whole, replicas};
    reducer(inputs, std::array{std::as_writable_bytes(std::span{means}).data()}, all.size());
    CHECK(means == all);
  }
}

}  // namespace lockstep::detail
