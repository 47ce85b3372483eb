// The C++ of the manual as released in commit 7e1f26e, with what each page takes for granted. Programs that follow it
// must keep compiling, so this text never changes. Kernel launches are spelled chevrons(kernel, ...), for a host compiler.

#include <lockstep/lockstep.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <array>
#include <cstddef>
#include <random>
#include <span>
#include <vector>
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <exception>
#include <lockstep/strategy/with_strategy.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/train/tensorboard.hpp>
#include <lockstep/data/tf_example.hpp>
#ifdef LOCKSTEP_MANUAL_WITH_CUDA
#include <lockstep/cuda.hpp>
#endif
#ifdef LOCKSTEP_MANUAL_WITH_LIBTORCH
#include <torch/torch.h>
#include <lockstep/interop/torch.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#endif
#ifdef LOCKSTEP_MANUAL_WITH_MPI
#include <lockstep/interop/mpi.hpp>
#endif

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

namespace page_README {
Examples load();

// README.md#lockstep

template <lockstep::Replica R>
void train(R& replica, const Examples& examples) {
  Model model;
  replica.broadcast(model.weights);                                   // from the chief
  auto gradients = lockstep::allocate<float>(replica, model.size());  // memory that peers can reach
  lockstep::Sampler sampler{replica, {.size = examples.size(), .global_batch = 256, .shuffle_seed = 7}};

  for (int epoch = 0; epoch < 5; ++epoch) {
    for (const auto& batch : sampler.epoch(epoch)) {                  // as many steps on every replica
      model.backward(examples, batch.indices, 1.0F / batch.global_size, gradients);
      replica.all_reduce(gradients);                                  // the sum, in place
      model.update(gradients);
    }
  }
}

int main() {
  const Examples examples = load();
  // Or lockstep::OneDevice<lockstep::Cpu> strategy; or lockstep::Mirrored<lockstep::Cpu> strategy{{.replicas = 4}};
  lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env()};  // any launcher
  strategy.run([&](auto& replica) { train(replica, examples); });
}
}

namespace page_api {
void choose_strategy(const std::string& name) {
  // docs/api.md#strategies
  float train(lockstep::AnyReplica<lockstep::Cpu>& replica);  // needs only <lockstep/core/any_replica.hpp> and cpu/cpu.hpp

  std::vector<float> losses = lockstep::with_strategy<lockstep::Cpu>(name, train);  // "single", "mirror" or "multi"
}

void evaluate(const Model& model);

void long_section(const Model& model) {
  // docs/api.md#time-limits
  if (replica.is_chief()) {
    const lockstep::ProgressLimit limit{replica, std::chrono::hours{2}};  // for the whole job, while it lives
    evaluate(model);
  }
  replica.barrier();
}
}

namespace page_buckets {
extern const std::vector<std::size_t> sizes;

struct LayeredModel {
  void forward(const Batch& batch);
  void backward(std::size_t layer, std::span<float> gradient);
  void update(std::span<const float> gradients);
};

void loop(Data& data, LayeredModel& model) {
  // docs/buckets.md#gradientbuckets
  lockstep::GradientBuckets<float> gradients{replica, sizes};  // a tensor for each size, in the order of the forward pass
  for (const auto& batch : data) {
    model.forward(batch);
    for (std::size_t layer = gradients.size(); layer-- > 0;) {
      model.backward(layer, gradients[layer]);
      gradients.ready(layer);                                  // a full bucket starts, and backward goes on
    }
    gradients.wait();
    model.update(gradients.flat());
  }
}

void add_gradients(const lockstep::MicroBatch<Example>& micro, lockstep::GradientBuckets<float>& gradients);

void accumulate(const Batch& batch, lockstep::GradientBuckets<float>& gradients) {
  // docs/buckets.md#accumulation
  for (const auto& micro : batch.micro_batches()) {
    gradients.accumulate(!micro.is_last);  // while on, ready() sends nothing
    add_gradients(micro, gradients);       // adds to the tensors, and calls ready() as before
  }
  gradients.wait();
}

void compress() {
  // docs/buckets.md#slow-links
  lockstep::GradientBuckets<float, lockstep::Cpu, lockstep::Wire::int8> gradients{replica, sizes};
}

void compute_something_else();

void start(std::vector<float>& biases, std::vector<float>& weights) {
  // docs/buckets.md#starting-calls-yourself
  lockstep::CallGroup group;                                      // build it once
  group.all_reduce(biases).reduce_scatter(weights);               // also reduce, broadcast and all_gather_in_place

  auto pending = replica.start(group);                            // returns at once
  compute_something_else();
  pending.wait();
}
}

