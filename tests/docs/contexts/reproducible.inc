struct DropoutModel {
  std::size_t size() const;
  double backward(std::span<const Example> chosen, float scale, lockstep::Philox& random, std::span<float> gradients);
  void update(std::span<const float> gradients);
};

void report(double loss);

void loop(DropoutModel& model, std::uint64_t seed) {
  // block: reproducible-mode
}
