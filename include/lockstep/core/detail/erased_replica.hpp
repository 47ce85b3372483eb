// A replica with its type erased, and the gathers and agreements that lockstep's helpers build on it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/config.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/communicator.hpp>
#include <lockstep/core/detail/own_model.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/request.hpp>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

/// Stands for elements of any type.
struct AnyElement {};

/// Runs `work` unless `error` holds one already, and keeps an `Error` that it throws there. A replica that has failed
/// at its own files thus stays in step with the others until all can be told.
LOCKSTEP_DECL void attempt(std::exception_ptr& error, FunctionRef<void()> work);

/// A view of a `Replica` or an `Endpoint`, which must outlive it. Code that takes one is no template, and so is
/// compiled once. The members that take a `Purpose` are collective, and work on host memory.
class ErasedReplica {
 public:
  /// Takes requests that reduce `Reduced`, with `void` those that reduce nothing, and with `AnyElement` all. A
  /// header-only program thus compiles only the kernels that it needs.
  template <class Reduced = void, class R>
  [[nodiscard]] static ErasedReplica of(R& replica) {
    if constexpr (requires {
                    { replica.erased_ } -> std::same_as<ErasedReplica&>;
                  }) {
      return replica.erased_;  // an AnyReplica may be a temporary, so look through it
    } else {
      return ErasedReplica{replica, std::type_identity<Reduced>{}};
    }
  }

  /// The user's own model that `replica` is, or stands for. Null if it is lockstep's.
  template <class R>
  [[nodiscard]] static const OwnModel* own_model_of([[maybe_unused]] const R& replica) noexcept {
    if constexpr (std::derived_from<R, OwnModel>) {
      return &replica;
    } else if constexpr (requires { replica.erased_.own_model_; }) {
      return replica.erased_.own_model_;
    } else {
      return nullptr;
    }
  }

  /// Makes one collective of `replica`. `Reduced` is as for `of`.
  template <class Reduced, class R>
  static void execute_on(R& replica, const Request& request) {
    [[maybe_unused]] const auto call = begin_call_on(replica);
    [[maybe_unused]] const auto own = own_call_on(replica);
    if constexpr (std::is_same_v<Reduced, AnyElement>) {
      replica.execute(request);
    } else {
      execute_as<Reduced>(replica, request);
    }
  }

  [[nodiscard]] std::size_t rank() const noexcept { return rank_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::size_t local_rank() const noexcept { return local_rank_; }
  [[nodiscard]] bool is_chief() const noexcept { return rank_ == 0; }

  /// Null for an endpoint, and for a user's own model that has none.
  [[nodiscard]] Context* context() const noexcept { return context_; }

  /// Only the chief speaks, so a job has each line once.
  LOCKSTEP_DECL void log(LogLevel level, std::string_view message) const;

  void execute(const Request& request) const { execute_(target_, request); }

  /// Collective: memory on the replica's device.
  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) const { return allocate_(target_, bytes); }

  /// Whether it has messages and groups, which a user's own model gets only from a strategy's context.
  [[nodiscard]] LOCKSTEP_DECL bool can_exchange() const noexcept;

  /// Not collective: moves a batch of messages on host memory, all at once. Those between two replicas are matched in
  /// order, and a send waits for its receiver. @throws ConfigError as `local_copies` does, or unless `can_exchange`.
  LOCKSTEP_DECL void exchange(std::span<const PointToPoint> messages, Purpose purpose) const;

  /// Collective, on host memory.
  LOCKSTEP_DECL void all_to_all(const AllToAll& call) const;

  /// Collective: this replica's place in the group of its `color`. `device` is its own.
  [[nodiscard]] LOCKSTEP_DECL std::shared_ptr<const ReplicaSlot> split(int color, std::string_view name,
                                                                       void* device) const;

  /// As in `Communicator`. @throws ConfigError unless `can_exchange`.
  [[nodiscard]] LOCKSTEP_DECL std::size_t computer_of(std::size_t rank) const;

  void barrier(Purpose purpose) const { execute({.purpose = purpose}); }

  template <class T, std::size_t Extent>
  void broadcast(std::span<T, Extent> values, std::size_t root, Purpose purpose) const {
    execute({.kind = Collective::broadcast,
             .root = static_cast<int>(root),
             .data = values.data(),
             .count = values.size_bytes(),
             .purpose = purpose});
  }

  /// Makes `values`, a string or a vector, that of `root`, whatever its length.
  template <class Values>
  void share(Values& values, std::size_t root, Purpose purpose) const {
    std::size_t count = values.size();
    broadcast(std::span{&count, 1}, root, purpose);
    values.resize(count);
    broadcast(std::span{values}, root, purpose);
  }

