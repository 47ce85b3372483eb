// A trainer for the outage tests, which mostly sleeps and checks its own result:
//   outage_trainer mirrored|elastic|ps WEIGHTS FOLDER
// It says "ready", waits for the file FOLDER/begin, says "training" after its first step, and ends with "right" once
// FOLDER/finish is there. It says "held" and waits to end its run while FOLDER/hold is there.
// WEIGHTS is the size of the model. An evaluator task says "watching", and "evaluated" if the job ends well.
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <lockstep/roles/evaluator.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <lockstep/strategy/elastic_mirrored.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <lockstep/strategy/one_device.hpp>
#include <lockstep/train/commits.hpp>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t kExamples = 12;
constexpr std::chrono::milliseconds kStepTime{200};

struct Task {
  std::size_t weights;
  std::string folder;

  [[nodiscard]] bool has(const char* file) const { return ::access((folder + "/" + file).c_str(), F_OK) == 0; }
};

void say(const char* line) {
  std::puts(line);
  std::fflush(stdout);
}

void wait_to_begin(const Task& task) {
  say("ready");
  while (!task.has("begin")) std::this_thread::sleep_for(kStepTime);
}

void wait_to_end(const Task& task) {
  if (task.has("hold")) say("held");
  while (task.has("hold")) std::this_thread::sleep_for(kStepTime);
}

/// Small whole numbers, so that every sum is exact.
float gradient_of(std::size_t example, std::size_t weight) { return static_cast<float>(1 + ((example * weight) % 13)); }

/// Every example has counted `epochs` times.
void check(const std::vector<float>& weights, std::uint64_t epochs) {
  for (std::size_t weight = 0; weight < weights.size(); ++weight) {
    float sum = 0;
    for (std::size_t example = 0; example < kExamples; ++example) sum += gradient_of(example, weight);
    if (weights[weight] != sum * static_cast<float>(epochs)) {
      throw std::runtime_error{"weight " + std::to_string(weight) + " is wrong: " + std::to_string(weights[weight])};
    }
  }
  say("right");
}

/// A step is an epoch. An elastic job goes on until all its workers are back.
void train_mirrored(const Task& task, lockstep::Replica auto& replica, int workers) {
  wait_to_begin(task);
  std::vector<float> weights(task.weights);
  std::vector<float> own(task.weights);
  const auto size = static_cast<std::size_t>(replica.size());
  for (auto example = static_cast<std::size_t>(replica.rank()); example < kExamples; example += size) {
    for (std::size_t weight = 0; weight < own.size(); ++weight) own[weight] += gradient_of(example, weight);
  }

  lockstep::Commits commits{{replica, lockstep::TensorList{}.replicated("weights", weights)}};
  const auto resumed = commits.resume();
  std::uint64_t step = resumed ? resumed->step : 0;
  do {
    std::this_thread::sleep_for(kStepTime);
    std::vector<float> gradients = own;
    replica.all_reduce(gradients);
    for (std::size_t weight = 0; weight < weights.size(); ++weight) weights[weight] += gradients[weight];
    if (++step % 2 == 1) commits.commit(step);
    if (step == 1) say("training");
  } while (replica.all_reduce(task.has("finish") ? 1 : 0) < workers);
  wait_to_end(task);
  check(weights, step);
}

/// A small model's epochs would last a minute, but `finish` ends the pauses. A large model's are slow by themselves.
void train_with_servers(const Task& task, const lockstep::Cluster& cluster) {
  const std::uint64_t epochs = task.weights < 100'000 ? 50 : 2;
  const auto add = [](const lockstep::ParameterUpdate& part) {
    for (std::size_t index = 0; index < part.weights.size(); ++index) part.weights[index] += part.gradients[index];
  };
  lockstep::ParameterServer<lockstep::Cpu> strategy{cluster, {.tensors = {{"weights", {task.weights}}}, .update = add}};
  strategy.run([&](auto& servers) {
    wait_to_begin(task);
    std::vector<float> values(task.weights);
    std::uint64_t pushes = 0;
    for (const auto& batch : servers.batches({.size = kExamples, .global_batch = 1}, epochs)) {
      servers.pull(values);
      if (!task.has("finish")) std::this_thread::sleep_for(kStepTime);
      for (std::size_t weight = 0; weight < values.size(); ++weight) {
        values[weight] = gradient_of(batch.indices[0], weight);
      }
      servers.push(values);
      if (++pushes == 1) say("training");
    }
    servers.pull(values);
    wait_to_end(task);
    check(values, epochs);
  });
}

void evaluate(const Task& task, const lockstep::Cluster& cluster) {
  lockstep::Evaluator evaluator{cluster, task.folder + "/checkpoints"};
  lockstep::OneDevice<lockstep::Cpu> alone;
  std::vector<float> weights(1);
  const lockstep::State state{alone.replica(), lockstep::TensorList{}.replicated("weights", weights)};
  say("watching");
  if (!evaluator.next(state)) say("evaluated");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string kind = arguments.size() == 3 ? arguments[0] : "";
  if (kind != "mirrored" && kind != "elastic" && kind != "ps") {
    throw std::runtime_error{"usage: outage_trainer mirrored|elastic|ps WEIGHTS FOLDER"};
  }
  const Task task{std::stoul(arguments[1]), arguments[2]};
  const auto cluster = lockstep::Cluster::from_env();
  const auto train = [&](auto& replica) { train_mirrored(task, replica, cluster.size()); };
  if (cluster.role() == lockstep::Role::evaluator) {
    evaluate(task, cluster);
  } else if (kind == "ps") {
    train_with_servers(task, cluster);
  } else if (kind == "elastic") {
    lockstep::ElasticMirrored<lockstep::Cpu>{cluster}.run(train);
  } else {
    lockstep::MultiWorkerMirrored<lockstep::Cpu>{cluster}.run(train);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
