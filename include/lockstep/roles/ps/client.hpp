// A worker's side of a parameter-server job, with its device erased.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/step_counter.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/permutation.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/roles/ps/foreman.hpp>
#include <lockstep/roles/ps/model_keeper.hpp>
#include <lockstep/roles/ps/protocol.hpp>
#include <lockstep/roles/ps/routing.hpp>
#include <lockstep/roles/ps/served_job.hpp>
#include <lockstep/roles/ps/worker_links.hpp>
#include <lockstep/roles/tensor_parts.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Copies between a worker's own floats and the host, for one call.
struct Ferry {
  /// @throws ConfigError if they are not in the kind of memory that their type said.
  std::function<void(const Floats&)> require_placed;
  std::function<void(const Floats&, std::span<float>)> download;
  std::function<void(std::span<const float>, const Floats&)> upload;
};

/// `ServerHandle` has the contracts.
class ServerClient {
 public:
  ServerClient(ServedJob& job, WorkerLinks& links) : job_{&job}, links_{&links} {
    if (job.self() != 0) return;
    position_ = keeper_.emplace(job, links).start();
    if (job.training.checkpoints.empty()) keeper_.reset();
  }

  [[nodiscard]] static std::span<const NamedPart> parts_of(const TensorParts& parts) { return parts.parts_; }
  [[nodiscard]] const ServedJob& job() const noexcept { return *job_; }
  [[nodiscard]] const DataPosition& position() const noexcept { return position_; }
  [[nodiscard]] std::uint64_t first_step() const noexcept { return first_step_; }

  void begin_batches(const SamplerOptions& options, Count epochs) {
    if (data_) throw ConfigError{"batches() can be called once; give it all the epochs"};
    if (options.reproducible) throw ConfigError{"ParameterServer has no reproducible mode"};
    const std::size_t size = options.size.checked("the option size", 0, INT64_MAX);
    const auto least = static_cast<std::size_t>(job_->training.gradients_per_step.value_or(1));
    const std::size_t batch = options.global_batch.checked(
        least == 1 ? "the option global_batch" : "the option global_batch, which is cut into gradients_per_step parts,",
        least, INT32_MAX);
    const std::uint64_t order =
        digest_of(std::array<std::uint64_t, 3>{size, options.shuffle_seed ? 1U : 0U, options.shuffle_seed.value_or(0)});
    Syllabus syllabus{.examples = options.drop_remainder ? size - (size % batch) : size,
                      .global_batch = batch,
                      .epochs = epochs.checked("the number of epochs", 0, INT64_MAX),
                      .start = position_};
    syllabus.digest = digest_of(std::array{order, syllabus.examples, syllabus.global_batch, syllabus.epochs});
    if (job_->self() == 0) start_dealing(syllabus, order);
    data_ = {.size = size, .shuffle_seed = options.shuffle_seed, .digest = syllabus.digest};
  }

  /// Nothing at the end.
  [[nodiscard]] std::optional<Batch> next_batch() {
    ticket_.reset();
    while (data_ && !is_done_) {
      const Parcel answer = links_->ask_chief(parcel_of(Mail::ask, {data_->digest}));
      if (is(answer, Mail::ticket)) return batch_of(*data_, ticket_.emplace(record_in<Ticket>(answer)));
      const auto standing = record_in<Standing>(answer);
      position_ = standing.position;
      first_step_ = standing.first_step;
      is_done_ = is(answer, Mail::done);
      if (keeper_) is_done_ ? keeper_->wait() : save(*keeper_);
    }
    return std::nullopt;
  }

