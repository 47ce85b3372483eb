// A worker's side of a parameter-server job, with its device erased.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/step_counter.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/roles/detail/ps/batch_scheduler.hpp>
#include <lockstep/roles/detail/ps/checkpointer.hpp>
#include <lockstep/roles/detail/ps/job.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <lockstep/roles/detail/ps/routing.hpp>
#include <lockstep/roles/detail/ps/worker_links.hpp>
#include <lockstep/roles/detail/server_session.hpp>
#include <lockstep/roles/tensor_parts.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A worker's client of the chief's dispatcher and of the ps tasks.
class PsClient final : public ServerSession {
 public:
  PsClient(PsJob& job, WorkerLinks& links) : job_{&job}, links_{&links} {
    if (job.self() != 0) return;
    position_ = checkpointer_.emplace(job, links).start();
    if (job.training.checkpoints.empty()) checkpointer_.reset();
  }

  [[nodiscard]] int rank() const noexcept override { return job_->roster.rank; }
  [[nodiscard]] int size() const noexcept override { return static_cast<int>(job_->workers()); }
  [[nodiscard]] const DataPosition& position() const noexcept override { return position_; }
  [[nodiscard]] std::uint64_t first_step() const noexcept override { return first_step_; }

  void begin_batches(const SamplerOptions& options, Count epochs) override {
    if (data_) throw ConfigError{"batches() can be called once; give it all the epochs"};
    if (options.reproducible) throw ConfigError{"ParameterServer has no reproducible mode"};
    const std::size_t size = options.size.checked("the option size", 0, INT64_MAX);
    const auto least = static_cast<std::size_t>(job_->training.gradients_per_step.value_or(1));
    const std::size_t batch = options.global_batch.checked(
        least == 1 ? "the option global_batch" : "the option global_batch, which is cut into gradients_per_step parts,",
        least, INT32_MAX);
    const std::uint64_t order =
        digest_of(std::array<std::uint64_t, 3>{size, options.shuffle_seed ? 1U : 0U, options.shuffle_seed.value_or(0)});
    TrainingPlan plan{.examples = options.drop_remainder ? size - (size % batch) : size,
                      .global_batch = batch,
                      .epochs = epochs.checked("the number of epochs", 0, INT64_MAX),
                      .start = position_};
    plan.digest = digest_of(std::array{order, plan.examples, plan.global_batch, plan.epochs});
    if (job_->self() == 0) start_scheduler(plan, order);
    data_ = {.size = size, .shuffle_seed = options.shuffle_seed, .digest = plan.digest};
  }

  [[nodiscard]] bool next_batch(Batch& batch) override {
    assignment_.reset();
    while (data_ && !is_done_) {
      const PsMessage answer = links_->ask_chief(make_message(PsMessageType::next_batch, Digest{data_->digest}));
      if (is(answer, PsMessageType::batch)) {
        batch = batch_of(*data_, assignment_.emplace(record_of<BatchAssignment>(answer)));
        return true;
      }
      const auto progress = record_of<TrainingProgress>(answer);
      position_ = progress.position;
      first_step_ = progress.first_step;
      is_done_ = is(answer, PsMessageType::done);
      if (checkpointer_) is_done_ ? checkpointer_->wait() : save(*checkpointer_);
    }
    return false;
  }

  void pull(const TensorParts& parts, const DeviceCopier& copier) override { pull_parts(parts.parts_, copier); }
  void pull(const Floats& model, const DeviceCopier& copier) override {
    pull_parts(std::array{NamedPart{.values = model}}, copier);
  }

  [[nodiscard]] bool push(const TensorParts& parts, const DeviceCopier& copier) override {
    return push_parts(parts.parts_, copier);
  }
  [[nodiscard]] bool push(const Floats& model, const DeviceCopier& copier) override {
    return push_parts(std::array{NamedPart{.values = model}}, copier);
  }

  void stop() override { links_->tell_chief(make_message(PsMessageType::stop)); }

 private:
  struct Data {
    std::size_t size;
    std::optional<std::uint64_t> shuffle_seed;
    std::uint64_t digest;
  };

