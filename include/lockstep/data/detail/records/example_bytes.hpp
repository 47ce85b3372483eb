// What counts as the bytes of a tf.train.Example, or of one of its values.
#pragma once

#include <concepts>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/protobuf.hpp>
#include <ranges>
#include <string_view>

namespace lockstep::detail {

template <class T>
concept ByteLike = std::same_as<T, std::byte> || std::same_as<T, char> || std::same_as<T, unsigned char>;

template <class R>
concept ByteRange =
    std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && ByteLike<std::ranges::range_value_t<R>>;

/// One value of a list of bytes.
template <class T>
concept ByteString = std::convertible_to<const T&, std::string_view> || ByteRange<const T&>;

template <ByteRange R>
[[nodiscard]] std::string_view as_letters(R&& bytes) {
  return {reinterpret_cast<const char*>(std::ranges::data(bytes)), std::ranges::size(bytes)};
}

inline void check_example_size(std::size_t size) {
  if (size <= protobuf::kMaxMessageBytes) return;
  throw DataError{text("a record of ", size, " bytes is too long for a tf.train.Example, whose limit is ",
                       protobuf::kMaxMessageBytes)};
}

}  // namespace lockstep::detail
