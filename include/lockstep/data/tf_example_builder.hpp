// Writing a tf.train.Example.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/example_bytes.hpp>
#include <lockstep/data/detail/records/protobuf.hpp>
#include <lockstep/data/records/tf_values.hpp>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

/// Writes a tf.train.Example: `TfExampleBuilder{}.add_bytes("image", pixels).add_int64s("label", {3}).build()`.
///
/// Each `add_` call copies the values of one feature, from a range or a braced list, which may be empty. It throws
/// `ConfigError`, and adds nothing, if the name is taken or is not UTF-8.
class TfExampleBuilder {
 public:
  /// One byte string: a string, or a contiguous range of `std::byte`, `char` or `unsigned char`. A plain array of
  /// `char` counts as a C string, and ends at its first zero.
  template <detail::ByteString Value>
  TfExampleBuilder& add_bytes(std::string_view name, const Value& value) {
    return add_bytes(name, std::span{&value, 1});
  }

  /// A list of byte strings.
  template <std::ranges::input_range R = std::initializer_list<std::string_view>>
    requires detail::ByteString<std::ranges::range_value_t<R>>
  TfExampleBuilder& add_bytes(std::string_view name, R&& values) {
    detail::protobuf::Bytes list;
    for (const auto& value : values) {
      std::string_view letters;
      if constexpr (std::convertible_to<decltype(value), std::string_view>) {
        letters = value;
      } else {
        letters = detail::as_letters(value);
      }
      detail::protobuf::put_head(list, 1, letters.size());
      detail::protobuf::put_bytes(list, letters);
    }
    return add(name, TfKind::bytes, std::move(list));
  }

  /// A list of floats. Doubles are rounded.
  template <std::ranges::input_range R = std::initializer_list<float>>
    requires std::floating_point<std::ranges::range_value_t<R>>
  TfExampleBuilder& add_floats(std::string_view name, R&& values) {
    std::vector<float> floats;
    if constexpr (std::ranges::sized_range<R>) floats.reserve(std::ranges::size(values));
    for (const auto value : values) floats.push_back(static_cast<float>(value));
    const auto run = std::as_bytes(std::span{floats});
    return add(name, TfKind::floats, {run.begin(), run.end()});
  }

  /// A list of integers of any type. An unsigned one from 2^63 on keeps its bits, and so reads back as negative.
  template <std::ranges::input_range R = std::initializer_list<std::int64_t>>
    requires std::integral<std::ranges::range_value_t<R>>
  TfExampleBuilder& add_int64s(std::string_view name, R&& values) {
    detail::protobuf::Bytes run;
    for (const auto value : values) detail::protobuf::put_varint(run, static_cast<std::uint64_t>(value));
    return add(name, TfKind::int64s, std::move(run));
  }

  /// A feature with no list.
  TfExampleBuilder& add_none(std::string_view name) { return add(name, TfKind::none, {}); }

  /// The record. Features are written in the byte order of their names, so equal features give equal bytes.
  /// @throws DataError if it would be longer than protobuf's limit of 2^31 - 1 bytes.
  [[nodiscard]] std::vector<std::byte> build() const {
    namespace protobuf = detail::protobuf;
    std::size_t map_size = 0;
    for (const auto& [name, list] : lists_) map_size += protobuf::field_size(list.entry_size(name));
    const std::size_t size = protobuf::field_size(map_size);
    detail::check_example_size(size);
    protobuf::Bytes out;
    out.reserve(size);
    protobuf::put_head(out, 1, map_size);
    for (const auto& [name, list] : lists_) {
      protobuf::put_head(out, 1, list.entry_size(name));
      protobuf::put_head(out, 1, name.size());
      protobuf::put_bytes(out, name);
      protobuf::put_head(out, 2, list.feature_size());
      if (list.kind != TfKind::none) protobuf::put_head(out, static_cast<std::uint32_t>(list.kind), list.size());
      if (list.packed()) protobuf::put_head(out, 1, list.values.size());
      out.insert(out.end(), list.values.begin(), list.values.end());
    }
    return out;
  }

 private:
  struct List {
    TfKind kind;
    detail::protobuf::Bytes values;  // one packed run of numbers, or whole fields of byte strings

    [[nodiscard]] bool packed() const { return kind != TfKind::bytes && !values.empty(); }
    [[nodiscard]] std::size_t size() const {
      return packed() ? detail::protobuf::field_size(values.size()) : values.size();
    }
    [[nodiscard]] std::size_t feature_size() const {
      return kind == TfKind::none ? 0 : detail::protobuf::field_size(size());
    }
    [[nodiscard]] std::size_t entry_size(std::string_view name) const {
      return detail::protobuf::field_size(name.size()) + detail::protobuf::field_size(feature_size());
    }
  };

  TfExampleBuilder& add(std::string_view name, TfKind kind, detail::protobuf::Bytes values) {
    if (!detail::protobuf::is_utf8(name)) {
      throw ConfigError{
          detail::text("the feature name ", detail::in_quotes(name), " is not UTF-8, as protobuf requires")};
    }
    if (!lists_.try_emplace(std::string{name}, List{kind, std::move(values)}).second) {
      throw ConfigError{detail::text("the feature ", detail::in_quotes(name), " is added twice. Add all its values in ",
                                     "one call, and use a new TfExampleBuilder for each Example")};
    }
    return *this;
  }

  std::map<std::string, List> lists_;
};

}  // namespace lockstep
