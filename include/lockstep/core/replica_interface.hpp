// The typed collectives, written once above the type-erased `execute`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/callback_scope.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/own_model.hpp>
#include <lockstep/core/detail/pointer_and_count.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/host_group.hpp>
#include <lockstep/core/message_interface.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {

template <class D>
class Group;

/// The base of every `Replica`: it turns `Derived::execute(Request)` into the collectives that trainers call.
///
/// What holds for all of them:
/// - All replicas make the same calls in the same order, with the same element type, count, operation and root.
///   A count of zero is fine.
/// - Any thread may call, but one at a time, on a replica and its groups together. Two at once fail the job with a
///   `ConfigError`.
/// - On host memory a call is complete when it returns, whatever the device. Replicas get the same bits, and so does
///   every run with the same replicas on the same hosts and transport.
/// - They throw `Mismatch`, `PeerLost`, `Timeout` or `ReplicaFailed` when the job has failed. The buffer's contents
///   are then unspecified, and every later call throws the same error.
/// - A root that is no replica's rank throws `ConfigError` before anything is sent.
///
/// The forms that take a `stream` are for GPU memory: a `DeviceSpan`, or what `allocate` returns on `Cuda`. Each means
/// what its host form means, with these differences:
/// - It returns once it is enqueued. It runs after all that `stream` holds, and what is put on `stream` later runs
///   after it. Keep the memory alive until then. `stream` is one of the replica's GPU; left out, the default stream.
/// - All replicas get the same bits, but NCCL chooses the order of a sum and rounds 16-bit floats at each addition.
/// - If the job fails, enqueued calls end with garbage in their buffers. Use `synchronize` before you trust a result.
/// - Host memory, another GPU's memory or stream, and a stream that is being captured other than by `Cuda::capture`
///   throw `ConfigError` before anything is sent.
template <class Derived>
class ReplicaInterface
    : public MessageInterface<Derived>,
      public std::conditional_t<detail::kBeginsItsOwnCalls<Derived>, detail::NoOwnModel, detail::OwnModel> {
 public:
  /// Whether this is rank 0, the replica that usually prints and saves.
  [[nodiscard]] bool is_chief() const { return self().rank() == 0; }

  /// This replica's place among those on its computer, in rank order, and how many those are: for work that each
  /// computer does once, such as a download. `local_rank()` counts only within the process.
  /// @throws ConfigError for a model of your own that spans processes, unless it hides these two.
  [[nodiscard]] int host_rank() const { return in_one_process().local_rank(); }
  /// See `host_rank`.
  [[nodiscard]] int host_size() const { return in_one_process().local_size(); }

  /// The replica's `Context`. Null for a model of your own, unless it hides this with one that returns its own.
  [[nodiscard]] Context* context() const noexcept { return nullptr; }

  /// This replica's part of `count` elements in `reduce_scatter` and `all_gather_in_place`. Parts are in rank order
  /// and differ in length by one at most, the longer ones first.
  [[nodiscard]] Shard shard_of(std::size_t count) const {
    return Request{.count = count}.shard(self().rank(), self().size());
  }

  /// Returns the `Group` of the replicas that give the same `color`, whose ranks keep their order. `name` is for error
  /// messages. It needs <lockstep/train/group.hpp>.
  /// @throws ConfigError on all if a replica would then be in more than 1,024 groups; and as a message does.
  template <class R = Derived>
  [[nodiscard]] Group<typename R::device_type> split(int color, std::string_view name = {}) {
    return Group<typename R::device_type>{detail::ErasedReplica::of(self()).split(color, name, &self().device())};
  }

  /// `split` into the replicas of each computer, which `host_rank()` counts.
  template <class R = Derived>
  [[nodiscard]] Group<typename R::device_type> split_by_host() {
    return split(static_cast<int>(detail::ErasedReplica::of(self()).computer_of(own_index())), "host");
  }

  /// Returns once every replica has called it.
  void barrier() { submit<void>(Request{}); }

  /// Replaces `values` on every replica with `op` of all replicas' values, element by element.
  template <detail::HostRange R>
  void all_reduce(R&& values, Op op = sum) {
    if constexpr (detail::check_reducible<R>()) {
      submit<std::ranges::range_value_t<R>>(detail::request_on(detail::span_of(values), Collective::all_reduce, op));
    }
  }

  /// Returns `op` of all replicas' `value`.
  template <detail::Value T>
  [[nodiscard("the result is returned; the argument is not changed")]] T all_reduce(const T& value, Op op = sum) {
    T result = value;
    all_reduce(std::span{&result, 1}, op);
    return result;
  }

  /// Like `all_reduce`, but only `root` gets the result. The other replicas' `values` stay as they are.
  template <detail::HostRange R>
  void reduce(R&& values, Op op = sum, int root = 0) {
    if constexpr (detail::check_reducible<R>()) {
      submit<std::ranges::range_value_t<R>>(
          detail::request_on(detail::span_of(values), Collective::reduce, op, checked_root(root)));
    }
  }

  /// Returns `op` of all replicas' `value` on `root`, and the replica's own `value` elsewhere.
  template <detail::Value T>
  [[nodiscard("the result is returned; the argument is not changed")]] T reduce(const T& value, Op op = sum,
                                                                                int root = 0) {
    T result = value;
    reduce(std::span{&result, 1}, op, root);
    return result;
  }

  /// Like `all_reduce`, but each replica gets only its part, `shard_of(size(values))`, which is returned as a span
  /// into `values`. The rest of `values` is unspecified afterwards.
  template <detail::HostRange R>
  auto reduce_scatter(R&& values, Op op = sum) {
    if constexpr (detail::check_reducible<R>()) {
      const auto whole = detail::span_of(values);
      submit<std::ranges::range_value_t<R>>(detail::request_on(whole, Collective::reduce_scatter, op));
      const Shard mine = shard_of(whole.size());
      return whole.subspan(mine.offset, mine.count);
    }
  }

  /// Replaces `values` on every replica with those of `root`. Takes any trivially copyable element type.
  template <detail::HostRange R>
  void broadcast(R&& values, int root = 0) {
    if constexpr (detail::check_in_place<R>() && detail::check_sendable<std::ranges::range_value_t<R>>()) {
      submit<void>(detail::request_on(detail::span_of(values), Collective::broadcast, sum, checked_root(root)));
    }
  }

  /// Returns the `value` of `root`.
  template <detail::Value T>
  [[nodiscard("the result is returned; the argument is not changed")]] T broadcast(const T& value, int root = 0) {
    T result = value;
    broadcast(std::span{&result, 1}, root);
    return result;
  }

  /// Returns a `std::vector` of all replicas' `values`, joined in rank order. Here the counts may differ between
  /// replicas. Takes any trivially copyable element type but `bool`.
  template <detail::HostRange R>
  [[nodiscard]] auto all_gather(const R& values) {
    using T = std::ranges::range_value_t<R>;
    if constexpr (detail::check_contiguous<const R&>() && check_gatherable<T>()) {
      const auto mine = detail::span_of(values);
      if constexpr (detail::HasStreams<Derived>) {  // here the host reads `values` before the device sees them
        if (!mine.empty()) self().device().require_host_memory(mine.data());
      }
      return gather(mine, detail::gather_bounds(mine.size() * detail::kUnitsPer<T>, self().rank(), self().size(),
                                                [this](const Request& sizes) { this->template submit<void>(sizes); }));
    }
  }

  /// Returns a `std::vector` of all replicas' `value`, in rank order.
  template <detail::Value T>
  [[nodiscard]] auto all_gather(const T& value) {
    if constexpr (check_gatherable<T>()) {
      std::vector<T> all(replica_count(), value);
      all_gather_in_place(all);
      return all;
    }
  }

  /// The other half of `reduce_scatter`: each replica gives its `shard_of(size(values))` and gets all the others.
  /// Takes any trivially copyable element type.
  template <detail::HostRange R>
  void all_gather_in_place(R&& values) {
    using T = std::ranges::range_value_t<R>;
    if constexpr (detail::check_in_place<R>() && detail::check_sendable<T>()) {
      const auto whole = detail::span_of(values);
      Request request = detail::request_on(whole, Collective::all_gather);
      const auto bounds = detail::object_bounds<T>(whole.size(), self().size());
      request.bounds = bounds;
      submit<void>(request);
    }
  }

  /// As on host memory.
  template <detail::OnDevice M, class R = Derived>
  void all_reduce(M&& values, Op op = sum, StreamOf<R> stream = {}) {
    if constexpr (check_device_reducible<M>()) enqueue(device_span(values), Collective::all_reduce, op, 0, stream);
  }

  /// The sum.
  template <detail::OnDevice M, class R = Derived>
  void all_reduce(M&& values, StreamOf<R> stream) {
    all_reduce(std::forward<M>(values), sum, stream);
  }

  /// As on host memory.
  template <detail::OnDevice M, class R = Derived>
  void reduce(M&& values, Op op = sum, int root = 0, StreamOf<R> stream = {}) {
    if constexpr (check_device_reducible<M>()) enqueue(device_span(values), Collective::reduce, op, root, stream);
  }

  /// As on host memory, and returns a `DeviceSpan`.
  template <detail::OnDevice M, class R = Derived>
  auto reduce_scatter(M&& values, Op op = sum, StreamOf<R> stream = {}) {
    if constexpr (check_device_reducible<M>()) {
      enqueue(device_span(values), Collective::reduce_scatter, op, 0, stream);
      const Shard mine = self().shard_of(values.size());
      return device_span(values).subspan(mine.offset, mine.count);
    }
  }

  /// As on host memory.
  template <detail::OnDevice M, class R = Derived>
  void broadcast(M&& values, int root = 0, StreamOf<R> stream = {}) {
    if constexpr (check_device_sendable<M>()) enqueue(device_span(values), Collective::broadcast, sum, root, stream);
  }

  /// As on host memory.
  template <detail::OnDevice M, class R = Derived>
  void all_gather_in_place(M&& values, StreamOf<R> stream = {}) {
    if constexpr (check_device_sendable<M>()) {
      const auto bounds = detail::object_bounds<detail::DeviceElement<M>>(values.size(), self().size());
      enqueue(device_span(values), Collective::all_gather, sum, 0, stream, bounds);
    }
  }

  /// As on host memory, and returns a buffer from `allocate`. Allocating waits for the GPU, so in a training loop
  /// prefer `all_gather_in_place`.
  template <detail::OnDevice M, class R = Derived>
  [[nodiscard]] auto all_gather(const M& values, StreamOf<R> stream = {}) {
    using T = typename M::value_type;
    if constexpr (detail::check_streams<R>() && detail::check_sendable<T>()) {
      constexpr std::size_t units = detail::kUnitsPer<T>;
      R& own = self();
      const auto bounds = detail::gather_bounds(values.size() * units, own.rank(), own.size(),
                                                [&](const Request& sizes) { this->template submit<void>(sizes); });
      const std::size_t count = detail::divide_up(bounds.back(), units);  // the replicas' types may differ
      typename R::device_type::template Buffer<T> all{own.allocate_bytes(count * sizeof(T)), count};
      const std::size_t offset = bounds[static_cast<std::size_t>(own.rank())] / units;
      own.device().copy(values, device_span(all).subspan(offset, values.size()), stream);
      enqueue(device_span(all), Collective::all_gather, sum, 0, stream, bounds);
      return all;
    }
  }

  /// Starts the calls of `group` after all that `stream` holds, and lets `stream` go on beside them. Call `wait` on the
  /// result, a `PendingDeviceGroup`, before anything else touches their memory. Groups and single calls run in the
  /// order they were made in. On `Cuda`, only the first start of a group waits for the other replicas. Later ones are
  /// compared in the background, so a `Mismatch` comes from a later call, and at the latest from `synchronize`.
  ///
  /// On a device without streams, the group is on host memory, and a background thread carries it out; the result is a
  /// `PendingHostGroup`. Any other collective first waits for the groups before it.
  template <class R = Derived>
  [[nodiscard("call wait() on the result before using the memory")]] auto start(
      const CallGroup& group, [[maybe_unused]] StreamOf<R> stream = {}) {
    detail::CallbackScope::require_none();
    if constexpr (detail::HasStreams<R>) {
      [[maybe_unused]] const auto own = detail::own_call_on(self());
      return self().device().start(group, stream);
    } else {
      return detail::start_on_host(detail::ErasedReplica::of<detail::AnyElement>(self()), group);
    }
  }

  /// Waits until `stream` has done all that it holds, and this replica's collectives on any stream have ended. Unlike
  /// `cudaStreamSynchronize`, it throws if the job has failed, so results can be trusted once it returns. It is not
  /// collective, and on `Cpu` it does nothing.
  /// @throws what a collective throws; Timeout if the stream stands still past the progress limit; Error if a kernel
  /// on this GPU has failed.
  template <class R = Derived>
  void synchronize([[maybe_unused]] StreamOf<R> stream = {}) {
    if constexpr (detail::HasStreams<R>) self().device().synchronize(stream);
  }

  /// @name A pointer and a count do not compile, and the message says what to pass.
  /// @{
  using detail::PointerAndCountOverloads::all_gather;
  using detail::PointerAndCountOverloads::all_gather_in_place;
  using detail::PointerAndCountOverloads::all_reduce;
  using detail::PointerAndCountOverloads::broadcast;
  using detail::PointerAndCountOverloads::reduce;
  using detail::PointerAndCountOverloads::reduce_scatter;
  /// @}

 private:
  [[nodiscard]] Derived& self() { return static_cast<Derived&>(*this); }
  [[nodiscard]] const Derived& self() const { return static_cast<const Derived&>(*this); }
  [[nodiscard]] std::size_t replica_count() const { return static_cast<std::size_t>(self().size()); }
  [[nodiscard]] std::size_t own_index() const { return static_cast<std::size_t>(self().rank()); }

  [[nodiscard]] const Derived& in_one_process() const {
    if (self().local_size() == self().size()) return self();
    throw ConfigError{"this model of Replica spans processes, so it needs a host_rank() and a host_size() of its own"};
  }

  template <class Reduced>
  void submit(const Request& request) {
    detail::ErasedReplica::execute_on<detail::StandsFor<Reduced>>(self(), request);
  }

  template <class T>
  static consteval bool check_gatherable() {
    static_assert(!std::is_same_v<T, bool>, "lockstep: std::vector<bool> cannot hold the result; gather std::uint8_t");
    return !std::is_same_v<T, bool> && detail::check_sendable<T>();
  }

  [[nodiscard]] int checked_root(int root) const {
    detail::require_root(root, self().size());
    return root;
  }

  template <class T>
  [[nodiscard]] auto gather(std::span<T> mine, std::span<const std::size_t> bounds) {
    using Plain = std::remove_const_t<T>;
    constexpr std::size_t units = detail::kUnitsPer<Plain>;
    // Rounded up: if the replicas' types differ, the bounds need not be whole objects. The call below reports that.
    std::vector<Plain> all(detail::divide_up(bounds.back(), units), this->template blank<Plain>());
    std::copy_n(mine.data(), mine.size(), all.data() + (bounds[own_index()] / units));
    Request request = detail::request_on(std::span{all}, Collective::all_gather);
    request.bounds = bounds;
    submit<void>(request);
    return all;
  }

  template <class M>
  static consteval bool check_device_reducible() {
    return detail::check_streams<Derived>() && detail::check_device_in_place<M>() &&
           detail::check_element<detail::DeviceElement<M>>();
  }

  template <class M>
  static consteval bool check_device_sendable() {
    return detail::check_streams<Derived>() && detail::check_device_in_place<M>() &&
           detail::check_sendable<detail::DeviceElement<M>>();
  }

  template <class T, class Stream>
  void enqueue(DeviceSpan<T> values, Collective kind, Op op, int root, Stream stream,
               std::span<const std::size_t> bounds = {}) {
    detail::CallbackScope::require_none();
    Request request = detail::request_on(values, kind, op, root);
    request.bounds = bounds;
    [[maybe_unused]] const auto own = detail::own_call_on(self());
    self().device().enqueue(request, stream);
  }
};

}  // namespace lockstep
