// The wrapper on Cuda is compiled and linked. Running it takes a GPU.
#include <lockstep/cuda/device.hpp>
#include <lockstep/interop/torch.hpp>

template class lockstep::TorchDataParallel<lockstep::Cuda>;
template class lockstep::TorchDataParallel<lockstep::Cuda, lockstep::Wire::bf16>;