  void pull_parts(std::span<const NamedPart> parts, const DeviceCopier& copier) {
    const Routing routing{job_->map, parts};
    for (const NamedPart& part : parts) {
      if (part.values.writable == nullptr && part.values.count != 0)
        throw ConfigError{"pull() cannot write to const values"};
      copier.require_placed(part.values);
    }
    const std::vector<std::span<float>> staged = staging_buffers(parts);
    for (const auto& [task, answer] :
         links_->exchange(requests<PullRequest>(routing, PsMessageType::pull, position_.global_step))) {
      const auto version = record_of<Version>(answer).value;
      pulled_ = std::min(pulled_.value_or(version), version);
      const ServerRequest& request = routing.by_server().at(task - job_->workers());
      std::span<const float> rest{answer.values};
      if (rest.size() != request.values) throw MalformedMessage{};
      for (const auto& [part, span] : request.ranges) {
        float* const into = parts[part].values.is_on_device ? staged[part].data() : parts[part].values.writable;
        std::copy_n(rest.data(), span.count, into + span.offset);
        rest = rest.subspan(span.count);
      }
    }
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (!staged[part].empty()) copier.upload(staged[part], parts[part].values);
    }
  }

  [[nodiscard]] bool push_parts(std::span<const NamedPart> parts, const DeviceCopier& copier) {
    if (!assignment_)
      throw ConfigError{
          "push() needs a batch from batches(), and takes one call for each. Put all gradients in one TensorParts"};
    const std::uint64_t serial = assignment_->serial;
    if (!pulled_ && (job_->training.gradients_per_step || job_->training.max_staleness))
      throw ConfigError{"with gradients_per_step or max_staleness, each batch needs a pull() before its push()"};
    const Routing routing{job_->map, parts};
    const std::vector<std::span<float>> staged = staging_buffers(parts);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      copier.require_placed(parts[part].values);
      if (!staged[part].empty()) copier.download(parts[part].values, staged[part]);
    }
    WorkerLinks::ByTask messages = requests<PushRequest>(routing, PsMessageType::push, serial);
    for (const auto& [server, request] : routing.by_server()) {
      std::vector<float>& values = messages[job_->task_of(server)].values;
      values.reserve(request.values);
      for (const auto& [part, span] : request.ranges) {
        const float* const from =
            (parts[part].values.is_on_device ? staged[part].data() : parts[part].values.data) + span.offset;
        values.insert(values.end(), from, from + span.count);
      }
    }
    assignment_.reset();
    static_cast<void>(links_->exchange(std::move(messages)));
    const PushReport report{serial, pulled_.value_or(0)};
    return record_of<PushResult>(links_->ask_chief(make_message(PsMessageType::pushed, report))).is_accepted;
  }

  void start_scheduler(TrainingPlan plan, std::uint64_t order) {
    if (position_.examples != 0 && position_.order != order) {
      throw ConfigError{
          "the checkpoint is from inside an epoch of another order: another strategy saved it, or size or shuffle_seed "
          "has changed. Finish that epoch as it was begun, or move the checkpoint away"};
    }
    if (plan.examples == 0) job_->warn("the data set has no batch, so there are no steps");
    plan.start.order = order;
    links_->tell_chief(make_message(PsMessageType::start, plan));
  }

  /// The others go on while the file is written.
  void save(PsCheckpointer& checkpointer) {
    checkpointer.fetch(position_.global_step);
    links_->tell_chief(make_message(PsMessageType::saved));
    checkpointer.save(position_);
  }

  [[nodiscard]] Batch batch_of(const Data& data, const BatchAssignment& assignment) {
    if (assignment.count > data.size || assignment.first > data.size - assignment.count) throw MalformedMessage{};
    position_ = assignment.progress.position;
    first_step_ = assignment.progress.first_step;
    pulled_.reset();
    if (const auto counter = job_->steps) {
      counter->steps = position_.global_step + 1;
      counter->examples += assignment.count;
    }
    Batch batch;
    batch.indices.resize(assignment.count);
    batch.global_size = assignment.count;
    batch.step = position_.step;
    fill_indices(batch.indices, assignment.first, data.size, data.shuffle_seed, position_.epoch);
    return batch;
  }

  /// Host memory for each part that is on a GPU.
  [[nodiscard]] std::vector<std::span<float>> staging_buffers(std::span<const NamedPart> parts) {
    if (staging_.size() < parts.size()) staging_.resize(parts.size());
    std::vector<std::span<float>> spans(parts.size());
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (!parts[part].values.is_on_device) continue;
      staging_[part].resize(parts[part].values.count);
      spans[part] = staging_[part];
    }
    return spans;
  }

  template <class Record>
  [[nodiscard]] WorkerLinks::ByTask requests(const Routing& routing, PsMessageType type,
                                             std::uint64_t version_or_serial) const {
    WorkerLinks::ByTask messages;
    for (const auto& [server, request] : routing.by_server())
      messages[job_->task_of(server)] = make_message(type, Record{version_or_serial, request.slices});
    return messages;
  }

  PsJob* job_;
  WorkerLinks* links_;
  std::optional<PsCheckpointer> checkpointer_;  // on a chief that saves
  std::optional<Data> data_;
  DataPosition position_;
  std::uint64_t first_step_ = 0;
  std::optional<BatchAssignment> assignment_;  // until it is pushed
  std::optional<std::uint64_t> pulled_;        // the oldest version, for this batch
  bool is_done_ = false;
  std::vector<std::vector<float>> staging_;
};

}  // namespace lockstep::detail
