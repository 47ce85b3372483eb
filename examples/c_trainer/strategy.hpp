// The seam between code that uses a replica and the one file that makes a strategy.
#pragma once

#include <functional>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <string_view>

using CpuReplica = lockstep::AnyReplica<lockstep::Cpu>;

/// `lockstep::with_strategy`.
void run_under(std::string_view strategy, const std::function<void(CpuReplica&)>& train);
