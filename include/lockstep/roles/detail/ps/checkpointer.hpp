// The chief's work on the whole model: giving the ps tasks their first weights, and saving checkpoints.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/roles/detail/ps/job.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <lockstep/roles/detail/ps/worker_links.hpp>
#include <lockstep/strategy/detail/device_replica.hpp>
#include <lockstep/strategy/detail/lone_replica.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/state.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The chief's copy of all weights and slots, which it restores, sends to the ps tasks, fetches and saves.
class PsCheckpointer {
 public:
  PsCheckpointer(PsJob& job, WorkerLinks& links)
      : job_{&job},
        links_{&links},
        layers_(job.map.size() * job.map.layers()),
        alone_{nullptr, job.settings_for_replica({}), kind_of<Cpu>()} {}

  /// Sends the newest checkpoint, or else the first weights, and returns where training goes on.
  [[nodiscard]] DataPosition start() {
    const ServerOptions& training = job_->training;
    std::optional<Restored> restored;
    if (!training.checkpoints.empty()) {
      restored =
          checkpoints_.emplace(State{replica_, tensors()}, training.checkpoints, training.checkpoint_options).restore();
    }
    if (!restored && training.initialize) training.initialize(layer(0));
    DataPosition position = restored ? restored->position : DataPosition{};
    position.global_step = restored ? restored->step : 0;
    WorkerLinks::ByTask shares;
    for (std::size_t server = 0; server < job_->map.servers(); ++server) {
      PsMessage& message = shares[job_->task_of(server)] =
          make_message(PsMessageType::assign, Version{position.global_step});
      for_each_layer(server, [&](std::span<float> part) {
        message.values.insert(message.values.end(), part.begin(), part.end());
      });
    }
    static_cast<void>(links_->exchange(std::move(shares)));
    return position;
  }

  void fetch(std::uint64_t version) {
    WorkerLinks::ByTask requests;
    for (std::size_t server = 0; server < job_->map.servers(); ++server)
      requests[job_->task_of(server)] = make_message(PsMessageType::fetch, Version{version});
    for (const auto& [task, answer] : links_->exchange(std::move(requests))) {
      const std::size_t server = task - job_->workers();
      std::span<const float> rest{answer.values};
      if (rest.size() != job_->map.share_of(server).count * job_->map.layers()) throw MalformedMessage{};
      for_each_layer(server, [&](std::span<float> part) {
        std::ranges::copy(rest.first(part.size()), part.begin());
        rest = rest.subspan(part.size());
      });
    }
  }

  /// Saves what was last fetched.
  void save(const DataPosition& position) {
    if (checkpoints_) checkpoints_->save(position.global_step, position);
  }

  void wait() {
    if (checkpoints_) checkpoints_->wait();
  }

 private:
  [[nodiscard]] std::span<float> layer(std::size_t number) {
    return std::span{layers_}.subspan(number * job_->map.size(), job_->map.size());
  }

  void for_each_layer(std::size_t server, const auto& visit) {
    const Shard share = job_->map.share_of(server);
    for (std::size_t number = 0; number < job_->map.layers(); ++number)
      visit(layer(number).subspan(share.offset, share.count));
  }

  [[nodiscard]] TensorList tensors() {
    TensorList list;
    for (const ModelMap::Tensor& tensor : job_->map.tensors())
      list.replicated(tensor.name, layer(0).subspan(tensor.offset, tensor.size()), tensor.shape);
    for (std::size_t number = 1; const std::string& slot : job_->map.slots()) list.replicated(slot, layer(number++));
    return list;
  }

  PsJob* job_;
  WorkerLinks* links_;
  std::vector<float> layers_;
  LoneReplica alone_;
  DeviceReplica<Cpu, LoneHost> replica_{alone_.slot()};  // for the checkpoints
  std::optional<Checkpoints> checkpoints_;
};

}  // namespace lockstep::detail