namespace page_checkpoints {
void loop(Data& data, std::vector<float>& weights, std::vector<float>& velocity,
          const lockstep::ShardedUpdate<float>& update, std::mt19937& generator) {
  // docs/checkpoints.md#state-and-checkpoints
  lockstep::TensorList tensors;
  tensors.replicated("weights", weights, {784, 10})
      .sliced("velocity", velocity, update.slice())
      .own("dropout", generator);
  const lockstep::State state{replica, tensors};            // all replicas now have the chief's weights

  lockstep::Checkpoints checkpoints{state, "runs/first"};
  if (const auto saved = checkpoints.restore()) data.restore(saved->position);
  for (const auto& batch : data.repeat(epochs)) {
    train_on(batch);
    const lockstep::DataPosition position = data.position();
    if (position.global_step % 1000 == 0) checkpoints.save(position.global_step, position);
  }
}

void fine_tune(const lockstep::State& state, lockstep::Checkpoints& checkpoints) {
  // docs/checkpoints.md#fine-tuning
  if (!checkpoints.restore()) {
    lockstep::load_tensors(state, "model.safetensors", {.name_in_file = [](const std::string& name) { return "model." + name; }});
  }
}

int stop(Data& data, lockstep::Checkpoints& checkpoints, int step) {
  // docs/checkpoints.md#pre-emption
  const lockstep::Preemption preemption;  // until this ends, SIGTERM and SIGUSR1 only set a flag
  // ... and after each step:
  if (preemption.requested(replica)) {    // collective, so all stop at the same step
    checkpoints.save(step, data.position());
    checkpoints.wait();
    return lockstep::Preemption::exit_status;  // 75, for main to return
  }
}
}

namespace page_data {
Example parse(std::span<const std::byte> record);

void loop(Model& model, Buffer& gradients) {
  // docs/data.md#data-sets

  auto data = lockstep::distribute(replica, lockstep::tfrecord_files("train-*.tfrecord"),
                                   {.global_batch = 256, .shuffle_seed = 7, .prefetch = 2}, parse);  // parse is optional
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (const auto& batch : data) {  // each loop is the next epoch
      model.backward(batch.examples, 1.0F / batch.global_size, gradients);
      replica.all_reduce(gradients);
      model.update(gradients);
    }
  }
}

void resume(Data& data, lockstep::Checkpoints& checkpoints, const lockstep::DataPosition& saved, int steps_left) {
  // docs/data.md#counting-steps-and-resuming
  data.restore(saved);  // a DataPosition; or data.seek(step)
  for (const auto& batch : data.repeat() | std::views::take(steps_left)) {
    train_on(batch);
    if (batch.global_step % 1000 == 0) checkpoints.save(data.position().global_step, data.position());
  }
}

using Window = std::span<const std::uint16_t>;

struct LanguageModel {
  void accumulate(std::span<const Window> windows, std::size_t valid, float scale);
};

void pad(const lockstep::MappedRecords<std::uint16_t>& windows, LanguageModel& model, Buffer& gradients) {
  // docs/data.md#fixed-shapes
  auto data = lockstep::distribute(replica, windows, {.global_batch = 512, .micro_batch = 16});
  data.pad_with(windows[0]);  // optional: every micro-batch then has exactly 16
  for (const auto& batch : data) {
    for (const auto& micro : batch.micro_batches()) model.accumulate(micro.examples, micro.valid, 1.0F / batch.global_size);
    replica.all_reduce(gradients);
  }
}

