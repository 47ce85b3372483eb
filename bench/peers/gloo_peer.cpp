// Gloo's collectives over loopback TCP as a contestant.
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/contestant.hpp"
#include "peers/peer.hpp"

namespace {

using bench::Bytes;
using Algorithm = gloo::AllreduceOptions::Algorithm;
using Plan = gloo::AllreduceHalvingDoubling<float>;

class GlooContestant final : public bench::Peer {
 public:
  /// The ranks find each other through files in `folder`. With no `algorithm` it is halving-doubling, which only
  /// Gloo's older interface has.
  GlooContestant(int rank, int size, const std::string& folder, std::optional<Algorithm> algorithm)
      : context_{std::make_shared<gloo::rendezvous::Context>(rank, size)}, algorithm_{algorithm} {
    gloo::rendezvous::FileStore store{folder};
    auto loopback = gloo::transport::tcp::CreateDevice("127.0.0.1");
    context_->connectFullMesh(store, loopback);
  }

  [[nodiscard]] int rank() const override { return context_->rank; }
  [[nodiscard]] int size() const override { return context_->size; }

  void barrier() override {
    gloo::BarrierOptions options{context_};
    gloo::barrier(options);
  }

  void all_reduce(std::span<std::byte> buffer) override {
    const std::span values{reinterpret_cast<float*>(buffer.data()), buffer.size() / sizeof(float)};
    if (is_bf16()) {
      reduce(reinterpret_cast<std::uint16_t*>(buffer.data()), count_of(buffer), bench::sum_bf16);
    } else if (algorithm_) {
      sum(values.data(), values.size());
    } else {
      halve_and_double(values);
    }
  }

  /// Gloo's current interface has none, so this all-reduces.
  Bytes reduce_scatter(Bytes buffer, Bytes /*spare*/) override {
    all_reduce(buffer);
    return own_part_of(buffer);
  }

  void all_gather(Bytes buffer) override {
    gloo::AllgatherOptions options{context_};
    options.setOutput(buffer.data(), buffer.size());
    gloo::allgather(options);
  }

  void broadcast(Bytes buffer, int root) override {
    gloo::BroadcastOptions options{context_};
    options.setOutput(buffer.data(), buffer.size());
    options.setRoot(root);
    gloo::broadcast(options);
  }

  void all_to_all(Bytes source, Bytes result) override {
    gloo::AlltoallOptions options{context_};
    options.setInput(source.data(), source.size());
    options.setOutput(result.data(), result.size());
    gloo::alltoall(options);
  }

  void send(Bytes source, int to) override {
    const auto buffer = context_->createUnboundBuffer(source.data(), source.size());
    buffer->send(to, kMessageSlot);
    buffer->waitSend();
  }

  void receive(Bytes result, int from) override {
    const auto buffer = context_->createUnboundBuffer(result.data(), result.size());
    buffer->recv(from, kMessageSlot);
    buffer->waitRecv();
  }

  [[nodiscard]] std::uint64_t total(std::uint64_t count) override {
    sum(&count, 1);
    return count;
  }

 private:
  static constexpr std::uint64_t kMessageSlot = std::uint64_t{0x7f} << 56U;  // no collective has this prefix

  template <class T>
  void sum(T* values, std::size_t count) {
    reduce(values, count,
           [](void* out, const void* left, const void* right, std::size_t n) { gloo::sum<T>(out, left, right, n); });
  }

  template <class T>
  void reduce(T* values, std::size_t count, const gloo::AllreduceOptions::Func& function) {
    gloo::AllreduceOptions options{context_};
    options.setAlgorithm(algorithm_.value_or(Algorithm::RING));
    options.setOutput(values, count);
    options.setReduceFunction(function);
    gloo::allreduce(options);
  }

  /// A plan is tied to its buffer. It is made in the first call at each size, which is a warm-up.
  void halve_and_double(std::span<float> values) {
    if (!plan_ || values.data() != planned_.data() || values.size() != planned_.size()) {
      barrier();  // no rank drops the old plan's buffers while another still writes to them
      plan_ = std::make_unique<Plan>(context_, std::vector{values.data()}, static_cast<int>(values.size()));
      planned_ = values;
    }
    plan_->run();
  }

  std::shared_ptr<gloo::rendezvous::Context> context_;
  std::optional<Algorithm> algorithm_;
  std::unique_ptr<Plan> plan_;
  std::span<float> planned_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::map<std::string, std::optional<Algorithm>> algorithms{
      {"ring", Algorithm::RING}, {"bcube", Algorithm::BCUBE}, {"halving-doubling", std::nullopt}};
  if (arguments.size() < 5 || !algorithms.contains(arguments[3])) {
    throw std::runtime_error{"usage: gloo_peer RANK RANKS EMPTY_FOLDER ring|bcube|halving-doubling CALL..."};
  }
  GlooContestant gloo{std::stoi(arguments[0]), std::stoi(arguments[1]), arguments[2], algorithms.at(arguments[3])};
  return bench::run_peer(gloo, std::span{arguments}.subspan(4));
} catch (const std::exception& error) {
  std::cerr << "gloo_peer: " << error.what() << '\n';
  return 2;
}
