void backward(const Batch& batch, lockstep::GradientBuckets<float>& gradients);
void adam(std::span<float> weights, std::span<const float> gradients, float* m, float* v);

void shard(const Batch& batch, const std::vector<std::size_t>& sizes, std::vector<float>& weights) {
  // block: the-sharded-update
}

void backward(const Batch& batch, double scale, std::span<float> gradients);
void update(std::span<float> weights, std::span<const float> gradients);

void scale(const Batch& batch, std::vector<float>& weights, Buffer& gradients) {
  // block: loss-scaling
}

void measure(const Batch& batch, float batch_loss) {
  // block: metrics
}

void backward(const Batch& batch, std::span<float> table_gradient);
void update_row(std::size_t row);

void embed(const Batch& batch, std::vector<float>& table_gradient, std::size_t width, const std::vector<int>& tokens) {
  // block: sparse-rows
}