  /// Every replica's `own`, in rank order.
  template <class T>
  [[nodiscard]] std::vector<T> gather(const T& own, Purpose purpose) const {
    std::vector<T> all(size_, own);
    gather_in_place(std::as_writable_bytes(std::span{all}), purpose);
    return all;
  }

  /// `all` has a part of the same length for each replica, and this one's is filled in.
  void gather_in_place(std::span<std::byte> all, Purpose purpose) const {
    execute({.kind = Collective::all_gather, .data = all.data(), .count = all.size(), .purpose = purpose});
  }

  /// Every replica's `own`, a string or a vector of any length.
  /// @throws ConfigError on all, naming `what` they are, if there are more than `limit` values in all.
  template <class Values>
  [[nodiscard]] std::vector<Values> gather_uneven(const Values& own, std::size_t limit, std::string_view what,
                                                  Purpose purpose) const {
    using T = typename Values::value_type;
    const std::vector<std::size_t> bounds = gather_bounds(own.size(), sizeof(T), limit, what, purpose);
    Values joined(bounds.back() / sizeof(T), T{});
    gather_between(bounds, std::as_bytes(std::span{own}), joined.data(), purpose);
    std::vector<Values> all;
    all.reserve(size_);
    for (std::size_t part = 0; part < size_; ++part) {
      all.emplace_back(joined.data() + (bounds[part] / sizeof(T)), joined.data() + (bounds[part + 1] / sizeof(T)));
    }
    return all;
  }

  /// `gather`, unless a replica gives an `error`. If that is a `DataError` or a `ConfigError`, all throw the first of
  /// those, and the job goes on. Any other is rethrown here alone.
  template <class Report>
  [[nodiscard]] std::vector<Report> gather_or_throw(const Report& own, const std::exception_ptr& error,
                                                    Purpose purpose) const {
    static_assert(std::has_unique_object_representations_v<Report>);
    std::vector<Report> all(size_, own);
    gather_or_throw_in_place(std::as_writable_bytes(std::span{all}), error, purpose);
    return all;
  }

  /// The samplers that only `gather_or_throw` compares: those of a user's own model whose calls have not reached a
  /// replica of its size. Null for any other.
  [[nodiscard]] LOCKSTEP_DECL std::shared_ptr<SamplerLedger> own_samplers() const;

  /// If any replica has an `error`, all throw it, as in `gather_or_throw`.
  void agree(const std::exception_ptr& error, Purpose purpose) const { gather_or_throw_in_place({}, error, purpose); }

  /// Runs `work`. If that fails on any replica, all throw.
  LOCKSTEP_DECL void together(Purpose purpose, FunctionRef<void()> work) const;

  /// The same, where only the chief works.
  LOCKSTEP_DECL void on_chief(Purpose purpose, FunctionRef<void()> work) const;

 private:
  template <class R, class Reduced>
  ErasedReplica(R& replica, std::type_identity<Reduced> /*reduced*/)
      : target_{&replica},
        execute_{[](void* target, const Request& request) { execute_on<Reduced>(*static_cast<R*>(target), request); }},
        allocate_{[](void* target, std::size_t bytes) {
          R& typed = *static_cast<R*>(target);
          [[maybe_unused]] const auto call = begin_call_on(typed);
          [[maybe_unused]] const auto own = own_call_on(typed);
          return typed.allocate_bytes(bytes);
        }},
        context_{context_of(replica)},
        own_model_{own_model_of(replica)},
        rank_{static_cast<std::size_t>(replica.rank())},
        size_{static_cast<std::size_t>(replica.size())},
        local_rank_{static_cast<std::size_t>(replica.local_rank())} {}

  /// Null for a replica that is alone and has none.
  [[nodiscard]] LOCKSTEP_DECL Communicator* communicator_for(std::string_view call) const;

  /// In bytes: where each replica's values start, and at last the total.
  [[nodiscard]] LOCKSTEP_DECL std::vector<std::size_t> gather_bounds(std::size_t count, std::size_t value_bytes,
                                                                     std::size_t limit, std::string_view what,
                                                                     Purpose purpose) const;
  LOCKSTEP_DECL void gather_between(std::span<const std::size_t> bounds, std::span<const std::byte> own, void* all,
                                    Purpose purpose) const;
  LOCKSTEP_DECL void gather_or_throw_in_place(std::span<std::byte> all, const std::exception_ptr& error,
                                              Purpose purpose) const;

  void* target_;
  void (*execute_)(void*, const Request&);
  std::shared_ptr<std::byte> (*allocate_)(void*, std::size_t);
  Context* context_;
  const OwnModel* own_model_;
  std::size_t rank_;
  std::size_t size_;
  std::size_t local_rank_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/erased_replica.ipp>
#include <lockstep/core/impl/sampler_comparison.ipp>
#endif