#ifdef LOCKSTEP_MANUAL_WITH_CUDA

__global__ void forward(const std::uint16_t* tokens, std::size_t count);

void upload(lockstep::MultiWorkerMirrored<lockstep::Cuda>::replica_type& replica,
            lockstep::DistributedDataset<Window>& data, cudaStream_t stream, int context, dim3 blocks, dim3 threads) {
  // docs/data.md#on-a-gpu
  data.prefetch_to_device(replica, stream, context + 1);  // the values in each example, unless its type says
  for (const auto& batch : data) chevrons(forward, blocks, threads, 0, stream)(batch.on_device.data(), batch.valid);
}
#endif
}

namespace page_elastic {
void job() {
  // docs/elastic.md#elastic-training
  lockstep::ElasticMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env(), {.min_workers = 2}};
  strategy.run([&](auto& replica) {  // called again in each new group
    Model model;
    const lockstep::State state{replica, lockstep::TensorList{}.replicated("weights", model.weights)};
    auto data = lockstep::distribute(replica, examples, {.global_batch = 256, .shuffle_seed = 7});

    lockstep::Commits commits{state};
    if (const auto resumed = commits.resume()) data.restore(resumed->position);
    for (const auto& batch : data.repeat(epochs)) {
      train_on(batch);
      const lockstep::DataPosition position = data.position();
      if (position.global_step % 10 == 0) commits.commit(position.global_step, position);
    }
  });
}
}

namespace page_gpu {
#ifdef LOCKSTEP_MANUAL_WITH_CUDA
__global__ void backward(const float* weights, float* gradients);
__global__ void update(float* weights, const float* gradients);

extern const dim3 grid, block;
extern const int steps;
extern const std::size_t count;
extern cudaStream_t stream;
extern float *weights, *gradients, loss;

// docs/gpu.md#gpus

template <lockstep::Replica R>
void train(R& replica) {                       // the replica's GPU is current on this thread
  // ... cudaMalloc, and a stream of your own ...
  for (int step = 0; step < steps; ++step) {
    chevrons(backward, grid, block, 0, stream)(weights, gradients);
    replica.all_reduce(lockstep::device_span(gradients, count), stream);  // enqueued; the host goes on
    chevrons(update, grid, block, 0, stream)(weights, gradients);
  }
  replica.synchronize(stream);                 // throws if the job has failed
  loss = replica.all_reduce(loss, lockstep::mean);  // host values work too
}

int main() {
  lockstep::MultiWorkerMirrored<lockstep::Cuda> strategy{lockstep::Cluster::from_env()};
  strategy.run([](auto& replica) { train(replica); });
}

void group(lockstep::MultiWorkerMirrored<lockstep::Cuda>::replica_type& replica,
           lockstep::DeviceSpan<float> weight_gradients, lockstep::DeviceSpan<float> bias_gradients) {
  // docs/gpu.md#collectives
  lockstep::CallGroup layer;                             // build it once
  layer.all_reduce(weight_gradients).all_reduce(bias_gradients, lockstep::mean);

  auto pending = replica.start(layer, stream);           // after what the stream holds, which goes on
  // ... enqueue the backward pass of the next layer ...
  pending.wait(stream);                                  // the stream waits; the host does not
}
#endif
}

namespace page_guide {
// docs/guide.md#the-trainer

struct Example {
  float x, y;
};

inline std::vector<Example> load() {  // points on y = 3x + 2
  std::vector<Example> examples;
  for (int i = -500; i < 500; ++i) examples.push_back({i / 500.0F, 3 * (i / 500.0F) + 2});
  return examples;
}

struct Model {
  std::array<float, 2> weights;  // the slope and the offset

