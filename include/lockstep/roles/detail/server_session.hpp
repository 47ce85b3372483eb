// What `ServerHandle` calls, with the device erased.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/roles/tensor_parts.hpp>
#include <span>

namespace lockstep::detail {

/// The copies between a worker's own floats and host memory, on one device and stream.
class DeviceCopier {
 public:
  DeviceCopier() = default;
  DeviceCopier(const DeviceCopier&) = delete;
  DeviceCopier& operator=(const DeviceCopier&) = delete;
  virtual ~DeviceCopier() = default;

  /// @throws ConfigError if they are not in the kind of memory that their type said.
  virtual void require_placed(const Floats& own) const = 0;
  virtual void download(const Floats& from, std::span<float> to) const = 0;
  virtual void upload(std::span<const float> from, const Floats& to) const = 0;
};

/// The interface of a worker's side of a parameter-server job. `ServerHandle` has the contracts.
class ServerSession {
 public:
  ServerSession() = default;
  ServerSession(const ServerSession&) = delete;
  ServerSession& operator=(const ServerSession&) = delete;
  virtual ~ServerSession() = default;

  [[nodiscard]] virtual int rank() const noexcept = 0;
  [[nodiscard]] virtual int size() const noexcept = 0;
  [[nodiscard]] virtual const DataPosition& position() const noexcept = 0;
  [[nodiscard]] virtual std::uint64_t first_step() const noexcept = 0;

  virtual void begin_batches(const SamplerOptions& options, Count epochs) = 0;
  /// Returns false at the end, and then leaves `batch` as it is.
  [[nodiscard]] virtual bool next_batch(Batch& batch) = 0;

  virtual void pull(const TensorParts& parts, const DeviceCopier& copier) = 0;
  virtual void pull(const Floats& model, const DeviceCopier& copier) = 0;
  [[nodiscard]] virtual bool push(const TensorParts& parts, const DeviceCopier& copier) = 0;
  [[nodiscard]] virtual bool push(const Floats& model, const DeviceCopier& copier) = 0;
  virtual void stop() = 0;
};

/// An input range of `Batch`. Each step of its iterator asks the chief.
class AssignedBatches {
 public:
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(AssignedBatches& range) : range_{&range} { ++*this; }
    [[nodiscard]] const Batch& operator*() const { return range_->batch_; }
    [[nodiscard]] bool operator==(std::default_sentinel_t /*end*/) const { return is_at_end_; }
    void operator++(int) { ++*this; }
    Iterator& operator++() {
      is_at_end_ = !range_->session_->next_batch(range_->batch_);
      return *this;
    }

   private:
    AssignedBatches* range_;
    bool is_at_end_ = false;
  };

  explicit AssignedBatches(ServerSession& session) : session_{&session} {}
  [[nodiscard]] Iterator begin() { return Iterator{*this}; }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

 private:
  ServerSession* session_;
  Batch batch_;
};

}  // namespace lockstep::detail
