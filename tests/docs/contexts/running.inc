void plot(float loss, int step) {
  // block: tensorboard
}

struct BatchModel {
  void backward(const Batch& batch);
};

void trace(BatchModel& model, const Batch& batch) {
  // block: the-trace
}
