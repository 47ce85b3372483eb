#include "parameters.hpp"

#include <algorithm>

namespace gpt {

std::vector<Parameter> parameters_of(const Shape& shape) {
  const bool is_gpt2 = shape.architecture == Architecture::gpt2;
  std::vector<Parameter> all;
  std::size_t unit = 0;
  const auto add = [&](const std::string& name, Role role, const std::vector<std::size_t>& extents) {
    all.push_back({.name = name,
                   .shape = extents,
                   .role = role,
                   .unit = unit,
                   .offset = all.empty() ? 0 : total_size(all),
                   .size = extents.front() * (role == Role::matrix ? extents.back() : 1)});
  };
  const auto add_norm = [&](const std::string& name) {
    add(name + ".weight", Role::gain, {shape.width});
    add(name + ".bias", Role::bias, {shape.width});
  };
  const auto add_linear = [&](const std::string& name, std::size_t outputs, std::size_t inputs) {
    add(name + ".weight", Role::matrix, {outputs, inputs});
    add(name + ".bias", Role::bias, {outputs});
  };

  add("tokens.weight", Role::matrix, {shape.vocabulary, shape.width});
  add("positions.weight", Role::matrix, {shape.positions, shape.width});
  for (std::size_t layer = 0; layer < shape.layers; ++layer) {
    ++unit;
    const std::string block = "blocks." + std::to_string(layer);
    add_norm(block + ".attention.norm");
    add(block + ".attention.in.weight", Role::matrix, {3 * shape.width, shape.width});
    if (is_gpt2) add(block + ".attention.in.bias", Role::bias, {3 * shape.width});
    add_linear(block + ".attention.out", shape.width, shape.width);
    add_norm(block + ".mlp.norm");
    add_linear(block + ".mlp.in", 4 * shape.width, shape.width);
    add_linear(block + ".mlp.out", shape.width, 4 * shape.width);
  }
  ++unit;
  add_norm("head.norm");
  if (!is_gpt2) add_linear("head", shape.vocabulary, shape.width);
  return all;
}

std::vector<Unit> units_of(std::span<const Parameter> parameters) {
  std::vector<Unit> units;
  for (std::size_t tensor = 0; const Parameter& parameter : parameters) {
    if (parameter.unit == units.size()) units.push_back({.first_tensor = tensor, .offset = parameter.offset});
    ++units.back().tensors;
    units.back().size += parameter.size;
    ++tensor;
  }
  return units;
}

std::vector<std::size_t> sizes_of(std::span<const Parameter> parameters) {
  std::vector<std::size_t> sizes(parameters.size());
  std::ranges::transform(parameters, sizes.begin(), &Parameter::size);
  return sizes;
}

void FirstWeights::write(const Parameter& parameter, std::size_t offset, std::span<float> weights) {
  constexpr float kBound = 0.035F;  // for GPT-2's standard deviation of 0.02
  random_.discard(parameter.offset + offset - drawn_);
  drawn_ = parameter.offset + offset + weights.size();
  for (float& weight : weights) {
    const float from_minus_one_to_one = (static_cast<float>(random_() >> 40U) * 0x1p-23F) - 1.0F;
    const float constant = parameter.role == Role::gain ? 1.0F : 0.0F;
    weight = parameter.role == Role::matrix ? kBound * from_minus_one_to_one : constant;
  }
}

}  // namespace gpt
