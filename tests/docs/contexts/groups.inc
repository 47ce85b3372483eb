void forward(std::vector<float>& values);

void groups(std::vector<float>& activations) {
  // block: groups
}

void messages(std::vector<float>& activations, std::vector<float>& gradients, std::vector<float>& next_activations) {
  // block: messages
  // block: messages 2
}
