// A replica whose strategy is chosen at run time.
#pragma once

#include <concepts>
#include <cstddef>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/replica_interface.hpp>
#include <lockstep/core/request.hpp>
#include <memory>

namespace lockstep {

/// A `Replica` that stands for any other on device `D`, so that a trainer can be an ordinary function in a file of
/// its own. It costs one indirect call a collective. Like `std::span` it owns nothing: the replica must outlive it.
template <Device D>
class AnyReplica : public ReplicaInterface<AnyReplica<D>> {
 public:
  using device_type = D;  ///< As `Replica` requires.

  /// Refers to `replica`.
  template <class R>
    requires(!std::same_as<R, AnyReplica>) && Replica<R> && std::same_as<typename R::device_type, D>
  AnyReplica(R& replica)  // NOLINT(google-explicit-constructor): a view converts implicitly
      : erased_{detail::ErasedReplica::of<detail::AnyElement>(replica)},
        device_{&replica.device()},
        local_size_{replica.local_size()} {
    if constexpr (!std::same_as<decltype(&R::host_rank), decltype(&ReplicaInterface<R>::host_rank)>) {
      host_rank_ = replica.host_rank();
      host_size_ = replica.host_size();
    }
  }

  /// @name The members of `Replica`, each that of the replica referred to.
  /// @{
  [[nodiscard]] int rank() const noexcept { return static_cast<int>(erased_.rank()); }
  [[nodiscard]] int size() const noexcept { return static_cast<int>(erased_.size()); }
  [[nodiscard]] int local_rank() const noexcept { return static_cast<int>(erased_.local_rank()); }
  [[nodiscard]] int local_size() const noexcept { return local_size_; }
  [[nodiscard]] int host_rank() const {
    return host_size_ != 0 ? host_rank_ : ReplicaInterface<AnyReplica>::host_rank();
  }
  [[nodiscard]] int host_size() const {
    return host_size_ != 0 ? host_size_ : ReplicaInterface<AnyReplica>::host_size();
  }
  [[nodiscard]] D& device() noexcept { return *device_; }
  [[nodiscard]] Context* context() const noexcept { return erased_.context(); }
  void execute(const Request& request) { erased_.execute(request); }
  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return erased_.allocate_bytes(bytes); }
  /// @}

 private:
  friend class detail::ErasedReplica;

  detail::ErasedReplica erased_;
  D* device_;
  int local_size_;
  int host_rank_ = 0;
  int host_size_ = 0;  // zero if the replica has none of its own
};

namespace detail {

template <Device D>
inline constexpr bool kBeginsItsOwnCalls<AnyReplica<D>> = true;

}  // namespace detail
}  // namespace lockstep
