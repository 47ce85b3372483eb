#include "cuda/support/training_step.hpp"

#include <doctest/doctest.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <lockstep/train/clipping.hpp>
#include <new>
#include <optional>
#include <thread>
#include <utility>

#include "support/checks.hpp"

namespace lockstep::test {
namespace {

constexpr double kLossScale = 4;
constexpr double kMaxNorm = 1;

float offset_at(std::size_t place, int rank) {
  return static_cast<float>((place % 251) + 1) / 64 + static_cast<float>(rank);
}

std::vector<float> offsets_of(std::size_t count, int rank) {
  std::vector<float> offsets(count);
  for (std::size_t place = 0; place < count; ++place) offsets[place] = offset_at(place, rank);
  return offsets;
}

}  // namespace

Sizes gpt2_sizes(std::size_t width, std::size_t tokens, std::size_t places) {
  const std::size_t square = width * width;
  Sizes sizes{tokens * width, places * width};
  for (int layer = 0; layer < 12; ++layer) {
    sizes.insert(sizes.end(), {width, width, 3 * square, 3 * width, square, width, width, width, 4 * square, 4 * width,
                               4 * square, width});
  }
  sizes.insert(sizes.end(), {width, width});
  return sizes;
}

std::vector<Sizes> small_models() { return {gpt2_sizes(6, 785, 16), {10, 0, 1, 4099, 7, 12'289, 3, 127, 129, 1021}}; }

TrainingStep::TrainingStep(GpuReplica& replica, const Sizes& sizes, const BucketOptions& options)
    : replica_{&replica},
      gradients_{replica, sizes, options, stream()},
      weights_{allocate<float>(replica, gradients_.flat().size())},
      offsets_{upload(replica, offsets_of(weights_.size(), replica.rank()))},
      norm_{allocate<double>(replica, 1)},
      update_{replica, weights_, gradients_},
      scaler_{replica, {.initial_scale = kLossScale}},
      is_mean_{options.op == mean} {}

void TrainingStep::enqueue() {
  Cuda& device = replica_->device();
  for (std::size_t left = gradients_.size(), end = weights_.size(); left > 0;) {
    const std::size_t layer = left - std::min(left, (gradients_.size() / 12) + 1);  // its first tensor
    const auto begin = static_cast<std::size_t>(gradients_[layer].data() - gradients_.flat().data());
    device.add(std::array{weights_.data() + begin, offsets_.data() + begin},
               gradients_.flat().subspan(begin, std::exchange(end, begin) - begin), stream());
    while (left > layer) gradients_.ready(--left);
  }
  update_.reduce();
  scaler_.unscale(*replica_, update_);
  clip_by_global_norm(*replica_, update_, kMaxNorm, norm_);
  update_.apply([&](const auto& part) {
    device.add(std::array{part.weights.data(), part.gradients.data()}, part.weights, stream());
  });
}

DeviceGraph TrainingStep::capture() {
  return replica_->device().capture(stream(), [this] { enqueue(); });
}

std::vector<float> TrainingStep::checked_weights(int steps, double tolerance) {
  const double replicas = replica_->size();
  std::vector<double> expected(weights_.size());
  double norm = 0;
  const auto gradient_at = [&](std::size_t place) {
    const double average = expected[place] + static_cast<double>(offset_at(place, 0)) + ((replicas - 1) / 2);
    return average * (is_mean_ ? 1 : replicas) / kLossScale;
  };
  for (int step = 0; step < steps; ++step) {
    double squares = 0;
    for (std::size_t place = 0; place < expected.size(); ++place) squares += gradient_at(place) * gradient_at(place);
    norm = std::sqrt(squares);
    for (std::size_t place = 0; place < expected.size(); ++place)
      expected[place] += gradient_at(place) * kMaxNorm / norm;
  }
  must(norm > kMaxNorm && std::abs(download(*replica_, norm_, stream())[0] - norm) <= norm * tolerance, "for the norm");
  std::vector<float> weights = download(*replica_, weights_, stream());
  for (std::size_t place = 0; place < weights.size(); ++place) {
    if (std::abs(static_cast<double>(weights[place]) - expected[place]) <= expected[place] * tolerance) continue;
    must(false, detail::text("for weight ", place));
  }
  return weights;
}

struct SharedFlag::State {
  void wait() const {
    while (!is_raised) std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }

  std::atomic<bool> is_raised{false};
};

SharedFlag::SharedFlag() {
  void* const memory = ::mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  must(memory != MAP_FAILED);
  state_ = {new (memory) State, [](State* state) { ::munmap(state, sizeof(State)); }};
}

void SharedFlag::raise() const { state_->is_raised = true; }
void SharedFlag::wait() const { state_->wait(); }

void SharedFlag::hold(cudaStream_t stream) const {
  must(cudaLaunchHostFunc(stream, [](void* state) { static_cast<State*>(state)->wait(); }, state_.get()));
}

void run_ahead(GpuReplica& replica, cudaStream_t stream, const SharedFlag& is_enqueued,
               const std::function<void()>& enqueue) {
  replica.synchronize(stream);
  replica.is_chief() ? is_enqueued.hold(stream) : is_enqueued.wait();
  enqueue();
  is_enqueued.raise();
}

void check_steps_and_replays(const GpuLayout& layout, const Sizes& sizes, const BucketOptions& options,
                             const std::function<void(GpuReplica&, bool)>& inspect) {
  const std::array<SharedFlag, 2> is_enqueued;
  check_ok(layout, layout.workers.size(), [&](GpuReplica& replica) {
    const double tolerance = options.wire == Wire::bf16 ? 0.03 : 1e-5;
    TrainingStep step{replica, sizes, options};
    step.enqueue();
    if (inspect) inspect(replica, false);
    run_ahead(replica, step.stream(), is_enqueued[0], [&] { step.enqueue(); });
    if (inspect) inspect(replica, true);
    step.enqueue();
    const std::vector<float> plain = step.checked_weights(3, tolerance);

    replica.device().zero(step.weights(), step.stream());
    const DeviceGraph graph = step.capture();
    graph.replay(step.stream());
    run_ahead(replica, step.stream(), is_enqueued[1], [&] { graph.replay(step.stream()); });
    graph.replay(step.stream());
    must(step.checked_weights(3, tolerance) == plain, "for the replays");
    return "ok";
  });
}

void check_killed_worker(int workers, const Sizes& sizes) {
  for (const bool replays : {false, true}) {
    const SharedFlag is_enqueued;
    Job job = start_gpu_job(GpuLayout::processes(workers), [&](GpuReplica& replica) {
      TrainingStep step{replica, sizes, {.bucket_bytes = 20'000}};
      const std::optional<DeviceGraph> graph = replays ? std::optional{step.capture()} : std::nullopt;
      const auto enqueue = [&] { graph ? graph->replay(step.stream()) : step.enqueue(); };
      enqueue();
      run_ahead(replica, step.stream(), is_enqueued, [&] {
        if (replica.rank() == workers - 1) static_cast<void>(std::raise(SIGKILL));
        enqueue();
      });
      must(cudaStreamSynchronize(step.stream()));  // on the chief, only the watchdog's abort can end this
      if (replica.is_chief()) Process::say("woken");
      replica.synchronize(step.stream());
      return "ended";
    });
    CHECK(job.worker(0).next_line() == "woken");
    const std::size_t last = job.workers() - 1;
    for (std::size_t worker = 0; worker < last; ++worker) {
      check_message(job.worker(worker).finish(), {"PeerLost: lockstep: " + job.worker_name(last) + " is lost"});
    }
  }
}

}  // namespace lockstep::test
