// Reading a tf.train.Example.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/example_bytes.hpp>
#include <lockstep/data/detail/records/protobuf.hpp>
#include <lockstep/data/records/tf_values.hpp>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {
namespace detail {

/// "3 floats", "1 byte string", "no list".
[[nodiscard]] inline std::string counted_values(std::size_t count, TfKind kind) {
  if (kind == TfKind::none) return "no list";
  return counted(count, kind == TfKind::bytes ? "byte string" : kind == TfKind::floats ? "float" : "int64");
}

}  // namespace detail

/// One feature of a `TfExample`. It and all that it returns point into the record, and may outlive the `TfExample`.
class TfFeature {
 public:
  /// Its name, which is UTF-8.
  [[nodiscard]] std::string_view name() const noexcept { return name_; }

  /// Which list it holds.
  [[nodiscard]] TfKind kind() const noexcept { return runs_.kind; }

  /// The number of its values.
  [[nodiscard]] std::size_t size() const noexcept { return runs_.count; }

  /// @name All values, as a sized forward view that decodes them as it goes.
  /// `bytes` gives `std::span<const std::byte>`, and `strings` the same values as `std::string_view`. A feature with no
  /// list is empty as any kind, as it is in TensorFlow. @throws DataError if it holds a list of another kind.
  /// @{
  [[nodiscard]] detail::TfValues<std::span<const std::byte>> bytes() const {
    return all<std::span<const std::byte>>(TfKind::bytes, "byte strings");
  }
  [[nodiscard]] detail::TfValues<std::string_view> strings() const {
    return all<std::string_view>(TfKind::bytes, "byte strings");
  }
  [[nodiscard]] detail::TfValues<float> floats() const { return all<float>(TfKind::floats, "floats"); }
  [[nodiscard]] detail::TfValues<std::int64_t> int64s() const { return all<std::int64_t>(TfKind::int64s, "int64s"); }
  /// @}

  /// @name Its only value. @throws DataError unless it holds exactly one, of that kind.
  /// @{
  [[nodiscard]] std::span<const std::byte> as_bytes() const { return only<std::span<const std::byte>>(TfKind::bytes); }
  [[nodiscard]] std::string_view as_string() const { return only<std::string_view>(TfKind::bytes); }
  [[nodiscard]] float as_float() const { return only<float>(TfKind::floats); }
  [[nodiscard]] std::int64_t as_int64() const { return only<std::int64_t>(TfKind::int64s); }
  /// @}

  /// @name Fills `out` with a feature of fixed length.
  /// @throws DataError, and writes nothing, unless it holds exactly `out.size()` values of that kind.
  /// @{
  void copy_to(std::span<float> out) const {
    detail::TfRuns runs = exactly(out.size(), TfKind::floats);
    for (auto rest = std::as_writable_bytes(out); !rest.empty();) {
      const std::string_view run = runs.take_run();
      std::memcpy(rest.data(), run.data(), run.size());
      rest = rest.subspan(run.size());
    }
  }
  void copy_to(std::span<std::int64_t> out) const {
    std::ranges::copy(detail::TfValues<std::int64_t>{exactly(out.size(), TfKind::int64s)}, out.begin());
  }
  /// @}

 private:
  friend class TfExample;

  explicit TfFeature(std::string_view entry) : position_{entry.data()}, runs_{detail::TfRuns::of_entry(entry, name_)} {}

  [[noreturn]] void refuse(std::string_view wanted) const {
    throw DataError{detail::text("the feature ", detail::in_quotes(name_), " holds ",
                                 detail::counted_values(size(), kind()), ", but was read as ", wanted)};
  }

  [[nodiscard]] const detail::TfRuns& exactly(std::size_t count, TfKind wanted) const {
    if (size() != count || (kind() != wanted && kind() != TfKind::none)) refuse(detail::counted_values(count, wanted));
    return runs_;
  }

  template <class T>
  [[nodiscard]] detail::TfValues<T> all(TfKind wanted, std::string_view noun) const {
    if (kind() != wanted && kind() != TfKind::none) refuse(noun);
    return detail::TfValues<T>{runs_};
  }

  template <class T>
  [[nodiscard]] T only(TfKind wanted) const {
    return detail::TfValues<T>{exactly(1, wanted)}.front();
  }

  const char* position_;  // in the record, which decides between features of one name
  std::string_view name_;
  detail::TfRuns runs_;
};

