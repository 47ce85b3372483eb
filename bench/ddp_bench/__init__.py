"""bench/run ddp: a step of a LibTorch model with 53 batch norms, beside PyTorch's DistributedDataParallel."""
