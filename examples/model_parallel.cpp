// Tensor and pipeline parallelism from groups and messages alone. `lockstep-run -n 4 model_parallel` trains on a 2 by 2
// mesh, where each worker holds a quarter of the weights; `model_parallel` alone trains the same model on one device.
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <lockstep/lockstep.hpp>
#include <ranges>
#include <utility>
#include <vector>

namespace {

using Values = std::vector<float>;
using Group = lockstep::Group<lockstep::Cpu>;

constexpr int kBlocks = 2;
constexpr std::size_t kWidth = 8;
constexpr std::size_t kHidden = 32;
constexpr std::size_t kExamples = 16;  // a step's, which go down the pipeline one by one
constexpr int kSteps = 200;
constexpr float kRate = 0.05F;

float noise(std::size_t index) { return std::sin(static_cast<float>(index * index % 1009)); }

/// A residual block, x + B tanh(A x). Each replica of `tensor` has some hidden units: rows of A, and columns of B.
class Block {
 public:
  Block(Group& tensor, int number) : tensor_{&tensor}, units_{tensor.shard_of(kHidden)} {
    const std::size_t first = ((static_cast<std::size_t>(number) * kHidden) + units_.offset) * kWidth;
    for (std::size_t index = first; index < first + (units_.count * kWidth); ++index) {
      a_.push_back(0.4F * noise(2 * index));
      b_.push_back(0.1F * noise((2 * index) + 1));
    }
    a_gradient_ = b_gradient_ = Values(a_.size());
  }

  void forward(Values& x, std::size_t example) {
    inputs_[example] = x;
    Values y(kWidth);
    for (std::size_t unit = 0; unit < units_.count; ++unit) {
      const float h = hidden(unit, x);
      for (std::size_t i = 0; i < kWidth; ++i) y[i] += b_[(unit * kWidth) + i] * h;
    }
    add_over_units(y, x);
  }

  /// Turns the gradient of its output into that of its input.
  void backward(Values& gradient, std::size_t example) {
    const Values& x = inputs_[example];
    Values dx(kWidth);
    for (std::size_t unit = 0; unit < units_.count; ++unit) {
      const std::size_t row = unit * kWidth;
      const float h = hidden(unit, x);
      float dh = 0;
      for (std::size_t i = 0; i < kWidth; ++i) dh += b_[row + i] * gradient[i] * (1 - (h * h));
      for (std::size_t i = 0; i < kWidth; ++i) {
        b_gradient_[row + i] += gradient[i] * h;
        a_gradient_[row + i] += dh * x[i];
        dx[i] += dh * a_[row + i];
      }
    }
    add_over_units(dx, gradient);
  }

  void update() {
    for (std::size_t index = 0; index < a_.size(); ++index) {
      a_[index] -= kRate * std::exchange(a_gradient_[index], 0.F);
      b_[index] -= kRate * std::exchange(b_gradient_[index], 0.F);
    }
  }

 private:
  [[nodiscard]] float hidden(std::size_t unit, const Values& x) const {
    float sum = 0;
    for (std::size_t i = 0; i < kWidth; ++i) sum += a_[(unit * kWidth) + i] * x[i];
    return std::tanh(sum);
  }

  /// All that tensor parallelism needs: one sum in each direction.
  void add_over_units(Values& partial, Values& total) {
    tensor_->all_reduce(partial);
    for (std::size_t i = 0; i < kWidth; ++i) total[i] += partial[i];
  }

  Group* tensor_;
  lockstep::Shard units_;
  Values a_, b_, a_gradient_, b_gradient_;
  std::vector<Values> inputs_{kExamples};
};

Values input_of(std::size_t example) {
  Values x(kWidth);
  for (std::size_t i = 0; i < kWidth; ++i) x[i] = noise(5000 + (example * kWidth) + i);
  return x;
}

/// The model is to reverse its input. Replaces `output` with the loss's gradient, and returns the loss.
float loss_of(Values& output, std::size_t example) {
  const Values x = input_of(example);
  float loss = 0;
  for (std::size_t i = 0; i < kWidth; ++i) {
    const float error = output[i] - x[kWidth - 1 - i];
    loss += error * error / (2 * kExamples);
    output[i] = error / kExamples;
  }
  return loss;
}

/// All examples forward, and then all backward. A stage works on one while the next stage has the one before.
float step(Group& pipeline, std::vector<Block>& blocks) {
  const int last = pipeline.size() - 1;
  const int before = pipeline.rank() > 0 ? pipeline.rank() - 1 : lockstep::nobody;
  const int after = pipeline.rank() < last ? pipeline.rank() + 1 : lockstep::nobody;
  std::vector<Values> flowing(kExamples);
  float loss = 0;
  for (std::size_t example = 0; example < kExamples; ++example) {
    Values& x = flowing[example] = input_of(example);
    pipeline.receive(x, before);
    for (Block& block : blocks) block.forward(x, example);
    pipeline.send(x, after);
    if (after == lockstep::nobody) loss += loss_of(x, example);
  }
  for (std::size_t example = 0; example < kExamples; ++example) {
    pipeline.receive(flowing[example], after);
    for (Block& block : blocks | std::views::reverse) block.backward(flowing[example], example);
    pipeline.send(flowing[example], before);
  }
  for (Block& block : blocks) block.update();
  return pipeline.broadcast(loss, last);
}

}  // namespace

int main() {
  try {
    lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env()};
    strategy.run([](auto& replica) {
      const int stages = replica.size() % kBlocks == 0 ? kBlocks : 1;
      auto [pipeline, tensor] = lockstep::mesh(replica, {{"pipeline", stages}, {"tensor", -1}});
      std::vector<Block> blocks;
      for (int number = 0; number < kBlocks; ++number) {
        if (number * stages / kBlocks == pipeline.rank()) blocks.emplace_back(tensor, number);
      }
      for (int index = 0; index <= kSteps; ++index) {
        const auto loss = static_cast<double>(step(pipeline, blocks));
        if (replica.is_chief() && index % 50 == 0) std::printf("step %d: loss %.7f\n", index, loss);
      }
    });
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