  Model() {
    std::random_device random;
    for (float& weight : weights) weight = std::uniform_real_distribution<float>{-1, 1}(random);
  }

  // Sets `gradients` to `scale` times their sum over the chosen examples. Returns the sum of the losses.
  float backward(const std::vector<Example>& examples, std::span<const std::size_t> chosen, float scale,
                 std::span<float> gradients) const {
    float loss = gradients[0] = gradients[1] = 0;
    for (const std::size_t i : chosen) {
      const float error = weights[0] * examples[i].x + weights[1] - examples[i].y;
      loss += error * error / 2;
      gradients[0] += scale * error * examples[i].x;
      gradients[1] += scale * error;
    }
    return loss;
  }

  void update(std::span<const float> gradients) {
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= 0.3F * gradients[i];
  }
};

namespace plain {
// docs/guide.md#the-trainer

int main() {
  const std::vector<Example> examples = load();
  Model model;
  std::vector<float> gradients(model.weights.size());
  std::vector<std::size_t> order(examples.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random{7};

  for (int epoch = 0; epoch < 5; ++epoch) {
    std::ranges::shuffle(order, random);
    float loss = 0;
    for (std::size_t first = 0; first < order.size(); first += 64) {
      const auto batch = std::span{order}.subspan(first, std::min<std::size_t>(64, order.size() - first));
      loss += model.backward(examples, batch, 1.0F / batch.size(), gradients);
      model.update(gradients);
    }
    std::printf("epoch %d: loss %.6f\n", epoch, loss / examples.size());
  }
}
}

namespace first_step {
// docs/guide.md#1-pick-a-strategy

template <lockstep::Replica R>
void train(R& replica, const std::vector<Example>& examples) {
  // the model and the loop
}

int main() {
  const std::vector<Example> examples = load();
  lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env()};
  strategy.run([&](auto& replica) { train(replica, examples); });
}
}

void steps(const std::vector<Example>& examples, Model& model) {
  // docs/guide.md#2-start-from-the-same-weights
  replica.broadcast(model.weights);
  // docs/guide.md#3-deal-out-the-examples
  const lockstep::Sampler sampler{replica, {.size = examples.size(), .global_batch = 64, .shuffle_seed = 7}};
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (const auto& batch : sampler.epoch(epoch)) {
      // batch.indices are this replica's examples
    }
  }
}

void step(const std::vector<Example>& examples, Model& model, const lockstep::Batch& batch, Buffer& gradients,
          float loss, int epoch) {
  // docs/guide.md#4-scale-by-the-global-batch
  loss += model.backward(examples, batch.indices, 1.0F / batch.global_size, gradients);
  // docs/guide.md#5-sum-the-gradients
  replica.all_reduce(gradients);
  model.update(gradients);
  // docs/guide.md#6-print-on-the-chief
  loss = replica.all_reduce(loss);
  if (replica.is_chief()) std::printf("epoch %d: loss %.6f\n", epoch, loss / examples.size());
}

void resume(Model& model, const lockstep::Sampler& sampler) {
  // docs/guide.md#7-save-and-resume
  const lockstep::State state{replica, lockstep::TensorList{}.replicated("weights", model.weights)};
  lockstep::Checkpoints checkpoints{state, "checkpoints"};
  const auto saved = checkpoints.restore();  // nothing in the first run

  for (std::size_t epoch = saved ? saved->position.epoch : 0; epoch < 5; ++epoch) {
    // the epoch's steps
    checkpoints.save((epoch + 1) * sampler.steps_per_epoch(), {.epoch = epoch + 1});
  }
}

