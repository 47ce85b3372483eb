// One part of the compiled library: the strategies of several workers, and the roles. Only this one has Asio and
// OpenSSL.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/roles/impl/evaluator.ipp>
#include <lockstep/roles/impl/parameter_server.ipp>
#include <lockstep/roles/impl/tensor_parts.ipp>
#include <lockstep/strategy/impl/elastic_mirrored.ipp>
#include <lockstep/strategy/impl/multi_worker_mirrored.ipp>
