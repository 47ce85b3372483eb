// The conformance suite for messages on GPU memory.
#pragma once

#include "cuda/support/strategies.hpp"

namespace lockstep::test {

/// Call it on every replica. It allocates only through `replica`. @throws what was wrong.
void check_gpu_messages(GpuReplica replica);

}  // namespace lockstep::test