  void pull(std::span<const NamedPart> parts, const Ferry& ferry) {
    const Routing routing{job_->map, parts};
    for (const NamedPart& part : parts) {
      if (part.values.writable == nullptr && part.values.count != 0)
        throw ConfigError{"pull() cannot write to const values"};
      ferry.require_placed(part.values);
    }
    const std::vector<std::span<float>> staged = stage_room(parts);
    for (const auto& [task, answer] : links_->exchange(requests(routing, Mail::pull, position_.global_step))) {
      const auto version = record_in<std::uint64_t>(answer);
      pulled_ = std::min(pulled_.value_or(version), version);
      Unpacker<float> values{answer.values};
      for (const auto& [part, span] : routing.by_server().at(task - job_->workers()).stretches) {
        float* const into = parts[part].values.is_on_device ? staged[part].data() : parts[part].values.writable;
        std::ranges::copy(values.take(span.count), into + span.offset);
      }
    }
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (!staged[part].empty()) ferry.upload(staged[part], parts[part].values);
    }
  }

  [[nodiscard]] bool push(std::span<const NamedPart> parts, const Ferry& ferry) {
    if (!ticket_)
      throw ConfigError{
          "push() needs a batch from batches(), and takes one call for each. Put all gradients in one TensorParts"};
    const std::uint64_t serial = ticket_->serial;
    if (!pulled_ && (job_->training.gradients_per_step || job_->training.max_staleness))
      throw ConfigError{"with gradients_per_step or max_staleness, each batch needs a pull() before its push()"};
    const Routing routing{job_->map, parts};
    const std::vector<std::span<float>> staged = stage_room(parts);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      ferry.require_placed(parts[part].values);
      if (!staged[part].empty()) ferry.download(parts[part].values, staged[part]);
    }
    WorkerLinks::ByTask parcels = requests(routing, Mail::stage, serial);
    for (const auto& [server, consignment] : routing.by_server()) {
      std::vector<float>& values = parcels[job_->task_of(server)].values;
      values.reserve(consignment.values);
      for (const auto& [part, span] : consignment.stretches) {
        const float* const from =
            (parts[part].values.is_on_device ? staged[part].data() : parts[part].values.data) + span.offset;
        values.insert(values.end(), from, from + span.count);
      }
    }
    ticket_.reset();
    static_cast<void>(links_->exchange(std::move(parcels)));
    return record_in<std::uint64_t>(links_->ask_chief(parcel_of(Mail::pushed, {serial, pulled_.value_or(0)}))) != 0;
  }

  void stop() { links_->tell_chief(parcel_of(Mail::stop)); }

 private:
  struct Data {
    std::size_t size;
    std::optional<std::uint64_t> shuffle_seed;
    std::uint64_t digest;
  };

  void start_dealing(Syllabus syllabus, std::uint64_t order) {
    if (position_.examples != 0 && position_.order != order) {
      throw ConfigError{
          "the checkpoint is from inside an epoch of another order: another strategy saved it, or size or shuffle_seed "
          "has "
          "changed. Finish that epoch as it was begun, or move the checkpoint away"};
    }
    if (syllabus.examples == 0) job_->warn("the data set has no batch, so there are no steps");
    syllabus.start.order = order;
    links_->tell_chief(parcel_with(Mail::start, syllabus));
  }

  /// The others go on while the file is written.
  void save(ModelKeeper& keeper) {
    keeper.fetch(position_.global_step);
    links_->tell_chief(parcel_of(Mail::saved));
    keeper.save(position_);
  }

  [[nodiscard]] Batch batch_of(const Data& data, const Ticket& ticket) {
    if (ticket.count > data.size || ticket.first > data.size - ticket.count) throw Malformed{};
    position_ = ticket.position;
    first_step_ = ticket.first_step;
    pulled_.reset();
    if (const auto counter = job_->health.steps(0)) {
      counter->steps = position_.global_step + 1;
      counter->examples += ticket.count;
    }
    const Permutation order{data.size, data.shuffle_seed.value_or(0), position_.epoch};
    Batch batch;
    batch.indices.resize(ticket.count);
    batch.global_size = ticket.count;
    batch.step = position_.step;
    for (std::size_t place = ticket.first; std::size_t& index : batch.indices) {
      index = data.shuffle_seed ? order[place] : place;
      ++place;
    }
    return batch;
  }

  /// Host memory for each part that is on a GPU.
  [[nodiscard]] std::vector<std::span<float>> stage_room(std::span<const NamedPart> parts) {
    if (room_.size() < parts.size()) room_.resize(parts.size());
    std::vector<std::span<float>> spans(parts.size());
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (!parts[part].values.is_on_device) continue;
      room_[part].resize(parts[part].values.count);
      spans[part] = room_[part];
    }
    return spans;
  }

  [[nodiscard]] WorkerLinks::ByTask requests(const Routing& routing, Mail mail, std::uint64_t first) const {
    WorkerLinks::ByTask parcels;
    for (const auto& [server, consignment] : routing.by_server()) {
      Parcel& parcel = parcels[job_->task_of(server)] = parcel_of(mail, {first});
      parcel.numbers.insert(parcel.numbers.end(), consignment.pieces.begin(), consignment.pieces.end());
    }
    return parcels;
  }

  ServedJob* job_;
  WorkerLinks* links_;
  std::optional<ModelKeeper> keeper_;  // on a chief that saves
  std::optional<Data> data_;
  DataPosition position_;
  std::uint64_t first_step_ = 0;
  std::optional<Ticket> ticket_;         // until it is pushed
  std::optional<std::uint64_t> pulled_;  // the oldest version, for this batch
  bool is_done_ = false;
  std::vector<std::vector<float>> room_;
};

}  // namespace lockstep::detail
