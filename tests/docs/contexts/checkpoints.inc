void loop(Data& data, std::vector<float>& weights, std::vector<float>& velocity,
          const lockstep::ShardedUpdate<float>& update, std::mt19937& generator) {
  // block: state-and-checkpoints
}

void fine_tune(const lockstep::State& state, lockstep::Checkpoints& checkpoints) {
  // block: fine-tuning
}

int stop(Data& data, lockstep::Checkpoints& checkpoints, int step) {
  // block: pre-emption
}
