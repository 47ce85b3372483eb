// Ranges and generators as one kind of source.
#pragma once

#include <concepts>
#include <cstddef>
#include <lockstep/data/detail/dataset/example_source.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;

template <class G>
concept Generator = std::invocable<G&> && kIsOptional<std::invoke_result_t<G&>>;

template <class S>
concept Streamable = std::ranges::input_range<S&> || Generator<S>;

/// A stream's element in a form that outlives the next read, and the stream. What a view shows has to be copied.
template <class T>
struct OwnedExample {
  using Type = T;
  static T from(T element) { return element; }
};

template <std::ranges::view View>
struct OwnedExample<View> {
  using Value = std::ranges::range_value_t<View>;
  using Type = std::conditional_t<std::is_same_v<Value, char>, std::string, std::vector<Value>>;

  static Type from(View view) {
    if constexpr (std::ranges::contiguous_range<View> && std::ranges::sized_range<View>) {
      return Type(std::ranges::data(view), std::ranges::data(view) + std::ranges::size(view));
    } else {
      Type owned;
      for (auto&& value : view) owned.push_back(value);
      return owned;
    }
  }
};

/// Reading such a range leaves it as it was. The elements of any other are moved out.
template <class R>
concept HasCopyableElements = std::convertible_to<std::ranges::range_reference_t<R&>, std::ranges::range_value_t<R&>>;

template <class S>
struct OwnedChoice {
  using type = OwnedExample<typename std::invoke_result_t<S&>::value_type>;
};

template <class S>
  requires std::ranges::input_range<S&>
struct OwnedChoice<S> {
  using type = OwnedExample<std::ranges::range_value_t<S&>>;
};

template <Streamable S>
using ExampleIn = typename OwnedChoice<S>::type::Type;

/// A value that equals another only if their bytes do, in any process.
template <class T>
concept PlainNumber = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_enum_v<T>;

/// A stream, and the place of a loop in it. A generator keeps its own place.
template <class S>
struct Lane {
  S* stream = nullptr;
};

template <class S>
  requires std::ranges::input_range<S&>
struct Lane<S> {
  S* stream = nullptr;
  std::optional<std::ranges::iterator_t<S&>> iterator;
};

/// The base of the sources that read a range or generator `S`. It holds the examples that were read and not yet taken.
template <Streamable S>
class StreamSourceBase : public ExampleSource {
  using Owned = typename OwnedChoice<S>::type;

 public:
  using Example = ExampleIn<S>;

  void make_lanes(std::size_t count) override { std::vector<Lane<S>>(count).swap(lanes_); }

  void close([[maybe_unused]] std::size_t lane) noexcept override {
    if constexpr (std::ranges::input_range<S&>) lanes_[lane].iterator.reset();
  }

  void close_all() noexcept override {
    std::vector<std::optional<Example>>{}.swap(slots_);
    lanes_.clear();
  }

  /// It advances the stream only now, so no example is read before it is needed.
  [[nodiscard]] bool read(std::size_t lane, std::size_t slot) final {
    if (slot == slots_.size()) slots_.emplace_back();
    S& stream = *lanes_[lane].stream;
    if constexpr (std::ranges::input_range<S&>) {
      auto& iterator = lanes_[lane].iterator;
      auto& place = iterator ? ++*iterator : iterator.emplace(std::ranges::begin(stream));
      if (place == std::ranges::end(stream)) return false;
      if constexpr (HasCopyableElements<S>) {
        slots_[slot].emplace(Owned::from(*place));
      } else {
        static_assert(!std::ranges::forward_range<S&> || !std::ranges::view<S>,
                      "lockstep: these examples cannot be copied, and moving them would empty your container; hand it "
                      "over with std::move, or use std::views::transform to give pointers to them");
        slots_[slot].emplace(Owned::from(std::ranges::iter_move(place)));
      }
    } else {
      auto next = stream();
      if (!next) return false;
      slots_[slot].emplace(Owned::from(std::move(*next)));
    }
    return true;
  }

  [[nodiscard]] std::span<const std::byte> bytes_in([[maybe_unused]] std::size_t slot) const noexcept final {
    if constexpr (PlainNumber<Example>) {
      return std::as_bytes(std::span{&*slots_[slot], 1});
    } else if constexpr (std::ranges::contiguous_range<const Example> && std::ranges::sized_range<const Example>) {
      if constexpr (PlainNumber<std::ranges::range_value_t<const Example>>) {
        return std::as_bytes(std::span{std::ranges::data(*slots_[slot]), std::ranges::size(*slots_[slot])});
      }
    }
    return {};
  }

  void empty_slot(std::size_t slot) noexcept final { slots_[slot].reset(); }

  void take(std::span<const std::size_t> slots, std::vector<Example>& examples) {
    examples.reserve(slots.size());
    for (const std::size_t slot : slots) examples.push_back(std::move(*slots_[slot]));
  }

 protected:
  /// `stream` must live until `close`.
  void read_from(std::size_t lane, S& stream) noexcept { lanes_[lane].stream = std::addressof(stream); }

 private:
  std::vector<Lane<S>> lanes_;
  std::vector<std::optional<Example>> slots_;
};

/// The base of the sources that call a user's function for each stream.
template <Streamable S>
class MadeStreamSourceBase : public StreamSourceBase<S> {
 public:
  void make_lanes(std::size_t count) final {
    StreamSourceBase<S>::make_lanes(count);
    std::vector<std::optional<Made>>(count).swap(made_);
  }

  void close(std::size_t lane) noexcept final {
    StreamSourceBase<S>::close(lane);
    made_[lane].reset();
  }

  void close_all() noexcept final {
    StreamSourceBase<S>::close_all();
    made_.clear();
  }

 protected:
  template <class Make, class... Arguments>
  void read_result_of(std::size_t lane, Make& make, const Arguments&... arguments) {
    this->read_from(lane, made_[lane].emplace(std::in_place, make, arguments...).stream);
  }

 private:
  /// Built in place, since `S` need not be movable.
  struct Made {
    template <class Make, class... Arguments>
    Made(std::in_place_t /*tag*/, Make& make, const Arguments&... arguments) : stream(make(arguments...)) {}
    S stream;
  };

  std::vector<std::optional<Made>> made_;  // by lane
};

}  // namespace lockstep::detail
