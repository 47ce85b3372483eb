// needs: libtorch
namespace with_libtorch {
// block: libtorch
}

// needs: mpi
void train(lockstep::AnyReplica<lockstep::Cpu> replica);

// block: mpi
