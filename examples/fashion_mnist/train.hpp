// The training loop, compiled once for all strategies.
#pragma once

#include <lockstep/core/any_replica.hpp>
#include <lockstep/cpu/cpu.hpp>

#include "dataset.hpp"
#include "options.hpp"
#include "report.hpp"

namespace fashion_mnist {

using Replica = lockstep::AnyReplica<lockstep::Cpu>;

/// Trains a model and tests it. Every replica calls this, with the same data and options.
[[nodiscard]] Result train(Replica& replica, const Dataset& dataset, const Options& options);

}  // namespace fashion_mnist
