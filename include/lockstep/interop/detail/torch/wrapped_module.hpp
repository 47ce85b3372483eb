// A module as it was wrapped, and the checks that it still is that on all replicas.
#pragma once

#include <torch/nn/module.h>
#include <torch/types.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/text.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/interop/detail/torch/buffers.hpp>
#include <lockstep/interop/detail/torch/elements.hpp>
#include <lockstep/interop/detail/torch/inventory.hpp>
#include <lockstep/interop/detail/torch/place.hpp>
#include <lockstep/interop/torch/options.hpp>
#include <lockstep/train/detail/check_schedule.hpp>
#include <memory>
#include <ranges>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline Drift drift_error(const Differences& differences, std::string_view other_cause = {}) {
  return Drift{text(
      "the module's parameters have drifted apart. Look for an update that depends on the rank, on a replica's own "
      "loss or on the machine, or a step while accumulate() is on",
      other_cause, ":", differences.lines())};
}

/// A module, with the tensors that it had when it was wrapped.
class WrappedModule {
 public:
  /// Collective. @throws ConfigError as `require_same_module` does.
  template <Device D>
  WrappedModule(AnyReplica<D>& replica, torch::nn::Module& module, const TorchOptions& options)
      : module_{&module},
        owner_{module.weak_from_this()},
        is_shared_{!owner_.expired()},
        options_{options},
        tensors_{module, options.local_buffers} {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    static_assert(!kIsOnGpu<D>,
                  "lockstep: TorchDataParallel and TorchShardedModel order their calls on LibTorch's default stream; "
                  "build without --default-stream per-thread");
#endif
    require_same_module(replica, tensors_,
                        {{"broadcast_buffers", options.broadcast_buffers},
                         {"check_drift", options.check_drift},
                         {"send_first_weights", options.send_first_weights}});
  }

  [[nodiscard]] const TorchOptions& options() const noexcept { return options_; }
  [[nodiscard]] const ModuleTensors& tensors() const noexcept { return tensors_; }

  /// What the module has now, or `tensors` if it is gone.
  [[nodiscard]] ModuleTensors tensors_now() const {
    const std::shared_ptr<const torch::nn::Module> alive = owner_.lock();
    return is_shared_ && !alive ? tensors_ : ModuleTensors{*module_, options_.local_buffers};
  }

  /// Not collective. @throws ConfigError if the module has gained a tensor that should be the same on all replicas.
  void require_nothing_new() const {
    std::unordered_set<const void*> known;
    for (const auto* list : {&tensors_.trained, &tensors_.frozen, &tensors_.buffers}) {
      for (const ModuleTensor& each : *list) known.insert(each.tensor.unsafeGetTensorImpl());
    }
    const auto require_known = [&](const char* kind, const std::vector<ModuleTensor>& list) {
      for (const auto& [name, tensor] : list) {
        if (known.contains(tensor.unsafeGetTensorImpl())) continue;
        throw ConfigError{text("the ", kind, " ", in_quotes(name, 200),
                               " was added or replaced after the module was wrapped, so each replica has its own; "
                               "wrap the module anew")};
      }
    };
    const ModuleTensors now = tensors_now();
    require_known("parameter", now.trained);
    require_known("parameter", now.frozen);
    if (options_.broadcast_buffers) require_known("buffer", now.buffers);
  }

  /// One for each parameter, the trained ones first.
  [[nodiscard]] std::vector<std::uint64_t> checksums() const {
    std::vector<std::uint64_t> all;
    for (const auto* list : {&tensors_.trained, &tensors_.frozen}) {
      for (const ModuleTensor& parameter : *list) all.push_back(checksum_of(parameter.tensor));
    }
    return all;
  }

  /// Collective: gives all replicas the chief's buffers, and with `send_first_weights` its parameters.
  template <Device D>
  void send_first_values(AnyReplica<D>& replica) const {
    if (options_.send_first_weights && !is_alike_on_all(replica)) {
      for (const auto* list : {&tensors_.trained, &tensors_.frozen})
        broadcast_tensors(replica, *list | std::views::transform(&ModuleTensor::tensor));
    }
    SharedBuffers{tensors_.buffers}.broadcast(replica);
  }

  /// Collective: the error that names the parameters whose `checksums` are not the chief's.
  template <Device D>
  [[nodiscard]] Drift drift(AnyReplica<D>& replica, const std::vector<std::uint64_t>& own) const {
    const std::vector<std::uint64_t> all = replica.all_gather(own);
    const std::size_t trained = tensors_.trained.size();
    Differences differences;
    for (std::size_t place = 0; place < own.size(); ++place) {
      std::vector<int> ranks;
      for (std::size_t other = place + own.size(); other < all.size(); other += own.size()) {
        if (all[other] != all[place]) ranks.push_back(static_cast<int>(other / own.size()));
      }
      const ModuleTensor& parameter = place < trained ? tensors_.trained[place] : tensors_.frozen[place - trained];
      if (!ranks.empty()) differences.add(parameter.name, "is not the chief's on " + name_replicas(ranks));
    }
    constexpr std::string_view kUnsent = "; and without send_first_weights, make the Recovery before the first pass";
    return drift_error(differences, options_.send_first_weights ? std::string_view{} : kUnsent);
  }

 private:
  /// Collective: whether all replicas have the same parameters, as when they were seeded alike. It goes by CRC-32C,
  /// since masks and the like may have equal `checksums`.
  template <Device D>
  [[nodiscard]] bool is_alike_on_all(AnyReplica<D>& replica) const {
    if (replica.size() == 1) return true;
    std::vector<std::uint32_t> crcs;
    for (const auto* list : {&tensors_.trained, &tensors_.frozen}) {
      for (const ModuleTensor& parameter : *list) {
        const torch::Tensor values = distinct_elements(parameter.tensor).cpu().contiguous();
        crcs.push_back(crc32c({static_cast<const std::byte*>(values.const_data_ptr()), values.nbytes()}));
      }
    }
    const std::vector<std::uint64_t> all = replica.all_gather(digest_of(crcs));
    return std::ranges::adjacent_find(all, std::ranges::not_equal_to{}) == all.end();
  }

  const torch::nn::Module* module_;
  std::weak_ptr<const torch::nn::Module> owner_;
  bool is_shared_;
  TorchOptions options_;
  ModuleTensors tensors_;
};

}  // namespace lockstep::detail
