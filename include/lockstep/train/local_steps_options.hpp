// The options of LocalSteps.
#pragma once

#include <lockstep/core/wire.hpp>
#include <lockstep/data/count.hpp>
#include <optional>

namespace lockstep {

/// How often a `LocalSteps` exchanges, and what it does with the result. All but `island` are the same on all replicas.
struct LocalStepsOptions {
  /// The steps of a round, in which each weight is exchanged once: 1 to 2^31 - 1.
  Count every = 30;

  /// The parts that the weights are sent in, at even intervals. Each travels until the next is due. More than `every`
  /// count as that many.
  Count fragments = 6;

  /// What changes are sent as between hosts. Where `finish` sends the last, `int8` stands for `int4`.
  Wire wire = Wire::int4;

  /// Above 1, up to 4096: an island sends only the largest one in so many of its changes, in 16 bits each, and keeps
  /// the rest in its weights. `wire` is then only for `finish`.
  Count sparsity = 1;

  /// That of the outer step, above 0 and up to 2.
  float learning_rate = 0.7F;

  /// That of the outer step, from 0 to below 1. With none, and a `learning_rate` of 1, weights are just averaged.
  float momentum = 0.7F;

  /// Replicas that give the same number stay synchronous. By default those do that share memory.
  std::optional<int> island{};

  /// Turn this off where a `Recovery` of the weights follows, which then sends the one copy that a replica lacks.
  bool send_first_weights = true;
};

}  // namespace lockstep
