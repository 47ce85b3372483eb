void job() {
  // block: elastic-training
}
