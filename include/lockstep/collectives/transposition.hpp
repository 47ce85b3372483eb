// An `all_to_all` of equal parts as one exchange.
#pragma once

#include <cstddef>
#include <lockstep/collectives/custom_schedule.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The schedule of an `all_to_all` on one host, or among hosts of one replica each.
class Transposition final : public CustomSchedule {
 public:
  explicit Transposition(const Topology& topology) : parts_(static_cast<std::size_t>(topology.size())) {}

  [[nodiscard]] static bool suits(const AllToAll& call, const Topology& topology) {
    const std::size_t hosts = topology.hosts().size();
    return call.is_even && (hosts == 1 || std::cmp_equal(hosts, topology.size()));
  }

  /// The request that makes `call`, which suits the group.
  [[nodiscard]] Request request_for(const AllToAll& call) {
    const std::size_t size = size_of(call.source.whole.type);
    exchange_.input = static_cast<const std::byte*>(call.source.whole.data);
    exchange_.output = static_cast<std::byte*>(call.result.whole.data);
    exchange_.count = call.source.whole.count;
    exchange_.input_size = exchange_.output_size = size;
    Request request = call.opening();
    request.data = call.result.whole.data;  // the others write there, and never reach the source
    request.script = this;
    return request;
  }

  bool start(const Topology& topology, const Tuning& /*tuning*/, int /*rank*/) override {
    const bool is_one_host = topology.hosts().size() == 1;
    const std::size_t length = exchange_.count / parts_.size();
    for (std::size_t rank = 0; rank < parts_.size(); ++rank) {
      const Topology::Place& place = topology.place(static_cast<int>(rank));
      parts_[is_one_host ? place.member : place.host] = {.owns = {rank * length, length}, .wants = {}};
    }
    exchange_.level = is_one_host ? Exchange::Level::intra_host : Exchange::Level::inter_host;
    exchange_.parts = parts_;
    is_due_ = true;
    return true;
  }

  [[nodiscard]] const Exchange* next() override { return std::exchange(is_due_, false) ? &exchange_ : nullptr; }

 private:
  Exchange exchange_{.parts = {}, .transposes = true};
  std::vector<Part> parts_;
  bool is_due_ = false;
};

}  // namespace lockstep::detail
