// Hands each exchange between hosts to the algorithm of its route.
#pragma once

#include <lockstep/base/clock.hpp>
#include <lockstep/collectives/channel.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/inter_host_operation.hpp>
#include <lockstep/collectives/logarithmic_exchange.hpp>
#include <lockstep/collectives/pairwise_exchange.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <utility>

namespace lockstep::detail {

/// The `InterHostOperation` over a `Channel`.
template <Channel C>
class InterHostExchange final : public InterHostOperation {
 public:
  InterHostExchange(const InterHostContext& context, const Tuning& tuning, C channel)
      : context_{context},
        channel_{std::move(channel)},
        pairwise_{context, tuning, channel_},
        logarithmic_{context, channel_} {}

  void start(const Exchange& exchange, Descriptor& call) override {
    call_ = &call;
    const InterHostHeader header{.generation = context_.topology->generation(), .call = call};
    is_logarithmic_ = exchange.route == Route::logarithmic;
    channel_.begin();
    is_logarithmic_ ? logarithmic_.start(exchange, header) : pairwise_.start(exchange, header);
  }

  Progress advance() override {
    channel_.forget();
    const Progress progress = is_logarithmic_ ? logarithmic_.advance() : pairwise_.advance();
    if (progress == Progress::done) *call_ = is_logarithmic_ ? logarithmic_.call() : pairwise_.call();
    return progress;
  }

  void sleep(Duration limit) override { channel_.sleep(limit); }

  [[nodiscard]] int awaited() const override {
    return context_.leader_of(is_logarithmic_ ? logarithmic_.awaited_host() : pairwise_.awaited_host());
  }

 private:
  InterHostContext context_;
  C channel_;
  PairwiseExchange<C> pairwise_;
  LogarithmicExchange<C> logarithmic_;
  Descriptor* call_ = nullptr;
  bool is_logarithmic_ = false;
};

}  // namespace lockstep::detail