namespace finished {
// docs/guide.md#the-finished-program

template <lockstep::Replica R>
void train(R& replica, const std::vector<Example>& examples) {
  Model model;
  auto gradients = lockstep::allocate<float>(replica, model.weights.size());
  const lockstep::Sampler sampler{replica, {.size = examples.size(), .global_batch = 64, .shuffle_seed = 7}};

  const lockstep::State state{replica, lockstep::TensorList{}.replicated("weights", model.weights)};
  lockstep::Checkpoints checkpoints{state, "checkpoints"};
  const auto saved = checkpoints.restore();

  for (std::size_t epoch = saved ? saved->position.epoch : 0; epoch < 5; ++epoch) {
    float loss = 0;
    for (const auto& batch : sampler.epoch(epoch)) {
      loss += model.backward(examples, batch.indices, 1.0F / batch.global_size, gradients);
      replica.all_reduce(gradients);
      model.update(gradients);
    }
    loss = replica.all_reduce(loss);
    if (replica.is_chief()) std::printf("epoch %zu: loss %.6f\n", epoch, loss / examples.size());
    checkpoints.save((epoch + 1) * sampler.steps_per_epoch(), {.epoch = epoch + 1});
  }
  std::printf("replica %d: y = %.2f x + %.2f\n", replica.rank(), model.weights[0], model.weights[1]);
}

int main() try {
  const std::vector<Example> examples = load();
  lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env()};
  strategy.run([&](auto& replica) { train(replica, examples); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());  // a lost worker is named here
  return 1;
}
}
}

namespace page_install {
namespace once {
// docs/install.md#rebuilding-quickly
// main.cpp, compiled once

void train(lockstep::AnyReplica<lockstep::Cpu>& replica);

int main(int argc, char** argv) { lockstep::with_strategy<lockstep::Cpu>(argc > 1 ? argv[1] : "multi", train); }
}

namespace often {
// docs/install.md#rebuilding-quickly
// train.cpp, compiled at every edit

void train(lockstep::AnyReplica<lockstep::Cpu>& replica) { replica.barrier(); }
}
}

namespace page_libtorch {
#ifdef LOCKSTEP_MANUAL_WITH_LIBTORCH
// docs/libtorch.md#libtorch

int main() {
  lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env()};
  torch::nn::Sequential model{torch::nn::Flatten{}, torch::nn::Linear{784, 10}};
  lockstep::TorchDataParallel parallel{strategy.replica(), model};  // all now have the chief's weights
  torch::optim::SGD optimizer{model->parameters(), 0.05};

  auto dataset = torch::data::datasets::MNIST{"data"}.map(torch::data::transforms::Stack<>{});
  lockstep::TorchSampler sampler{strategy.replica(), {.size = *dataset.size(), .global_batch = 256, .shuffle_seed = 7}};
  auto loader = torch::data::make_data_loader(std::move(dataset), sampler, {});

  for (int epoch = 0; epoch < 5; ++epoch) {
    for (std::size_t step = sampler.first_step(); auto& batch : *loader) {
      optimizer.zero_grad();
      auto loss = torch::nn::functional::cross_entropy(model->forward(batch.data), batch.target);
      (loss * sampler.weight(step++)).backward();
      optimizer.step();
    }
  }
}
#endif
}

namespace page_mpi {
#ifdef LOCKSTEP_MANUAL_WITH_MPI
void train(lockstep::AnyReplica<lockstep::Cpu> replica);

// docs/mpi.md#over-mpi

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  try {
    lockstep::MpiMirrored<lockstep::Cpu> strategy{MPI_COMM_WORLD};
    strategy.run([](auto& replica) { train(replica); });
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);  // MPI_Finalize would wait for a rank that is stuck
  }
  MPI_Finalize();
}
#endif
}