/// A view of a serialised tf.train.Example: `TfExample{record}["label"].as_int64()`.
///
/// It copies no name or value, so the record's bytes must stay alive and unchanged while it, or anything from it, is in
/// use. It reads by protobuf's rules: numbers may be packed or not, messages that come twice are merged, the last
/// feature of a name and the last kind of a feature win, and unknown fields are passed over. Many threads may read one
/// `TfExample` at once.
class TfExample {
 public:
  /// Checks the whole record, so that no later read meets damage, and notes where each feature lies. `record` is a
  /// contiguous range of `std::byte`, `char` or `unsigned char`. No bytes at all are an Example without features.
  /// @throws DataError, with the offset in the record, if it is malformed; or if it has more than protobuf's
  /// 2^31 - 1 bytes, or more than 2^20 features.
  template <detail::ByteRange R>
  explicit TfExample(R&& record) {  // NOLINT(bugprone-forwarding-reference-overload): a TfExample is no range
    parse(detail::as_letters(record));
  }

  /// A temporary that owns its bytes would be gone before the view is used. Give it a name first.
  template <detail::ByteRange R>
    requires(!std::ranges::borrowed_range<R>)
  explicit TfExample(R&& record) = delete;  // NOLINT(bugprone-forwarding-reference-overload)

  /// The feature called `name`. @throws DataError, which lists the features that are there, if there is none.
  [[nodiscard]] TfFeature operator[](std::string_view name) const {
    if (const TfFeature* feature = find(name)) return *feature;
    throw DataError{detail::text("the Example has no feature ", detail::in_quotes(name), ". It has ", listing())};
  }

  /// Whether there is a feature called `name`.
  [[nodiscard]] bool contains(std::string_view name) const noexcept { return find(name) != nullptr; }

  /// @name All features, in the byte order of their names.
  /// @{
  [[nodiscard]] const std::vector<TfFeature>& features() const& noexcept { return features_; }
  [[nodiscard]] std::vector<TfFeature> features() const&& { return features_; }
  /// @}

 private:
  static constexpr std::size_t kManyFeatures = 4096;
  static constexpr std::size_t kMaxFeatures = std::size_t{1} << 20U;

  template <class Visit>
  static void for_each_feature(std::string_view record, const Visit& visit) {
    namespace protobuf = detail::protobuf;
    while (!record.empty()) {
      const protobuf::Field map = protobuf::take_field(record);
      for (std::string_view entries = map.is(1) ? map.payload : ""; !entries.empty();) {
        if (const auto entry = protobuf::take_field(entries); entry.is(1)) visit(TfFeature{entry.payload});
      }
    }
  }

  /// A feature of two bytes takes forty times that here, so a record with many is checked whole before it gets any.
  void reserve_for_all(std::string_view record) {
    std::size_t count = 0;
    for_each_feature(record, [&](const TfFeature& /*feature*/) {
      if (++count > kMaxFeatures) {
        throw DataError{detail::text("the Example has more than ", kMaxFeatures, " features, the limit")};
      }
    });
    if (!detail::try_allocating([&] { features_.reserve(count); })) {
      throw DataError{detail::text("there is no memory for the Example's ", count, " features")};
    }
  }

  void parse(std::string_view record) {
    namespace protobuf = detail::protobuf;
    detail::check_example_size(record.size());
    try {
      for_each_feature(record, [&](const TfFeature& feature) {
        if (features_.size() == kManyFeatures) reserve_for_all(record);
        features_.push_back(feature);
      });
    } catch (const protobuf::Malformed& damage) {
      throw DataError{detail::text("not a tf.train.Example: at offset ", damage.at - record.data(), " of a record of ",
                                   detail::counted(record.size(), "byte"), ", ", damage.problem)};
    }
    std::sort(features_.begin(), features_.end(), [](const TfFeature& left, const TfFeature& right) {
      const int order = left.name_.compare(right.name_);
      return order != 0 ? order < 0 : left.position_ > right.position_;
    });
    const auto same = [](const TfFeature& left, const TfFeature& right) { return left.name_ == right.name_; };
    features_.erase(std::unique(features_.begin(), features_.end(), same), features_.end());
  }

  [[nodiscard]] const TfFeature* find(std::string_view name) const noexcept {
    const auto found = std::ranges::lower_bound(features_, name, {}, &TfFeature::name);
    return found != features_.end() && found->name() == name ? &*found : nullptr;
  }

  [[nodiscard]] std::string listing() const {
    constexpr std::size_t most = 32;
    if (features_.empty()) return "none";
    std::string out;
    for (const TfFeature& feature : std::span{features_}.first(std::min(most, features_.size()))) {
      out += detail::text(out.empty() ? "" : ", ", detail::in_quotes(feature.name()), " (",
                          detail::counted_values(feature.size(), feature.kind()), ")");
    }
    return features_.size() > most ? detail::text(out, " and ", features_.size() - most, " more") : out;
  }

  std::vector<TfFeature> features_;
};

}  // namespace lockstep
