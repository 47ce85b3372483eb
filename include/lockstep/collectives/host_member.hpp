// What the algorithms within a host have in common.
#pragma once

#include <cstddef>
#include <lockstep/collectives/cache_aligned.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/shared_workspace.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <span>

namespace lockstep::detail {

/// One member's view of the current exchange on its host.
struct HostMember {
  HostMember(std::size_t index, std::size_t count, SharedWorkspace& shared, const Tuning& sizes)
      : self{index}, members{count}, workspace{&shared}, tuning{&sizes}, inputs(count), outputs(count) {}

  [[nodiscard]] bool reduces() const { return exchange->reducer != nullptr; }
  [[nodiscard]] bool fits_caches() const { return exchange->count * exchange->input_size < tuning->intra_uncached; }
  [[nodiscard]] const Part& part(std::size_t member) const { return exchange->parts[member]; }
  [[nodiscard]] const Part& mine() const { return part(self); }

  [[nodiscard]] const std::byte* input_at(Shard shard) const {
    return exchange->input + (shard.offset * exchange->input_size);
  }
  [[nodiscard]] std::byte* output_at(Shard shard) const {
    return exchange->output + (shard.offset * exchange->output_size);
  }

  /// Without a reducer: where `shard` of the input of `member` goes here.
  [[nodiscard]] std::span<std::byte> target(std::size_t member, Shard shard) const {
    return {exchange->output + exchange->destination(member, self, shard), shard.count * exchange->output_size};
  }

  /// Copies what comes here of `available`, some of the input of `member` that starts at `source`.
  void take(std::size_t member, Shard available, const std::byte* source) const {
    const Shard wanted = overlap(available, exchange->copied(member, self));
    if (wanted.count == 0) return;
    const std::span to = target(member, wanted);
    copy_bytes(to.data(), source + ((wanted.offset - available.offset) * exchange->input_size), to.size());
  }

  /// Reduces `count` elements of all `inputs` into the first `targets` of `outputs`.
  void reduce(std::size_t count, std::size_t targets) const {
    (*exchange->reducer)(inputs, std::span{outputs}.first(targets), count);
  }

  std::size_t self;
  std::size_t members;
  SharedWorkspace* workspace;
  const Tuning* tuning;
  CacheAlignedVector<const std::byte*> inputs;
  CacheAlignedVector<std::byte*> outputs;
  const Exchange* exchange = nullptr;
  bool is_far = false;  ///< Whether some members' cores are far apart, by the latest probe. The same on all.
};

}  // namespace lockstep::detail
