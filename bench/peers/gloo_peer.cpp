// Gloo's all-reduce over loopback TCP as a contestant.
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/contestant.hpp"
#include "peers/peer.hpp"

namespace {

using Algorithm = gloo::AllreduceOptions::Algorithm;

class GlooContestant final : public bench::Contestant {
 public:
  /// The ranks find each other through files in `folder`.
  GlooContestant(int rank, int size, const std::string& folder, Algorithm algorithm)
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
    sum(reinterpret_cast<float*>(buffer.data()), buffer.size() / sizeof(float));
  }

  [[nodiscard]] std::uint64_t total(std::uint64_t count) override {
    sum(&count, 1);
    return count;
  }

 private:
  template <class T>
  void sum(T* values, std::size_t count) {
    gloo::AllreduceOptions options{context_};
    options.setAlgorithm(algorithm_);
    options.setOutput(values, count);
    options.setReduceFunction(
        [](void* out, const void* left, const void* right, std::size_t n) { gloo::sum<T>(out, left, right, n); });
    gloo::allreduce(options);
  }

  std::shared_ptr<gloo::rendezvous::Context> context_;
  Algorithm algorithm_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 5 || (arguments[3] != "ring" && arguments[3] != "bcube")) {
    throw std::runtime_error{"usage: gloo_peer RANK RANKS EMPTY_FOLDER ring|bcube BYTES..."};
  }
  GlooContestant gloo{std::stoi(arguments[0]), std::stoi(arguments[1]), arguments[2],
                      arguments[3] == "ring" ? Algorithm::RING : Algorithm::BCUBE};
  return bench::run_peer(gloo, std::span{arguments}.subspan(4));
} catch (const std::exception& error) {
  std::cerr << "gloo_peer: " << error.what() << '\n';
  return 2;
}
