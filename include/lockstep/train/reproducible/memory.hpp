// Adding and moving the terms of a reproducible sum, on the host and on a device with streams.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/executor.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/private_memory.hpp>
#include <lockstep/train/host_buckets.hpp>
#include <lockstep/train/reproducible/tree.hpp>
#include <lockstep/train/reproducible/tree_combiner.hpp>
#include <memory>
#include <span>
#include <vector>

namespace lockstep::detail {

template <class T, class D>
class TermMemory {
 public:
  using Span = std::span<T>;
  using Stream = NoStream;

  template <class R>
  TermMemory(R& replica, Stream /*stream*/) : execute_{executor_of<void>(replica)} {}

  template <class R>
  [[nodiscard]] static std::shared_ptr<std::byte> allocate(R& replica, std::size_t bytes) {
    return HasStreams<R> ? allocate_private(bytes) : replica.allocate_bytes(bytes);
  }

  /// From first to last. `sum` may be one of `terms`.
  void add(std::span<T* const> terms, T* sum, std::size_t count) {
    inputs_.clear();
    for (const T* const term : terms) inputs_.push_back(reinterpret_cast<const std::byte*>(term));
    auto* const output = reinterpret_cast<std::byte*>(sum);
    adder_(inputs_, std::span{&output, 1}, count);
  }

  /// Adds `terms` into the last, and clears the others while they are in the cache, which costs far less than later. It
  /// goes backwards, since the end of the latest term is most likely still there.
  void drain(std::span<T* const> terms, std::size_t count) {
    for (std::size_t run = divide_up(count, kRun); run-- > 0;) {
      const std::size_t length = std::min(kRun, count - (run * kRun));
      places_.clear();
      for (T* const term : terms) places_.push_back(term + (run * kRun));
      add(places_, places_.back(), length);
      for (T* const place : std::span{places_}.first(terms.size() - 1)) clear(place, length);
    }
  }

  static void clear(T* values, std::size_t count) { std::memset(values, 0, count * sizeof(T)); }
  static void copy(const T* from, T* to, std::size_t count) { std::copy_n(from, count, to); }

  /// Collective: each from its holder.
  void broadcast(std::span<const Merging::Term> terms, const auto& locate, std::size_t count) {
    for (const Merging::Term& term : terms) {
      execute_(request_on(Span{locate(term), count}, Collective::broadcast, sum, static_cast<int>(term.holder)));
    }
  }

 private:
  static constexpr std::size_t kRun = 8 * kKiB / sizeof(T);

  Execute execute_;
  Reducer adder_ = adder_of<T>();
  std::vector<const std::byte*> inputs_;
  std::vector<T*> places_;
};

template <class T, class D>
  requires requires { typename D::Stream; }
class TermMemory<T, D> {
 public:
  using Span = DeviceSpan<T>;
  using Stream = typename D::Stream;

  template <class R>
  TermMemory(R& replica, Stream stream) : device_{&replica.device()}, stream_{stream} {}

  [[nodiscard]] static std::shared_ptr<std::byte> allocate(auto& replica, std::size_t bytes) {
    return replica.allocate_bytes(bytes);
  }

  void add(std::span<T* const> terms, T* sum, std::size_t count) {
    DeviceAccess::add(*device_, terms, Span{sum, count}, stream_);
  }

  void drain(std::span<T* const> terms, std::size_t count) {
    add(terms, terms.back(), count);
    for (T* const term : terms.first(terms.size() - 1)) clear(term, count);
  }

  void clear(T* values, std::size_t count) { DeviceAccess::zero(*device_, Span{values, count}, stream_); }
  void copy(T* from, T* to, std::size_t count) { device_->copy(Span{from, count}, Span{to, count}, stream_); }

  void broadcast(std::span<const Merging::Term> terms, const auto& locate, std::size_t count) {
    CallGroup calls;
    for (const Merging::Term& term : terms) calls.broadcast(Span{locate(term), count}, static_cast<int>(term.holder));
    DeviceAccess::start(*device_, calls, stream_).wait(stream_);
  }

 private:
  D* device_;
  Stream stream_;
};

}  // namespace lockstep::detail
