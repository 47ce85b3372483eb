"""What a whole training step exchanges, beside PyTorch and MPI."""
