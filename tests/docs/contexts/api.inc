void choose_strategy(const std::string& name) {
  // block: strategies
}

void evaluate(const Model& model);

void long_section(const Model& model) {
  // block: time-limits
}
