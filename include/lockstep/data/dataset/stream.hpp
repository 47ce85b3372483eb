// Ranges and generators as one kind of stream, and its shuffle.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/data/permutation.hpp>
#include <memory>
#include <optional>
#include <ranges>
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

/// How a stream's element is kept past the next one, and past its stream. What a view shows has to be copied.
template <class T>
struct Keeper {
  using Kept = T;
  static T keep(T element) { return element; }
};

template <std::ranges::view View>
struct Keeper<View> {
  using Value = std::ranges::range_value_t<View>;
  using Kept = std::conditional_t<std::is_same_v<Value, char>, std::string, std::vector<Value>>;

  static Kept keep(View view) {
    if constexpr (std::ranges::contiguous_range<View> && std::ranges::sized_range<View>) {
      return Kept(std::ranges::data(view), std::ranges::data(view) + std::ranges::size(view));
    } else {
      Kept kept;
      for (auto&& value : view) kept.push_back(value);
      return kept;
    }
  }
};

/// Reading such a range leaves it as it was. The elements of any other are moved out.
template <class R>
concept HasCopyableElements = std::convertible_to<std::ranges::range_reference_t<R&>, std::ranges::range_value_t<R&>>;

template <class S>
struct KeeperChoice {
  using type = Keeper<typename std::invoke_result_t<S&>::value_type>;
};

template <class S>
  requires std::ranges::input_range<S&>
struct KeeperChoice<S> {
  using type = Keeper<std::ranges::range_value_t<S&>>;
};

template <Streamable S>
using ExampleIn = typename KeeperChoice<S>::type::Kept;

/// An example, and the number that sorts it into the data set's order.
template <class E>
struct Numbered {
  std::size_t index;
  E example;
};

/// Gives the next example, or nothing at the end, after which it is not called again.
template <class E>
using Stream = std::function<std::optional<Numbered<E>>()>;

/// What `make` returns, on the heap. It need not be movable.
template <class Make>
[[nodiscard]] auto made_by(Make make) {
  struct Box {
    explicit Box(Make& maker) : value(maker()) {}
    std::remove_cvref_t<std::invoke_result_t<Make&>> value;
  };
  const auto box = std::make_shared<Box>(make);
  return std::shared_ptr<decltype(box->value)>{box, &box->value};
}

/// Reads one example a call, and no sooner.
template <Streamable S>
[[nodiscard]] auto reader_of(std::shared_ptr<S> source) {
  using Keep = typename KeeperChoice<S>::type;
  using Next = std::optional<ExampleIn<S>>;
  if constexpr (std::ranges::input_range<S&>) {
    struct Walk {
      std::shared_ptr<S> range;
      std::optional<std::ranges::iterator_t<S&>> place{};  // destroyed before its range
    };
    return [walk = std::make_shared<Walk>(Walk{std::move(source)})]() -> Next {
      auto& place = walk->place ? ++*walk->place : walk->place.emplace(std::ranges::begin(*walk->range));
      if (place == std::ranges::end(*walk->range)) return std::nullopt;
      if constexpr (HasCopyableElements<S>) {
        return Next{std::in_place, Keep::keep(*place)};
      } else {
        static_assert(!std::ranges::forward_range<S&> || !std::ranges::view<S>,
                      "lockstep: these examples cannot be copied, and moving them would empty your container; hand it "
                      "over with std::move, or use std::views::transform to give pointers to them");
        return Next{std::in_place, Keep::keep(std::ranges::iter_move(place))};
      }
    };
  } else {
    return [generate = std::move(source)]() -> Next {
      auto next = (*generate)();
      return next ? Next{std::in_place, Keep::keep(std::move(*next))} : std::nullopt;
    };
  }
}

/// Numbers the examples `first`, `first + stride` and so on.
template <Streamable S>
[[nodiscard]] Stream<ExampleIn<S>> stream_of(std::shared_ptr<S> source, std::size_t first = 0, std::size_t stride = 1) {
  using Item = Numbered<ExampleIn<S>>;
  return [read = reader_of(std::move(source)), index = first, stride]() mutable -> std::optional<Item> {
    auto example = read();
    if (!example) return std::nullopt;
    return Item{std::exchange(index, index + stride), std::move(*example)};
  };
}

/// Draws each example from the next `capacity` of `input`. docs/data.md defines the order, which may not change.
template <class E>
[[nodiscard]] Stream<E> shuffled(Stream<E> input, std::size_t capacity, std::uint64_t seed, std::uint64_t epoch) {
  using Item = std::optional<Numbered<E>>;  // which can be replaced even if `E` cannot be assigned
  return [input = std::move(input), capacity, held = std::make_shared<std::vector<Item>>(),
          key = split_mix(split_mix(seed, 1), epoch), draws = std::uint64_t{0}]() mutable -> Item {
    while (input && held->size() < capacity) {
      if (Item next = input()) {
        held->push_back(std::move(next));
      } else {
        input = nullptr;
      }
    }
    if (held->empty()) return std::nullopt;
    const std::size_t place = split_mix(key, draws++) % held->size();
    Item drawn{std::in_place, std::move(*(*held)[place])};  // moving the optional makes g++ 12 warn falsely
    if (place + 1 != held->size()) (*held)[place].emplace(std::move(*held->back()));
    held->pop_back();
    return drawn;
  };
}

}  // namespace lockstep::detail
