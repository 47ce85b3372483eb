extern const std::vector<std::size_t> sizes;

struct LayeredModel {
  void forward(const Batch& batch);
  void backward(std::size_t layer, std::span<float> gradient);
  void update(std::span<const float> gradients);
};

void loop(Data& data, LayeredModel& model) {
  // block: gradientbuckets
}

void add_gradients(const lockstep::MicroBatch<Example>& micro, lockstep::GradientBuckets<float>& gradients);

void accumulate(const Batch& batch, lockstep::GradientBuckets<float>& gradients) {
  // block: accumulation
}

void compress() {
  // block: slow-links
}

void compute_something_else();

void start(std::vector<float>& biases, std::vector<float>& weights) {
  // block: starting-calls-yourself
}
