// needs: cuda
__global__ void backward(const float* weights, float* gradients);
__global__ void update(float* weights, const float* gradients);

extern const dim3 grid, block;
extern const int steps;
extern const std::size_t count;
extern cudaStream_t stream;
extern float *weights, *gradients, loss;

// block: gpus

void group(lockstep::MultiWorkerMirrored<lockstep::Cuda>::replica_type& replica,
           lockstep::DeviceSpan<float> weight_gradients, lockstep::DeviceSpan<float> bias_gradients) {
  // block: collectives
}

void pipeline(lockstep::MultiWorkerMirrored<lockstep::Cuda>::replica_type& replica,
              lockstep::DeviceSpan<float> activations, lockstep::DeviceSpan<float> weight_gradients) {
  // block: groups-and-messages
}

using GpuBuckets = lockstep::GradientBuckets<float, lockstep::Cuda>;
void scaled_backward(const lockstep::LossScaleStatus* status, GpuBuckets& buckets);
void guarded_update(const lockstep::LossScaleStatus* status, GpuBuckets& buckets);
void enqueue_step(cudaStream_t on);

void on_device(lockstep::MultiWorkerMirrored<lockstep::Cuda>::replica_type& replica, GpuBuckets& buckets) {
  // block: clipping-and-loss-scaling
  // block: cuda-graphs
}
