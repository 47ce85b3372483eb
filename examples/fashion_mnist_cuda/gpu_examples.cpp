#include "gpu_examples.hpp"

namespace fashion_mnist::gpu {

ResidentExamples::ResidentExamples(Replica& replica, const Examples& examples, cudaStream_t stream)
    : replica_{&replica},
      stream_{stream},
      pixels_{upload(replica, examples.pixels, stream)},
      labels_{upload(replica, examples.labels, stream)},
      indices_{lockstep::allocate<std::size_t>(replica, examples.size())} {}

std::vector<Batch> ResidentExamples::send(auto&& epoch, const auto& position) {
  std::vector<Batch> batches;
  std::vector<std::size_t> indices;
  for (const auto& batch : epoch) {
    const Selection examples{.pixels = pixels_.data(),
                             .labels = labels_.data(),
                             .indices = indices_.data() + indices.size(),
                             .count = batch.indices.size()};
    batches.push_back({.examples = examples, .global_size = batch.global_size, .after = position()});
    indices.insert(indices.end(), batch.indices.begin(), batch.indices.end());
  }
  replica_->device().copy(indices, lockstep::device_span(indices_).subspan(0, indices.size()), stream_);
  return batches;
}

std::vector<Batch> ResidentExamples::deal(const lockstep::Sampler& sampler, int epoch) {
  return send(sampler.epoch(epoch), [] { return lockstep::DataPosition{}; });
}

std::vector<Batch> ResidentExamples::deal(lockstep::DistributedDataset<std::size_t>& order) {
  return send(order, [&order] { return order.position(); });
}

}  // namespace fashion_mnist::gpu
