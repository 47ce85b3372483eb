void loop(Model& model, Buffer& gradients, std::vector<float>& velocity) {
  // block: the-loop
  // block: checkpoints-and-elastic-jobs
}
