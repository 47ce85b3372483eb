// The chief's dealings with the whole model: giving the ps tasks their start, and saving checkpoints.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/roles/ps/protocol.hpp>
#include <lockstep/roles/ps/served_job.hpp>
#include <lockstep/roles/ps/worker_links.hpp>
#include <lockstep/strategy/one_device.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/state.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// For a `OneDevice` that serves another strategy, which has the status lines. Its start-up line goes to `line`.
[[nodiscard]] inline Options options_for_helper(const Settings& settings, std::string* line = nullptr) {
  Options options;
  options.trace = options.status = "";
  options.summary = false;
  options.log = [log = settings.log, line](LogLevel level, std::string_view words) {
    if (level == LogLevel::warning) write_log(log, level, words.substr(words.find("warning: ") + 9));
    if (level == LogLevel::info && line != nullptr) *line = words;
  };
  return options;
}

/// It holds a copy of all weights and slots.
class ModelKeeper {
 public:
  ModelKeeper(ServedJob& job, WorkerLinks& links)
      : job_{&job},
        links_{&links},
        layers_(job.map.size() * job.map.layers()),
        alone_{options_for_helper(job.settings)} {}

  /// Sends the newest checkpoint, or else the first weights, and returns where training goes on.
  [[nodiscard]] DataPosition start() {
    const ServerOptions& training = job_->training;
    std::optional<Restored> restored;
    if (!training.checkpoints.empty()) {
      restored =
          checkpoints_.emplace(State{alone_.replica(), tensors()}, training.checkpoints, training.checkpoint_options)
              .restore();
    }
    if (!restored && training.initialize) training.initialize(layer(0));
    DataPosition position = restored ? restored->position : DataPosition{};
    position.global_step = restored ? restored->step : 0;
    WorkerLinks::ByTask shares;
    for (std::size_t server = 0; server < job_->map.servers(); ++server) {
      Parcel& parcel = shares[job_->task_of(server)] = parcel_of(Mail::assign, {position.global_step});
      for_each_layer(
          server, [&](std::span<float> part) { parcel.values.insert(parcel.values.end(), part.begin(), part.end()); });
    }
    static_cast<void>(links_->exchange(std::move(shares)));
    return position;
  }

  void fetch(std::uint64_t version) {
    WorkerLinks::ByTask requests;
    for (std::size_t server = 0; server < job_->map.servers(); ++server)
      requests[job_->task_of(server)] = parcel_of(Mail::fetch, {version});
    for (const auto& [task, answer] : links_->exchange(std::move(requests))) {
      Unpacker<float> values{answer.values};
      for_each_layer(task - job_->workers(),
                     [&](std::span<float> part) { std::ranges::copy(values.take(part.size()), part.begin()); });
    }
  }

  /// What was last fetched.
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

  ServedJob* job_;
  WorkerLinks* links_;
  std::vector<float> layers_;
  OneDevice<Cpu> alone_;
  std::optional<Checkpoints> checkpoints_;
};

}  // namespace lockstep::detail
