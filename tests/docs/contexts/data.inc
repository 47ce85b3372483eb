namespace indices {
void loop(Model& model, Buffer& gradients) {
  // block: the-sampler
}
}

namespace files {
#include <lockstep/data/tf_example.hpp>
#include <lockstep/data/tfrecord.hpp>

void use(std::span<const std::byte> record);

void read() {
  // block: tfrecord-files
}

void write(const std::vector<std::string>& records) {
  // block: tfrecord-files 2
}

void index() {
  // block: tfrecord-files 3
}

void map(std::size_t context, std::size_t index) {
  // block: fixed-size-records-and-token-files
}

void build(std::span<const std::byte> pixels) {
  // block: tftrainexample
}
}

Example parse(std::span<const std::byte> record);

void loop(Model& model, Buffer& gradients) {
  // block: data-sets
}

void balance() {
  // block: unequal-machines
}

void resume(Data& data, lockstep::Checkpoints& checkpoints, const lockstep::DataPosition& saved, int steps_left) {
  // block: counting-steps-and-resuming
}

using Window = std::span<const std::uint16_t>;

struct LanguageModel {
  void accumulate(std::span<const Window> windows, std::size_t valid, float scale);
};

void pad(const lockstep::MappedRecords<std::uint16_t>& windows, LanguageModel& model, Buffer& gradients) {
  // block: fixed-shapes
}

// needs: cuda
#include <lockstep/cuda.hpp>

__global__ void forward(const std::uint16_t* tokens, std::size_t count);

void upload(lockstep::MultiWorkerMirrored<lockstep::Cuda>::replica_type& replica,
            lockstep::DistributedDataset<Window>& data, cudaStream_t stream, int context, dim3 blocks, dim3 threads) {
  // block: prefetching-to-a-gpu
}