namespace page_parameter_server {
void backward(std::span<const float> weights, const Examples& all, Indices chosen, float scale,
              std::span<float> gradients);

void job() {
  // docs/parameter-server.md#parameter-servers-and-evaluators
  const auto sgd = [](const lockstep::ParameterUpdate& part) {  // on a ps task
    for (std::size_t i = 0; i < part.weights.size(); ++i) part.weights[i] -= 0.1F * part.gradients[i];
  };
  lockstep::ParameterServer<lockstep::Cpu> strategy{
      lockstep::Cluster::from_env(), {.tensors = {{"w", {784, 10}}, {"b", {10}}}, .update = sgd, .checkpoints = "runs/a"}};

  strategy.run([&](auto& servers) {  // only on workers
    std::vector<float> weights(7850), gradients(7850);
    for (const auto& batch : servers.batches({.size = examples.size(), .global_batch = 256, .shuffle_seed = 7}, epochs)) {
      servers.pull(weights);
      backward(weights, examples, batch.indices, 1.0F / batch.global_size, gradients);
      servers.push(gradients);
    }
  });
}

double accuracy(std::span<const float> weights);
void report(std::uint64_t step, double accuracy);

int evaluate(const lockstep::Cluster& cluster, std::vector<float>& w) {
  // docs/parameter-server.md#the-evaluator
  if (cluster.role() == lockstep::Role::evaluator) {
    lockstep::Evaluator evaluator{cluster, "runs/a"};
    lockstep::OneDevice<lockstep::Cpu> alone{{.trace = ""}};  // or Cuda, or Mirrored; LOCKSTEP_TRACE is the chief's file
    const lockstep::State state{alone.replica(), lockstep::TensorList{}.replicated("w", w, {784, 10})};
    while (const auto saved = evaluator.next(state)) report(saved->step, accuracy(w));
    return 0;
  }
}
}

namespace page_profiling {
void plot(float loss, int step) {
  // docs/profiling.md#tensorboard

  lockstep::TensorBoardWriter board{replica, "runs/first"};  // creates the folders
  board.scalar("loss", loss, step);
}

struct BatchModel {
  void backward(const Batch& batch);
};

void trace(BatchModel& model, const Batch& batch) {
  // docs/profiling.md#the-trace
  {
    const lockstep::TraceSpan span{replica, "backward"};
    model.backward(batch);
  }
}
}

namespace page_records {

void use(std::span<const std::byte> record);

void read() {
  // docs/records.md#reading-a-tfrecord-file
  for (std::span<const std::byte> record : lockstep::TfRecordReader{"train-00000.tfrecord"}) use(record);
}

void write(const std::vector<std::string>& records) {
  // docs/records.md#writing-a-tfrecord-file
  lockstep::TfRecordWriter writer{"train-00000.tfrecord", {.compression = lockstep::TfRecordCompression::gzip}};
  for (const auto& record : records) writer.write(record);  // std::span<const std::byte> or std::string_view
  writer.close();
}

void index() {
  // docs/records.md#random-access-to-tfrecord-files
  const lockstep::TfRecordIndex records{"train-*.tfrecord"};
  std::vector<std::byte> last = records[records.size() - 1];
}

void map(std::size_t context, std::size_t index) {
  // docs/records.md#fixed-size-records-and-token-files
  const lockstep::MappedRecords<std::uint16_t> windows{
      "fineweb_train_*.bin", {.header_bytes = 1024, .window = context + 1, .stride = context, .drop_tail = true}};
  const auto inputs = windows[index].first(context);
  const auto targets = windows[index].last(context);
}

void build(std::span<const std::byte> pixels) {
  // docs/records.md#tftrainexample
  const std::vector<std::byte> record = lockstep::TfExampleBuilder{}
                                            .add_bytes("image", pixels)
                                            .add_int64s("label", {3})
                                            .add_floats("box", {0.1F, 0.2F, 0.8F, 0.9F})
                                            .build();

  const lockstep::TfExample example{record};
  const std::span<const std::byte> image = example["image"].as_bytes();
  const std::int64_t label = example["label"].as_int64();
  std::array<float, 4> box{};
  example["box"].copy_to(box);
}
}

