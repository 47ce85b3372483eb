// One part of the compiled library: the core, the collectives, and the strategies of one process.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/base/impl/text.ipp>
#include <lockstep/core/impl/arguments.ipp>
#include <lockstep/core/impl/call_group.ipp>
#include <lockstep/core/impl/context.ipp>
#include <lockstep/core/impl/device_set.ipp>
#include <lockstep/core/impl/differences.ipp>
#include <lockstep/core/impl/erased_replica.ipp>
#include <lockstep/core/impl/failure.ipp>
#include <lockstep/core/impl/host_group.ipp>
#include <lockstep/core/impl/log.ipp>
#include <lockstep/core/impl/point_to_point.ipp>
#include <lockstep/core/impl/progress_limit.ipp>
#include <lockstep/core/impl/require_same.ipp>
#include <lockstep/core/impl/sampler_ledger.ipp>
#include <lockstep/core/impl/settings.ipp>
#include <lockstep/core/impl/trace_span.ipp>
#include <lockstep/core/impl/variable_names.ipp>
#include <lockstep/cpu/impl/cpu.ipp>
#include <lockstep/cpu/impl/group_host.ipp>
#include <lockstep/cpu/impl/private_memory.ipp>
#include <lockstep/strategy/impl/local_replicas.ipp>
#include <lockstep/strategy/impl/mirrored.ipp>
#include <lockstep/strategy/impl/one_device.ipp>
