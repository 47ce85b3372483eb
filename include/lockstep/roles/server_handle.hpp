// What a worker's loop has of a parameter-server job.
#pragma once

#include <concepts>
#include <cstdint>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/roles/detail/server_session.hpp>
#include <lockstep/roles/tensor_parts.hpp>
#include <ranges>
#include <span>
#include <type_traits>

namespace lockstep {
namespace detail {

/// The `DeviceCopier` of a `D`.
template <class D>
class CopierOn final : public DeviceCopier {
 public:
  CopierOn(D& device, StreamOn<D> stream) : device_{&device}, stream_{stream} {}

  void require_placed(const Floats& own) const override {
    if constexpr (HasOwnMemory<D>) {
      if (!own.is_on_device && own.count != 0) device_->require_host_memory(own.data);
    } else if (own.is_on_device) {
      throw ConfigError{"these values are in GPU memory, but this worker's device is no GPU"};
    }
  }

  void download(const Floats& from, std::span<float> to) const override {
    operations_of(*device_).copy(SpanOn<D, const float>{from.data, from.count}, to, stream_);
  }

  void upload(std::span<const float> from, const Floats& to) const override {
    operations_of(*device_).copy(from, SpanOn<D, float>{to.writable, to.count}, stream_);
  }

 private:
  D* device_;
  StreamOn<D> stream_;
};

template <class M>
concept FlatValues = !std::same_as<std::remove_cvref_t<M>, TensorParts>;

}  // namespace detail

template <Device D>
class ParameterServer;

/// A worker's way to the chief's batches and to the weights on the `ps` tasks. It has no collectives: workers never
/// wait for each other here. It belongs to the thread of `run`.
///
/// Every call may throw what the job has failed with. A `ConfigError` for a wrong argument changes nothing, and the
/// worker may go on. On a GPU, `stream` is the one that the values are computed on; the call waits for it.
template <Device D>
class ServerHandle {
 public:
  /// On a GPU, the stream that the values are computed on; the default stream unless given.
  using Stream = detail::StreamOn<D>;

  /// @name As in `Cluster`. The size counts the listed workers, lost ones too.
  /// @{
  [[nodiscard]] int rank() const { return session_->rank(); }
  [[nodiscard]] int size() const { return session_->size(); }
  [[nodiscard]] bool is_chief() const { return rank() == 0; }
  /// @}

  /// This worker's device.
  [[nodiscard]] D& device() const { return *device_; }

  /// An input range of the `Batch` values that the chief deals to this worker, as it asks, over `epochs` epochs in a
  /// `Sampler`'s order. Every example counts once an epoch. A batch's `global_size` is its own size, so push the
  /// gradient of its mean loss. One that is not pushed adds nothing to its step. All workers call this once, with the
  /// same values.
  [[nodiscard]] detail::AssignedBatches batches(const SamplerOptions& data, Count epochs) {
    session_->begin_batches(data, epochs);
    return detail::AssignedBatches{*session_};
  }

  /// How far the job had come when it dealt this worker's last batch; and after the loop, where it ended.
  [[nodiscard]] const DataPosition& position() const { return session_->position(); }

  /// The step of the checkpoint that the job resumed from, or 0. It is known once the loop has begun.
  [[nodiscard]] std::uint64_t first_step() const { return session_->first_step(); }

  /// Reads weights that are at least as new as `position()`. After the loop, all workers get the same.
  /// @throws ConfigError for a wrong size, or an unknown tensor or row.
  void pull(const TensorParts& parts, Stream stream = {}) {
    session_->pull(parts, detail::CopierOn<D>{*device_, stream});
  }

  /// The same for the whole model, as one flat array.
  template <detail::FlatValues M>
  void pull(M&& weights, Stream stream = {}) {
    static_assert(!std::is_const_v<std::remove_pointer_t<decltype(std::ranges::data(weights))>>,
                  "lockstep: pull writes to its values, but these are const");
    session_->pull(detail::Floats::in(weights), detail::CopierOn<D>{*device_, stream});
  }

  /// Sends the gradients of the current batch, once. They count on all `ps` tasks or on none. Returns false if they
  /// were stale; the batch is then dealt again.
  /// @throws ConfigError for a wrong size, or an unknown tensor or row.
  bool push(const TensorParts& parts, Stream stream = {}) {
    return session_->push(parts, detail::CopierOn<D>{*device_, stream});
  }

  /// The same for the whole model, as one flat array.
  template <detail::FlatValues M>
  bool push(M&& gradients, Stream stream = {}) {
    return session_->push(detail::Floats::in(gradients), detail::CopierOn<D>{*device_, stream});
  }

  /// Asks the job to end early. It finishes the batches that it has begun and saves, and then every worker's loop ends.
  void stop() { session_->stop(); }

 private:
  friend class ParameterServer<D>;

  ServerHandle(detail::ServerSession& session, D& device) : session_{&session}, device_{&device} {}

  detail::ServerSession* session_;
  D* device_;
};

}  // namespace lockstep
