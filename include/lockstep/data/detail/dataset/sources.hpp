// What users give `distribute`, each as an `ExampleSource` with a type `Example` and `take(keys, examples)`.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/dataset/example_source.hpp>
#include <lockstep/data/detail/dataset/stream.hpp>
#include <lockstep/data/record_files.hpp>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

template <class Range>
inline constexpr bool kIsInMemory = std::ranges::contiguous_range<Range&>;
template <class First, class Last>
inline constexpr bool kIsInMemory<std::ranges::iota_view<First, Last>> = true;

/// A sized random-access range. Only the elements that are taken are touched.
template <class Range>
class IndexedSource final : public ExampleSource {
  static_assert(HasCopyableElements<Range>,
                "lockstep: a batch holds copies of a range's elements, but these cannot be copied; distribute "
                "std::views::iota(std::size_t{0}, size), with a map from the index to a pointer or a span");

 public:
  using Example = std::ranges::range_value_t<Range&>;

  explicit IndexedSource(Range range) : range_(std::move(range)) {}

  void examine(SourceFacts& facts) override {
    facts.kind = SourceKind::indexed;
    facts.size = size();
    facts.is_in_memory = kIsInMemory<Range>;
    if constexpr (requires {
                    { range_.files() } -> std::convertible_to<const std::vector<std::string>&>;
                  }) {
      facts.files = range_.files();
    }
  }

  [[nodiscard]] std::size_t size() override { return static_cast<std::size_t>(std::ranges::size(range_)); }

  void take(std::span<const std::size_t> indices, std::vector<Example>& examples) {
    examples.reserve(indices.size());
    const auto first = std::ranges::begin(range_);
    for (const std::size_t index : indices) {
      monitor.begin_read(index);
      examples.push_back(first[static_cast<std::ranges::range_difference_t<Range&>>(index)]);
    }
  }

 private:
  Range range_;
};

template <class S>
concept CanBeReadAgain = std::ranges::forward_range<S&> && HasCopyableElements<S>;

/// Any other range, or a generator.
template <Streamable S>
class StreamSource final : public StreamSourceBase<S> {
 public:
  explicit StreamSource(S stream) : stream_(std::move(stream)) {}

  void examine(SourceFacts& facts) override { facts.is_single_pass = !CanBeReadAgain<S>; }
  void open(std::size_t lane, const InputShard& /*shard*/, const std::string& /*file*/) override {
    this->read_from(lane, stream_);
  }

 private:
  S stream_;
};

template <class F, class... Arguments>
concept MakesAStream = std::invocable<F&, Arguments...> && Streamable<std::invoke_result_t<F&, Arguments...>>;

/// A function that is called at the start of each epoch. `Argument` is `InputShard`, or there is none.
template <class F, class... Argument>
class FunctionSource final
    : public MadeStreamSourceBase<std::remove_cvref_t<std::invoke_result_t<F&, const Argument&...>>> {
 public:
  explicit FunctionSource(F make) : make_(std::move(make)) {}

  void examine(SourceFacts& facts) override {
    facts.kind = sizeof...(Argument) == 0 ? SourceKind::stream : SourceKind::per_replica;
  }

  void open(std::size_t lane, const InputShard& shard, const std::string& /*file*/) override {
    shard_ = shard;
    this->read_result_of(lane, make_, static_cast<const Argument&>(shard_)...);
  }

 private:
  F make_;
  InputShard shard_;  // a member, since what `make_` returns may refer to it
};

/// What `record_files` has described.
template <class Open>
class FileSource final
    : public MadeStreamSourceBase<std::remove_cvref_t<std::invoke_result_t<Open&, const std::string&>>> {
 public:
  explicit FileSource(RecordFiles<Open> files) : files_(std::move(files)) {}

  void examine(SourceFacts& facts) override {
    facts.kind = SourceKind::files;
    facts.paths = &files_.paths;
  }

  void open(std::size_t lane, const InputShard& /*shard*/, const std::string& file) override {
    this->read_result_of(lane, files_.open, file);
  }

 private:
  RecordFiles<Open> files_;
};

/// A named range that is no copyable view is referred to, as by `std::views::all`. All else is moved or copied.
template <class Given>
concept IsBorrowed = std::is_lvalue_reference_v<Given> && std::ranges::range<Given> &&
                     !(std::ranges::view<std::remove_cvref_t<Given>> && std::copyable<std::remove_cvref_t<Given>>);

template <class Given>
concept DataSource = kIsRecordFiles<std::decay_t<Given>> || std::ranges::input_range<Given&> ||
                     std::ranges::input_range<std::decay_t<Given>&> || Generator<std::decay_t<Given>> ||
                     MakesAStream<std::decay_t<Given>> || MakesAStream<std::decay_t<Given>, const InputShard&>;

template <DataSource Given>
[[nodiscard]] constexpr auto choose_source() {
  using Plain = std::decay_t<Given>;
  if constexpr (IsBorrowed<Given>) {
    return choose_source<std::ranges::ref_view<std::remove_reference_t<Given>>>();
  } else if constexpr (kIsRecordFiles<Plain>) {
    return std::type_identity<FileSource<decltype(Plain::open)>>{};
  } else if constexpr (std::ranges::random_access_range<Plain&> && std::ranges::sized_range<Plain&>) {
    return std::type_identity<IndexedSource<Plain>>{};
  } else if constexpr (Streamable<Plain>) {
    return std::type_identity<StreamSource<Plain>>{};
  } else if constexpr (MakesAStream<Plain>) {
    return std::type_identity<FunctionSource<Plain>>{};
  } else {
    return std::type_identity<FunctionSource<Plain, InputShard>>{};
  }
}

/// The class above for an argument of `distribute`. It can be made from that argument.
template <DataSource Given>
using SourceFor = typename decltype(choose_source<Given>())::type;

}  // namespace lockstep::detail
