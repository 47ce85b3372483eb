// block: the-trainer

namespace plain {
// block: the-trainer 2
}

namespace first_step {
// block: 1-pick-a-strategy
}

void steps(const std::vector<Example>& examples, Model& model, int epochs, float rate) {
  // block: 2-start-from-the-same-weights
  // block: 2-start-from-the-same-weights 2
  // block: 3-split-the-examples
}

void step(const std::vector<Example>& examples, Model& model, const lockstep::Batch& batch, Buffer& gradients,
          float loss, int epoch) {
  // block: 4-scale-by-the-global-batch
  // block: 5-sum-the-gradients
  // block: 6-print-on-the-chief
}

void resume(Model& model, const lockstep::Sampler& sampler) {
  // block: 7-save-and-resume
}

namespace finished {
// block: the-finished-program
}
