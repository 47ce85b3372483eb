// A replica as a State uses it, with its type and its device erased.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/executor.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/dataset/peers.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// Runs `work` unless `error` holds one already, and keeps what it throws there. A replica that has failed at its own
/// files thus stays in step with the others until all can be told.
inline void attempt(std::exception_ptr& error, const std::function<void()>& work) {
  if (error) return;
  try {
    work();
  } catch (const Error&) {
    error = std::current_exception();
  }
}

class StatePeers : public DataPeers {
 public:
  template <Replica R>
  StatePeers(R& replica, [[maybe_unused]] StreamOf<R> stream)
      : DataPeers{replica},
        execute_{executor_of<std::uint64_t>(replica)},
        size_{static_cast<std::size_t>(replica.size())} {
    if constexpr (HasStreams<R>) {
      auto* const device = &replica.device();
      gpu_ = {
          .download = [=](DeviceSpan<std::byte> from, std::span<std::byte> to) { device->copy(from, to, stream); },
          .upload = [=](std::span<const std::byte> from, DeviceSpan<std::byte> to) { device->copy(from, to, stream); },
          .enqueue = [=](const Request& request) { DeviceAccess::enqueue(*device, request, stream); },
          .synchronize = [=] { DeviceAccess::synchronize(*device, stream); },
          .require_host_memory = [=](const void* data) { DeviceAccess::require_host_memory(*device, data); }};
    }
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool is_chief() const noexcept { return rank() == 0; }

  /// Collective: if any replica has an `error`, all throw it.
  void agree(const std::exception_ptr& error, Purpose purpose) const {
    static_cast<void>(exchange(std::uint64_t{0}, error, purpose));
  }

  /// Collective: runs `work`. If that fails on any replica, all throw.
  void together(Purpose purpose, const std::function<void()>& work) const {
    std::exception_ptr error;
    attempt(error, work);
    agree(error, purpose);
  }

  /// The same, where only the chief works.
  void on_chief(Purpose purpose, const std::function<void()>& work) const {
    together(purpose, [&] {
      if (is_chief()) work();
    });
  }

  void broadcast(std::span<std::byte> bytes, int root = 0) const {
    execute_(request_on(bytes, Collective::broadcast, sum, root));
  }

  /// Makes `values`, a string or a vector, the chief's.
  template <class Values>
  void share(Values& values) const {
    std::size_t count = values.size();
    broadcast(std::as_writable_bytes(std::span{&count, 1}));
    values.resize(count);
    broadcast(std::as_writable_bytes(std::span{values}));
  }

  /// Every replica's `own`, a string or a vector. @throws ConfigError on all if they pass `most` values in all.
  template <class Values>
  [[nodiscard]] std::vector<Values> gather(const Values& own, std::size_t most, const std::string& what) const {
    constexpr std::size_t units = kUnitsPer<typename Values::value_type>;
    const auto bounds = gather_bounds(own.size() * units, static_cast<int>(rank()), static_cast<int>(size_), execute_);
    const std::size_t total = bounds.back() / units;
    if (total > most)
      throw ConfigError{text("the replicas have ", total, " ", what, " in all, and the limit is ", most)};
    Values joined(total, {});
    std::ranges::copy(own, joined.data() + (bounds[rank()] / units));
    Request request = request_on(std::span{joined}, Collective::all_gather);
    request.bounds = bounds;
    execute_(request);
    std::vector<Values> all;
    all.reserve(size_);
    for (std::size_t part = 0; part < size_; ++part) {
      all.emplace_back(joined.data() + (bounds[part] / units), joined.data() + (bounds[part + 1] / units));
    }
    return all;
  }

  /// Gives the chief all replicas' bytes in one: each must be zero on all replicas but one.
  void merge_on_chief(std::span<std::uint64_t> words) const { execute_(request_on(words, Collective::reduce)); }

  /// Waits for what the trainer has enqueued, and throws if the job has failed meanwhile.
  void synchronize() const {
    if (gpu_.synchronize) gpu_.synchronize();
  }

  /// @throws ConfigError if the tensor is not in the kind of memory that its type said.
  void require_placed(const ListedTensor& tensor) const {
    if (tensor.is_on_device && !gpu_.download) throw ConfigError{"it is in GPU memory, but the replica has no GPU"};
    if (tensor.portion.held == 0 || !gpu_.download) return;
    if (!tensor.is_on_device) return gpu_.require_host_memory(tensor.data);
    std::byte probe{};
    read(tensor, 0, {&probe, 1});
    read(tensor, tensor.held_bytes() - 1, {&probe, 1});
  }

  /// `place` counts bytes of what this replica holds.
  void read(const ListedTensor& tensor, std::size_t place, std::span<std::byte> into) const {
    if (tensor.is_on_device) return gpu_.download(DeviceSpan{tensor.data + place, into.size()}, into);
    std::copy_n(tensor.data + place, into.size(), into.data());
  }

  void write(const ListedTensor& tensor, std::size_t place, std::span<const std::byte> from) const {
    if (tensor.is_on_device) return gpu_.upload(from, DeviceSpan{tensor.data + place, from.size()});
    std::ranges::copy(from, tensor.data + place);
  }

  void broadcast(const ListedTensor& tensor) const {
    const Request request = request_on(std::span{tensor.data, tensor.held_bytes()}, Collective::broadcast);
    (tensor.is_on_device ? gpu_.enqueue : execute_)(request);
  }

 private:
  /// Empty on a device without streams.
  struct Gpu {
    std::function<void(DeviceSpan<std::byte>, std::span<std::byte>)> download{};
    std::function<void(std::span<const std::byte>, DeviceSpan<std::byte>)> upload{};
    Execute enqueue{};
    std::function<void()> synchronize{};
    std::function<void(const void*)> require_host_memory{};
  };

  Execute execute_;
  std::size_t size_;
  Gpu gpu_;
};

}  // namespace lockstep::detail
