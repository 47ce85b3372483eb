// The modules that the wrapper is tried on, and ways to look at them.
#pragma once

#include <torch/torch.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/interop/torch.hpp>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

namespace lockstep::test {

namespace nn = torch::nn;

inline std::mutex generator;  // threads share LibTorch's

template <class Make>
auto seeded(int seed, const Make& make) {
  const std::scoped_lock lock{generator};
  torch::manual_seed(static_cast<std::uint64_t>(seed));
  return make();
}

inline nn::Linear linear(int seed, std::int64_t outputs = 2) {
  return seeded(seed, [&] { return nn::Linear{3, outputs}; });
}

template <Device D>
nn::Linear linear_on(AnyReplica<D>& replica, std::int64_t outputs = 2) {
  nn::Linear layer = linear(0, outputs);
  layer->to(detail::torch_device_of(replica));
  return layer;
}

/// A channels-last convolution, a tied weight, a frozen layer, a double, and a layer that is never used.
struct Network : nn::Module {
  Network() {
    convolution->weight.set_data(convolution->weight.detach().contiguous(torch::MemoryFormat::ChannelsLast));
    register_parameter("tied", hidden->weight);
    frozen->weight.requires_grad_(false);
  }

  torch::Tensor loss(const torch::Tensor& images, const torch::Tensor& labels) {
    const torch::Device device = temperature.device();
    const torch::Tensor features = torch::tanh(frozen(convolution(images.to(device)).flatten(1)));
    const torch::Tensor twice = torch::tanh(hidden(torch::tanh(hidden(features))));
    return nn::functional::cross_entropy(output(twice) * temperature.to(torch::kFloat), labels.to(device));
  }

  nn::Conv2d convolution = register_module("convolution", nn::Conv2d{2, 4, 3});
  nn::Linear frozen = register_module("frozen", nn::Linear{36, 32});
  nn::Linear idle = register_module("idle", nn::Linear{5, 5});
  nn::Linear hidden = register_module("hidden", nn::Linear{32, 32});
  torch::Tensor temperature = register_parameter("temperature", torch::rand({1}, torch::kDouble) + 1);
  nn::Linear output = register_module("output", nn::Linear{32, 3});
};

struct Points : torch::data::datasets::Dataset<Points> {
  torch::data::Example<> get(std::size_t index) override {
    return {images[static_cast<std::int64_t>(index)], labels[static_cast<std::int64_t>(index)]};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 100; }

  torch::Tensor images = torch::randn({100, 2, 5, 5});
  torch::Tensor labels = images.flatten(1).slice(1, 0, 3).argmax(1);
};

inline double distance(const nn::Module& one, const nn::Module& other) {
  double most = 0;
  const auto others = other.parameters();
  for (std::size_t index = 0; const torch::Tensor& own : one.parameters()) {
    const double here = (own - others[index++]).abs().max().item<double>();
    if (!(here <= most)) most = here;
  }
  return most;
}

template <Device D>
bool is_same_everywhere(AnyReplica<D>& replica, const torch::Tensor& tensor) {
  const torch::Tensor own = tensor.detach().to(torch::kCPU, torch::kDouble).contiguous();
  const torch::Tensor chief = own.clone();
  replica.broadcast(std::span{chief.data_ptr<double>(), static_cast<std::size_t>(chief.numel())});
  return own.equal(chief);
}

/// Gives each weight of `layer` a gradient of `value`.
inline void backward(nn::Linear& layer, double value) { (layer->weight.sum() * value).backward(); }
inline bool is_all(const torch::Tensor& tensor, double value) {
  return tensor.defined() && tensor.eq(value).all().item<bool>();
}

/// Runs `inside` in the middle of the backward pass of what it returns.
inline torch::Tensor with_interlude(const torch::Tensor& tensor, const std::function<void()>& inside) {
  torch::Tensor copy = tensor * 1;
  copy.register_hook([inside](const torch::Tensor& /*gradient*/) {
    const torch::AutoGradMode recording{true};
    inside();
  });
  return copy;
}

using Block = std::function<torch::Tensor(const torch::Tensor&)>;

/// Keeps none of a block's activations, and runs it again in a `backward()` inside the outer one.
struct Recomputed : torch::autograd::Function<Recomputed> {
  struct Held : torch::CustomClassHolder {
    Block block;
  };

  static torch::Tensor forward(torch::autograd::AutogradContext* context, const torch::Tensor& input, Block block) {
    const auto held = c10::make_intrusive<Held>();
    held->block = std::move(block);
    context->saved_data["block"] = c10::IValue::make_capsule(held);
    context->save_for_backward({input});
    return held->block(input);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const torch::AutoGradMode recording{true};
    const torch::Tensor input = context->get_saved_variables().front().detach().requires_grad_();
    const auto held = c10::static_intrusive_pointer_cast<Held>(context->saved_data["block"].toCapsule());
    held->block(input).backward(gradients.front());
    return {input.grad(), {}};
  }
};

/// Values that depend only on the arguments, whatever other threads draw.
inline torch::Tensor pattern(torch::IntArrayRef shape, int seed) {
  return torch::arange(c10::multiply_integers(shape)).square().mul(0.37).add(seed).sin().view(shape);
}

/// Whether the same parameters of both have gradients, and those are close.
inline bool has_gradients_of(const nn::Module& one, const nn::Module& other) {
  const auto others = other.parameters();
  return std::ranges::equal(one.parameters(), others, [](const torch::Tensor& own, const torch::Tensor& theirs) {
    if (!own.grad().defined() || !theirs.grad().defined()) return own.grad().defined() == theirs.grad().defined();
    return own.grad().allclose(theirs.grad(), 1e-4, 1e-5);
  });
}

}  // namespace lockstep::test
