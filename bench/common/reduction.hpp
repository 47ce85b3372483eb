// The element types and operations, under the names that nccl-tests gives them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/core/element.hpp>
#include <lockstep/core/float16.hpp>
#include <string_view>
#include <type_traits>

namespace bench {

struct Datatype {
  std::string_view name;
  lockstep::ElementType type;
  bool is_signed;
  void (*store)(int value, std::byte* element);  ///< `value` is small enough to be exact in every type.

  [[nodiscard]] constexpr std::size_t size() const { return lockstep::size_of(type); }
};

template <class T>
[[nodiscard]] constexpr Datatype datatype_of(std::string_view name, lockstep::ElementType type) {
  return {name, type, !std::is_unsigned_v<T>, [](int value, std::byte* element) {
            using Source = std::conditional_t<std::is_integral_v<T>, int, float>;
            const auto converted = static_cast<T>(static_cast<Source>(value));
            std::memcpy(element, &converted, sizeof converted);
          }};
}

inline constexpr Datatype kFloat = datatype_of<float>("float", lockstep::ElementType::float32);
inline constexpr Datatype kBfloat16 = datatype_of<lockstep::bf16>("bfloat16", lockstep::ElementType::bfloat16);

inline constexpr std::array kDatatypes{datatype_of<std::int8_t>("int8", lockstep::ElementType::int8),
                                       datatype_of<std::uint8_t>("uint8", lockstep::ElementType::uint8),
                                       datatype_of<std::int32_t>("int32", lockstep::ElementType::int32),
                                       datatype_of<std::uint32_t>("uint32", lockstep::ElementType::uint32),
                                       datatype_of<std::int64_t>("int64", lockstep::ElementType::int64),
                                       datatype_of<std::uint64_t>("uint64", lockstep::ElementType::uint64),
                                       datatype_of<lockstep::fp16>("half", lockstep::ElementType::float16),
                                       kFloat,
                                       datatype_of<double>("double", lockstep::ElementType::float64),
                                       kBfloat16};

struct Operation {
  std::string_view name;
  lockstep::Op op;
};

inline constexpr Operation kSum{"sum", lockstep::sum};

inline constexpr std::array kOperations{kSum, Operation{"prod", lockstep::product}, Operation{"max", lockstep::max},
                                        Operation{"min", lockstep::min}, Operation{"avg", lockstep::mean}};

/// What a reducing call computes. Other calls use only its type.
struct Reduction {
  Datatype datatype = kFloat;
  Operation operation = kSum;
};

}  // namespace bench
