namespace buckets {
extern const std::vector<std::size_t> sizes;

struct LayeredModel {
  void forward(const Batch& batch);
  void backward(std::size_t layer, std::span<float> gradient);
  void update(std::span<const float> gradients);
};

void loop(Data& data, LayeredModel& model) {
  // block: gradient-buckets
}

void add_gradients(const lockstep::MicroBatch<Example>& micro, lockstep::GradientBuckets<float>& gradients);

void accumulate(const Batch& batch, lockstep::GradientBuckets<float>& gradients) {
  // block: accumulation
}

void compress() {
  // block: compression
}

void compute_something_else();

void start(std::vector<float>& biases, std::vector<float>& weights) {
  // block: starting-calls-yourself
}
}

namespace reproducible {
struct DropoutModel {
  std::size_t size() const;
  double backward(std::span<const Example> chosen, float scale, lockstep::Philox& random, std::span<float> gradients);
  void update(std::span<const float> gradients);
};

void report(double loss);

void loop(DropoutModel& model, std::uint64_t seed) {
  // block: reproducible-mode
}

void backward(const lockstep::MicroBatch<Example>& micro, std::size_t layer, std::span<float> gradients);
void update(std::span<const float> gradients);

void overlap(const Batch& batch, lockstep::ReproducibleSum<float>& gradients, const std::vector<std::size_t>& starts) {
  // block: overlap-with-the-backward-pass
}

void adam(std::span<float> weights, std::span<const float> gradients, float* m, float* v);

void shard(lockstep::ReproducibleSum<float>& gradients, std::span<float> weights, lockstep::TensorList& tensors) {
  // block: a-sharded-optimiser
}
}

void backward(const Batch& batch, lockstep::GradientBuckets<float>& gradients);
void adam(std::span<float> weights, std::span<const float> gradients, float* m, float* v);

void shard(const Batch& batch, const std::vector<std::size_t>& sizes, std::vector<float>& weights) {
  // block: the-sharded-update
}

namespace sharded_model {
void forward(const lockstep::MicroBatch<Example>& micro, std::size_t unit, std::span<const float> weights);
void backward(const lockstep::MicroBatch<Example>& micro, std::size_t unit, std::span<const float> weights,
              std::span<float> gradients);

void train(const Batch& batch, std::uint64_t seed) {
  // block: the-sharded-model
  // block: saving-and-loading-it
}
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
