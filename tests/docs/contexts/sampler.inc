void loop(Model& model, Buffer& gradients) {
  // block: sampler
}
