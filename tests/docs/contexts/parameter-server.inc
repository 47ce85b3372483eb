void backward(std::span<const float> weights, const Examples& all, Indices chosen, float scale,
              std::span<float> gradients);

void job() {
  // block: parameter-servers-and-evaluators
}

double accuracy(std::span<const float> weights);
void report(std::uint64_t step, double accuracy);

int evaluate(const lockstep::Cluster& cluster, std::vector<float>& w) {
  // block: the-evaluator
}
