void loop(Model& model, Buffer& gradients, std::vector<float>& velocity) {
  // block: the-loop
  // block: checkpoints-and-elastic-jobs
}

void sharded(const std::vector<lockstep::ModelUnit>& units, void (*first_weights)(const lockstep::ShardedModel<float>::Part&)) {
  // block: sharded-islands
}
