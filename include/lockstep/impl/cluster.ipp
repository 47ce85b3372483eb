// One part of the compiled library: reading a launcher's variables, and the JSON parser.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/base/impl/json_events.ipp>
#include <lockstep/cluster/impl/address.ipp>
#include <lockstep/cluster/impl/cluster.ipp>
#include <lockstep/cluster/impl/sources.ipp>
