Example parse(std::span<const std::byte> record);

void loop(Model& model, Buffer& gradients) {
  // block: data-sets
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
  // block: on-a-gpu
}
