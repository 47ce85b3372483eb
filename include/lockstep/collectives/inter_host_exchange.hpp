// Hands each exchange between hosts to the algorithm of its route.
#pragma once

#include <cstddef>
#include <lockstep/base/clock.hpp>
#include <lockstep/collectives/channel.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/inter_host_operation.hpp>
#include <lockstep/collectives/inter_host_transport.hpp>
#include <lockstep/collectives/logarithmic_exchange.hpp>
#include <lockstep/collectives/pairwise_exchange.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The `InterHostOperation` over a `Channel` with a stream for each host.
class InterHostExchange final : public InterHostOperation {
 public:
  InterHostExchange(const InterHostContext& context, const Tuning& tuning, std::unique_ptr<Channel> channel)
      : context_{context},
        channel_{std::move(channel)},
        pairwise_{context, tuning, *channel_},
        logarithmic_{context, *channel_} {}

  void start(const Exchange& exchange, Descriptor& call) override {
    call_ = &call;
    const InterHostHeader header{.generation = context_.topology->generation(), .call = call};
    is_logarithmic_ = exchange.route == Route::logarithmic;
    unsent_.reset();
    channel_->begin();
    is_logarithmic_ ? logarithmic_.start(exchange, header) : pairwise_.start(exchange, header);
  }

  Progress advance() override {
    channel_->forget();
    if (!unsent_) {
      const Progress progress = is_logarithmic_ ? logarithmic_.advance() : pairwise_.advance();
      if (progress != Progress::done) return progress;
      *call_ = is_logarithmic_ ? logarithmic_.call() : pairwise_.call();
    }
    unsent_ = channel_->unsent();
    return unsent_ ? Progress::blocked : Progress::done;
  }

  void sleep(Duration limit) override { channel_->sleep(limit); }

  [[nodiscard]] int awaited() const override {
    if (unsent_) return context_.leader_of(*unsent_);
    return context_.leader_of(is_logarithmic_ ? logarithmic_.awaited_host() : pairwise_.awaited_host());
  }

 private:
  InterHostContext context_;
  std::unique_ptr<Channel> channel_;
  PairwiseExchange pairwise_;
  LogarithmicExchange logarithmic_;
  Descriptor* call_ = nullptr;
  bool is_logarithmic_ = false;
  std::optional<std::size_t> unsent_;  // set once only sends are left
};

[[nodiscard]] inline std::unique_ptr<InterHostOperation> make_inter_host_exchange(InterHostTransport& transport,
                                                                                  const InterHostContext& context,
                                                                                  const Tuning& tuning) {
  std::vector<StreamName> names(context.hosts());
  for (std::size_t host = 0; host < names.size(); ++host) {
    names[host] = StreamName::of(*context.topology, context.leader_of(context.self), context.leader_of(host),
                                 StreamName::Use::collectives);
  }
  return std::make_unique<InterHostExchange>(context, tuning,
                                             transport.open(context.topology->job(), names, tuning.sockets));
}

}  // namespace lockstep::detail
