#include <torch/data.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/interop/torch/sampler.hpp>
#include <numeric>
#include <sstream>
#include <vector>

#include "libtorch/support.hpp"

namespace lockstep::test {
namespace {

struct Numbers : torch::data::datasets::Dataset<Numbers, std::size_t> {
  std::size_t get(std::size_t index) override { return index; }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 17; }
};

constexpr SamplerOptions kSeventeen{.size = 17, .global_batch = 8, .shuffle_seed = 3};

TEST_CASE("a loader gives each example once an epoch, in a new order, and weights undo uneven parts") {
  check_passes(Layout::threads(3), [](CpuReplica& replica) {
    const TorchSampler sampler{replica, kSeventeen};
    const auto loader = torch::data::make_data_loader(Numbers{}, sampler, torch::data::DataLoaderOptions{}.workers(2));
    std::vector<std::vector<std::size_t>> epochs;
    while (epochs.size() < 2) {
      std::vector<std::size_t> seen;
      std::size_t step = 0;
      for (const std::vector<std::size_t>& batch : *loader) {
        const double weight = sampler.weight(step);
        const double global = step++ < 2 ? 8 : 1;
        expect(weight == 0 ? global == 1 && !replica.is_chief()
                           : weight == static_cast<double>(batch.size()) * 3 / global);
        if (weight != 0) seen.insert(seen.end(), batch.begin(), batch.end());
      }
      expect(step == 3 && sampler.steps_per_epoch() == 3);
      epochs.push_back(replica.all_gather(seen));
    }
    std::vector<std::size_t> all(17);
    std::iota(all.begin(), all.end(), 0);
    expect(std::ranges::is_permutation(epochs[0], all) && std::ranges::is_permutation(epochs[1], all));
    expect(epochs[0] != epochs[1]);
  });
}

TEST_CASE("a saved sampler goes on where it was") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    for (int taken = 0; taken <= 7; ++taken) {
      const auto next_of = [](TorchSampler& sampler) {
        auto batch = sampler.next(1);
        return batch ? batch : (sampler.reset(), sampler.next(1));
      };
      TorchSampler first{replica, kSeventeen};
      first.reset();
      for (int step = 0; step < taken; ++step) next_of(first);
      std::stringstream file;
      torch::serialize::OutputArchive output;
      first.save(output);
      output.save_to(file);

      TorchSampler second{replica, kSeventeen};
      torch::serialize::InputArchive input;
      input.load_from(file);
      second.load(input);
      expect((second.next_epoch() * 3) + second.first_step() == static_cast<std::size_t>(taken));
      second.reset();
      for (int step = 0; step < 5; ++step) expect(next_of(first) == next_of(second));
    }
  });
}

TEST_CASE("seeds that differ are an error in the first step, and a sampler that only some use is none") {
  const auto first_step = [](CpuReplica& replica, TorchSampler& sampler) {
    sampler.reset();
    static_cast<void>(replica.all_reduce(sampler.next(1)->size()));
  };
  const Body with_own_seed = [&](CpuReplica& replica) {
    TorchSampler sampler{replica, {.size = 17, .global_batch = 8, .shuffle_seed = 7 + replica.rank()}};
    return first_step(replica, sampler), "no error";
  };
  check_message(joined(Job{Layout::threads(2), with_own_seed}.finish()),
                {"ConfigError", R"("shuffle_seed" is 7 on replica 0, but 8 on replica 1)"});
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    TorchSampler validation{replica, {.size = 5, .global_batch = 5}};
    TorchSampler test{replica, {.size = 6, .global_batch = 6}};
    expect((replica.is_chief() ? validation : test).next(1).has_value());
    TorchSampler sampler{replica, kSeventeen};
    first_step(replica, sampler);
  });
}

TEST_CASE("a sampler refuses what would give other batches than were asked for") {
  const auto refused = [](const std::function<void(TorchSampler)>& use, const std::string& words) {
    check_refused(Layout::threads(2), [&](CpuReplica& replica) { use({replica, kSeventeen}); }, {"ConfigError", words});
  };
  refused([](TorchSampler sampler) { sampler.next(4); }, "batch_size is 4, but the sampler's global_batch decides");
  refused([](TorchSampler sampler) { sampler.reset(5); }, "cannot change its size");
  refused([](TorchSampler sampler) { sampler.start_at(0, 4); }, "no step 4");
  refused([](TorchSampler sampler) { sampler.start_at(-1); }, "the epoch is -1");
  refused([](const TorchSampler& sampler) { static_cast<void>(sampler.weight(3)); }, "no step 3 in an epoch of 3");
}

}  // namespace
}  // namespace lockstep::test
