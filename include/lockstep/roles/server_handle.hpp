// What a worker's loop has of a parameter-server job.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/roles/ps/client.hpp>
#include <lockstep/roles/tensor_parts.hpp>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

namespace lockstep {
namespace detail {

/// An input range of `Batch`. Each step of its iterator asks the chief.
class DealtBatches {
 public:
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(DealtBatches& range) : range_{&range} { ++*this; }
    [[nodiscard]] const Batch& operator*() const { return range_->batch_; }
    [[nodiscard]] bool operator==(std::default_sentinel_t /*end*/) const { return is_at_end_; }
    void operator++(int) { ++*this; }
    Iterator& operator++() {
      std::optional<Batch> next = range_->client_->next_batch();
      is_at_end_ = !next;
      if (next) range_->batch_ = std::move(*next);
      return *this;
    }

   private:
    DealtBatches* range_;
    bool is_at_end_ = false;
  };

  explicit DealtBatches(ServerClient& client) : client_{&client} {}
  [[nodiscard]] Iterator begin() { return Iterator{*this}; }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

 private:
  ServerClient* client_;
  Batch batch_;
};

/// Stands for a replica on `D`, where a trait needs one.
template <class D>
struct UserOf {
  using device_type = D;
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
  using Stream = detail::StreamOf<detail::UserOf<D>>;

  /// @name As in `Cluster`. The size counts the listed workers, lost ones too.
  /// @{
  [[nodiscard]] int rank() const { return client_->job().roster.rank; }
  [[nodiscard]] int size() const { return static_cast<int>(client_->job().workers()); }
  [[nodiscard]] bool is_chief() const { return rank() == 0; }
  /// @}

  /// This worker's device.
  [[nodiscard]] D& device() const { return *device_; }

  /// An input range of the `Batch` values that the chief deals to this worker, as it asks, over `epochs` epochs in a
  /// `Sampler`'s order. Every example counts once an epoch. A batch's `global_size` is its own size, so push the
  /// gradient of its mean loss. One that is not pushed adds nothing to its step. All workers call this once, with the
  /// same values.
  [[nodiscard]] detail::DealtBatches batches(const SamplerOptions& data, detail::Count epochs) {
    client_->begin_batches(data, epochs);
    return detail::DealtBatches{*client_};
  }

  /// How far the job had come when it dealt this worker's last batch; and after the loop, where it ended.
  [[nodiscard]] const DataPosition& position() const { return client_->position(); }

  /// The step of the checkpoint that the job resumed from, or 0. It is known once the loop has begun.
  [[nodiscard]] std::uint64_t first_step() const { return client_->first_step(); }

  /// Reads weights that are at least as new as `position()`. After the loop, all workers get the same.
  /// @throws ConfigError for a wrong size, or an unknown tensor or row.
  void pull(const TensorParts& parts, Stream stream = {}) {
    client_->pull(detail::ServerClient::parts_of(parts), ferry(stream));
  }

  /// The same for the whole model, as one flat array.
  template <detail::FlatValues M>
  void pull(M&& weights, Stream stream = {}) {
    static_assert(!std::is_const_v<std::remove_pointer_t<decltype(std::ranges::data(weights))>>,
                  "lockstep: pull writes to its values, but these are const");
    client_->pull(std::array{detail::NamedPart{.values = detail::Floats::in(weights)}}, ferry(stream));
  }

  /// Sends the gradients of the current batch, once. They count on all `ps` tasks or on none. Returns false if they
  /// were stale; the batch is then dealt again.
  /// @throws ConfigError for a wrong size, or an unknown tensor or row.
  bool push(const TensorParts& parts, Stream stream = {}) {
    return client_->push(detail::ServerClient::parts_of(parts), ferry(stream));
  }

  /// The same for the whole model, as one flat array.
  template <detail::FlatValues M>
  bool push(M&& gradients, Stream stream = {}) {
    return client_->push(std::array{detail::NamedPart{.values = detail::Floats::in(gradients)}}, ferry(stream));
  }

  /// Asks the job to end early. It finishes the batches that it has begun and saves, and then every worker's loop ends.
  void stop() { client_->stop(); }

 private:
  friend class ParameterServer<D>;

  ServerHandle(detail::ServerClient& client, D& device) : client_{&client}, device_{&device} {}

  [[nodiscard]] detail::Ferry ferry([[maybe_unused]] Stream stream) const {
    using detail::Floats;
    if constexpr (detail::HasStreams<detail::UserOf<D>>) {
      return {.require_placed =
                  [device = device_](const Floats& own) {
                    if (!own.is_on_device && own.count != 0)
                      detail::DeviceAccess::require_host_memory(*device, own.data);
                  },
              .download = [device = device_, stream](
                              const Floats& from,
                              std::span<float> to) { device->copy(device_span(from.data, from.count), to, stream); },
              .upload = [device = device_, stream](
                            std::span<const float> from,
                            const Floats& to) { device->copy(from, device_span(to.writable, to.count), stream); }};
    } else {
      const auto refuse_gpu_memory = [](const Floats& own) {
        if (own.is_on_device) throw ConfigError{"these values are in GPU memory, but this worker's device is no GPU"};
      };
      return {refuse_gpu_memory, {}, {}};
    }
  }

  detail::ServerClient* client_;
  D* device_;
};

}  // namespace lockstep
