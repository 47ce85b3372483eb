// needs: mpi
void train(lockstep::AnyReplica<lockstep::Cpu> replica);

// block: over-mpi