namespace page_reproducible {
struct DropoutModel {
  std::size_t size() const;
  double backward(std::span<const Example> chosen, float scale, lockstep::Philox& random, std::span<float> gradients);
  void update(std::span<const float> gradients);
};

void report(double loss);

void loop(DropoutModel& model, std::uint64_t seed) {
  // docs/reproducible.md#reproducible-mode
  const lockstep::LogicalShards shards;  // 8; or {12}
  auto data = lockstep::distribute(replica, examples, {.global_batch = 256, .shuffle_seed = seed, .reproducible = shards});
  lockstep::ReproducibleSum<float> gradients{replica, model.size(), shards};
  lockstep::ReproducibleSum<double> loss{replica, 1, shards};

  for (const auto& batch : data) {
    for (const auto& micro : batch.micro_batches()) {  // this replica's shards, empty ones too
      lockstep::Philox random{seed, batch.global_step, micro.shard};
      const auto term = gradients.term(micro.shard);   // zeroes, to add to or write over
      loss.term(micro.shard)[0] = model.backward(micro.examples, 1.0F / batch.global_size, random, term);
    }
    model.update(gradients.all_reduce());
    report(loss.all_reduce()[0] / batch.global_size);
  }
}
}

namespace page_sampler {
void loop(Model& model, Buffer& gradients) {
  // docs/sampler.md#sampler
  lockstep::Sampler sampler{replica, {.size = examples.size(), .global_batch = 256, .shuffle_seed = 7}};
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (const auto& batch : sampler.epoch(epoch)) {
      model.backward(examples, batch.indices, 1.0F / static_cast<float>(batch.global_size), gradients);
      replica.all_reduce(gradients);
      model.update(gradients);
    }
  }
}
}

namespace page_training {
void backward(const Batch& batch, lockstep::GradientBuckets<float>& gradients);
void adam(std::span<float> weights, std::span<const float> gradients, float* m, float* v);

void shard(const Batch& batch, const std::vector<std::size_t>& sizes, std::vector<float>& weights) {
  // docs/training.md#the-sharded-update
  lockstep::GradientBuckets<float> gradients{replica, sizes};
  lockstep::ShardedUpdate<float> update{replica, weights, gradients};
  std::vector<float> m(update.shard_size()), v(update.shard_size());

  backward(batch, gradients);  // calls ready(), so buckets are reduce-scattered meanwhile
  update.reduce();             // in place of gradients.wait()
  lockstep::clip_by_global_norm(replica, update, 1.0);
  update.apply([&](const auto& part) { adam(part.weights, part.gradients, &m[part.place], &v[part.place]); });
}

void backward(const Batch& batch, double scale, std::span<float> gradients);
void update(std::span<float> weights, std::span<const float> gradients);

void scale(const Batch& batch, std::vector<float>& weights, Buffer& gradients) {
  // docs/training.md#loss-scaling
  lockstep::LossScaler scaler;  // tensors.replicated("loss_scale", scaler.state()) saves it
  backward(batch, scaler.scale() / batch.global_size, gradients);
  scaler.inspect(replica, gradients);  // before the sum hides whose NaN it was
  replica.all_reduce(gradients);
  if (const lockstep::Verdict verdict = scaler.unscale(replica, gradients)) update(weights, gradients);
}

void measure(const Batch& batch, float batch_loss) {
  // docs/training.md#metrics
  lockstep::Metric loss{lockstep::mean};        // or sum, min, max
  loss.add(batch_loss, batch.examples.size());  // local; a weight of 0 counts for nothing
  const double epoch_loss = loss.read(replica); // collective
  loss.reset();
}

void backward(const Batch& batch, std::span<float> table_gradient);
void update_row(std::size_t row);

void embed(const Batch& batch, std::vector<float>& table_gradient, std::size_t width, const std::vector<int>& tokens) {
  // docs/training.md#sparse-rows
  lockstep::SparseRows<float> sparse{replica, table_gradient, width};
  backward(batch, table_gradient);  // adds to the rows of this replica's tokens
  for (const std::size_t row : sparse.all_reduce(tokens)) update_row(row);
  sparse.clear();                   // zeroes those rows again
}
}
