// The values of one feature of a tf.train.Example, decoded as they are read.
//
//   message Example  { Features features = 1; }
//   message Features { repeated Entry feature = 1; }  // a map
//   message Entry    { string key = 1; Feature value = 2; }
//   message Feature  { oneof kind { List bytes_list = 1; List float_list = 2; List int64_list = 3; } }
//   message List     { repeated bytes | float | int64 value = 1; }
//
// A message that comes twice is merged, so a feature's values may lie in many runs, of many lists, of many Features.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <lockstep/base/text.hpp>
#include <lockstep/data/detail/records/protobuf.hpp>
#include <ranges>
#include <span>
#include <string_view>

namespace lockstep {

/// Which list a feature holds, if any. A list may be empty.
enum class TfKind : std::uint8_t { none = 0, bytes = 1, floats = 2, int64s = 3 };

namespace detail {

static_assert(std::endian::native == std::endian::little, "lockstep: protobuf's floats are copied as they lie");

/// Whether a field of a list holds values of `kind`: one, or for numbers a packed run of any length.
[[nodiscard]] inline bool is_run(const protobuf::Field& field, TfKind kind) noexcept {
  return field.is(1) || (kind == TfKind::floats && field.is(1, protobuf::Wire::fixed32)) ||
         (kind == TfKind::int64s && field.is(1, protobuf::Wire::varint));
}

/// Checks a list and counts its values. @throws protobuf::Malformed
[[nodiscard]] inline std::size_t count_values(std::string_view list, TfKind kind) {
  std::size_t count = 0;
  while (!list.empty()) {
    const protobuf::Field field = protobuf::take_field(list);
    if (!is_run(field, kind)) continue;
    std::string_view run = field.payload;
    if (kind == TfKind::bytes) {
      ++count;
    } else if (kind == TfKind::int64s) {
      for (; !run.empty(); ++count) protobuf::take_varint(run);
    } else if (run.size() % sizeof(float) == 0) {
      count += run.size() / sizeof(float);
    } else {
      throw protobuf::Malformed{run.data(),
                                text("packed floats take ", counted(run.size(), "byte"), ", not a multiple of 4")};
    }
  }
  return count;
}

/// The values of a feature that have not been read yet, in bytes that have been checked.
struct TfRuns {
  TfKind kind = TfKind::none;
  std::size_t count = 0;
  std::string_view entry{};  // the unread part of the message at each level
  std::string_view feature{};
  std::string_view list{};

  /// Checks one Entry of the map, sets `key`, and finds the lists that no later list of another kind replaces.
  /// @throws protobuf::Malformed
  [[nodiscard]] static TfRuns of_entry(std::string_view entry, std::string_view& key) {
    TfRuns runs;
    while (!entry.empty()) {
      const protobuf::Field part = protobuf::take_field(entry);
      if (part.is(1)) {
        key = part.payload;
        if (!protobuf::is_utf8(key)) throw protobuf::Malformed{key.data(), "a feature's name is not UTF-8"};
      }
      for (std::string_view feature = part.is(2) ? part.payload : ""; !feature.empty();) {
        const protobuf::Field list = protobuf::take_field(feature);
        if (list.number > 3 || list.wire != protobuf::Wire::delimited) continue;
        const auto kind = static_cast<TfKind>(list.number);
        if (kind != runs.kind) runs = {.kind = kind, .entry = entry, .feature = feature, .list = list.payload};
        runs.count += count_values(list.payload, kind);
      }
    }
    return runs;
  }

  /// Moves past the next run and returns it. Only while values are left.
  [[nodiscard]] std::string_view take_run() {
    while (true) {
      if (!list.empty()) {
        if (const auto field = protobuf::take_field(list); is_run(field, kind)) return field.payload;
      } else if (!feature.empty()) {
        const auto field = protobuf::take_field(feature);
        if (field.is(static_cast<std::uint32_t>(kind))) list = field.payload;
      } else if (const auto field = protobuf::take_field(entry); field.is(2)) {
        feature = field.payload;
      }
    }
  }
};

/// A sized forward view of `T`: `float`, `std::int64_t`, `std::string_view` or `std::span<const std::byte>`.
template <class T>
class TfValues : public std::ranges::view_interface<TfValues<T>> {
 public:
  class Iterator {
   public:
    using value_type = T;
    using reference = T;
    using difference_type = std::ptrdiff_t;
    using iterator_concept = std::forward_iterator_tag;
    using iterator_category = std::input_iterator_tag;  // the older forward category promises references

    Iterator() = default;
    explicit Iterator(const TfRuns& runs) : runs_{runs} { read(); }

    [[nodiscard]] T operator*() const noexcept { return value_; }
    Iterator& operator++() {
      --runs_.count;
      read();
      return *this;
    }
    Iterator operator++(int) {
      const Iterator before = *this;
      ++*this;
      return before;
    }
    [[nodiscard]] bool operator==(const Iterator& other) const noexcept { return runs_.count == other.runs_.count; }

   private:
    void read() {
      if (runs_.count == 0) return;
      if constexpr (std::same_as<T, std::string_view>) {
        value_ = runs_.take_run();
      } else if constexpr (std::same_as<T, std::span<const std::byte>>) {
        const std::string_view bytes = runs_.take_run();
        value_ = std::as_bytes(std::span{bytes});
      } else {
        while (run_.empty()) run_ = runs_.take_run();
        if constexpr (std::same_as<T, float>) {
          std::memcpy(&value_, run_.data(), sizeof(float));
          run_.remove_prefix(sizeof(float));
        } else {
          value_ = static_cast<std::int64_t>(protobuf::take_varint(run_));
        }
      }
    }

    TfRuns runs_;
    std::string_view run_;
    T value_{};
  };

  TfValues() = default;
  explicit TfValues(const TfRuns& runs) noexcept : runs_{runs} {}

  [[nodiscard]] Iterator begin() const { return Iterator{runs_}; }
  [[nodiscard]] Iterator end() const noexcept { return {}; }
  [[nodiscard]] std::size_t size() const noexcept { return runs_.count; }

 private:
  TfRuns runs_;
};

}  // namespace detail
}  // namespace lockstep

template <class T>
inline constexpr bool std::ranges::enable_borrowed_range<lockstep::detail::TfValues<T>> = true;
