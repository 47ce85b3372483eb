// needs: libtorch
namespace with_libtorch {
// block: libtorch

void train_on(const torch::data::Example<>& batch, double weight);

using Loader = std::vector<torch::data::Example<>>;

void resume(lockstep::TorchDataParallel<>& parallel, torch::optim::Adam& optimizer, lockstep::TorchSampler& sampler,
            Loader* loader) {
  // block: batch-norm-over-all-replicas
  // block: checkpoints-and-elastic-jobs
}

void shard(lockstep::TorchSampler& sampler, Loader* loader) {
  // block: a-sharded-module
}
}

// needs: mpi
void train(lockstep::AnyReplica<lockstep::Cpu> replica);

// block: mpi
