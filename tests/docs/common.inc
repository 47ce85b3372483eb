// What the blocks of many pages take for granted. Nothing is linked, so declarations are enough.
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <random>
#include <ranges>
#include <span>
#include <string>
#include <vector>

// A real type, so that a fragment is checked without being in a template.
using Replica = lockstep::MultiWorkerMirrored<lockstep::Cpu>::replica_type;
extern Replica& replica;

struct Example {
  std::array<float, 784> pixels;
  int label;
};
using Examples = std::vector<Example>;
extern const Examples examples;

using Indices = std::span<const std::size_t>;
using Batch = lockstep::DataBatch<Example>;
using Data = lockstep::DistributedDataset<Example>;
using Buffer = decltype(lockstep::allocate<float>(replica, 1));

struct Model {
  std::vector<float> weights;

  std::size_t size() const;
  void backward(const Examples& all, Indices chosen, float scale, std::span<float> gradients);
  void backward(std::span<const Example> chosen, float scale, std::span<float> gradients);
  void update(std::span<const float> gradients);
};

extern const int epochs;
void train_on(const Batch& batch);
