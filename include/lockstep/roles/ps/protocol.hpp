// What the tasks of a parameter-server job send each other, as the numbers and values of a `Parcel`.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <lockstep/net/parcel_post.hpp>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A *version* is the number of steps that the weights have had. A *piece* is a tensor's number, a count of rows and
/// their numbers; or with `kAllRows`, all that the `ps` holds of it.
enum class Mail : std::uint8_t {
  greet,  ///< First on every link: a digest of the `ServerOptions`.

  // To a ps. It answers all but the last two with `answer`.
  pull,    ///< The least version, and pieces. The answer has the version, and their values.
  stage,   ///< A ticket's serial, and pieces with their gradients. They are only kept.
  assign,  ///< From the chief: a version, with the weights and slots.
  fetch,   ///< From the chief: the least version. The answer has the weights and slots.
  apply,   ///< The new version, the last serial dealt, a count of (serial, examples), those, and the serials still out.
  end,

  // To the dispatcher.
  start,   ///< From the chief: a `Syllabus`.
  ask,     ///< A digest of the batches wanted. The answer is `ticket`, `save` or `done`.
  pushed,  ///< A serial, and the version pulled. The `answer` is 1 if it counts.
  saved,
  stop,
  finished,  ///< The last from a task that has not failed. A ps sends it too, after `end`.

  answer,
  other_model,    ///< Unasked, to a worker whose `greet` differs,
  other_batches,  ///< or whose `ask` does.
  ticket,         ///< A `Ticket`.
  save,           ///< A `Standing`,
  done            ///< and here too.
};

inline constexpr std::uint64_t kAllRows = UINT64_MAX;

/// The lane on which the chief's dispatcher calls, where its worker takes 0.
inline constexpr std::size_t kDispatcherLane = 1;

[[nodiscard]] inline Parcel parcel_of(Mail mail, std::vector<std::uint64_t> numbers = {}) {
  return {.kind = static_cast<std::uint64_t>(mail), .numbers = std::move(numbers)};
}

[[nodiscard]] inline bool is(const Parcel& parcel, Mail mail) {
  return parcel.kind == static_cast<std::uint64_t>(mail);
}

/// A parcel is not what its kind says, which no task of this release sends.
struct Malformed {};

/// Takes a list apart from its front. @throws Malformed past its end.
template <class T>
class Unpacker {
 public:
  explicit Unpacker(std::span<const T> all) : rest_{all} {}

  [[nodiscard]] bool is_empty() const noexcept { return rest_.empty(); }
  [[nodiscard]] T next() { return take(1).front(); }
  [[nodiscard]] std::span<const T> rest() { return take(rest_.size()); }

  [[nodiscard]] std::span<const T> take(std::size_t count) {
    if (count > rest_.size()) throw Malformed{};
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

 private:
  std::span<const T> rest_;
};

/// For records that are nothing but 64-bit numbers.
template <class Record>
using NumbersOf = std::array<std::uint64_t, sizeof(Record) / sizeof(std::uint64_t)>;

template <class Record>
[[nodiscard]] Parcel parcel_with(Mail mail, const Record& record) {
  const auto numbers = std::bit_cast<NumbersOf<Record>>(record);
  return parcel_of(mail, {numbers.begin(), numbers.end()});
}

template <class Record>
[[nodiscard]] Record record_in(const Parcel& parcel) {
  NumbersOf<Record> numbers{};
  if (parcel.numbers.size() != numbers.size()) throw Malformed{};
  std::ranges::copy(parcel.numbers, numbers.begin());
  return std::bit_cast<Record>(numbers);
}

}  // namespace lockstep::detail
