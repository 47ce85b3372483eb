// The chief's work on the whole model: giving the ps tasks their first weights, and saving checkpoints.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/data/data_options.hpp>
#include <lockstep/roles/detail/ps/job.hpp>
#include <lockstep/roles/detail/ps/model.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <lockstep/roles/detail/ps/worker_links.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/detail/checkpoint/search.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The chief's copy of all weights and slots, which it restores, sends to the ps tasks, fetches and saves.
class PsCheckpointer final : private OtherDisks {
 public:
  PsCheckpointer(PsJob& job, WorkerLinks& links) : job_{&job}, links_{&links}, model_{job} {}

  /// Sends the newest checkpoint, or else the first weights, and returns where training goes on.
  [[nodiscard]] DataPosition start() {
    const ServerOptions& training = job_->training;
    std::optional<Restored> restored;
    if (!training.checkpoints.empty()) {
      restored =
          checkpoints_.emplace(model_.state(), training.checkpoints, training.checkpoint_options).restore_with(this);
      links_->tell_chief(make_message(PsMessageType::search_ended));
    }
    if (!restored && training.initialize) training.initialize(model_.layer(0));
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
  [[nodiscard]] std::vector<Findings> search(const std::vector<std::size_t>& verifiers,
                                             const Descriptions& settings) override {
    DiskRequest request{.workers = verifiers};
    for (const auto& [name, value] : settings) request.settings.push_back({name, value});
    std::vector<Findings> all;
    for (DiskReport& report : reports_in(links_->ask_chief(make_message(PsMessageType::search, request))))
      all.push_back(std::move(report.findings));
    return all;
  }

  [[nodiscard]] Restored load(std::size_t holder) override {
    const PsMessage answer =
        links_->ask_chief(make_message(PsMessageType::search, DiskRequest{.workers = {holder}, .loads = true}));
    const std::optional<TrainingProgress> loaded = reports_in(answer).at(holder).loaded;
    if (!loaded) job_->fail_for_lost_link(holder, "it was started anew before it had sent its checkpoint");
    if (answer.values.size() != model_.layers().size()) job_->fail_for_other_model(holder);
    std::ranges::copy(answer.values, model_.layers().begin());
    return {.step = loaded->first_step, .position = loaded->position};
  }

  /// @throws what a worker has failed with.
  [[nodiscard]] std::vector<DiskReport> reports_in(const PsMessage& answer) const {
    auto reports = record_of<std::vector<DiskReport>>(answer);
    for (std::size_t worker = 0; worker < reports.size(); ++worker) {
      if (const auto& failure = reports[worker].failure)
        Failure{failure->kind, text(job_->plan().name(worker), ": ", failure->message)}.raise();
    }
    return reports;
  }

  void for_each_layer(std::size_t server, const auto& visit) {
    const Shard share = job_->map.share_of(server);
    for (std::size_t number = 0; number < job_->map.layers(); ++number)
      visit(model_.layer(number).subspan(share.offset, share.count));
  }

  PsJob* job_;
  WorkerLinks* links_;
  PsModel model_;
  std::optional<Checkpoints> checkpoints_;
};

}  // namespace lockstep::detail
