void loop(Data& data, std::vector<float>& weights, std::vector<float>& velocity,
          const lockstep::ShardedUpdate<float>& update, std::mt19937& generator) {
  // block: checkpoints
}

int recover(Model& model, Data& data) {
  // block: in-one-object
  return 0;
}

void fine_tune(const lockstep::State& state, const lockstep::Recovery& recovery) {
  // block: models-in-and-out
}

int stop(Data& data, lockstep::Checkpoints& checkpoints, int step) {
  // block: pre-emption
}

void job() {
  // block: elastic-training
}
