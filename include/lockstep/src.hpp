// The bodies of all that `lockstep.hpp` declares. Under separate compilation, exactly one file of a program includes
// this.
#pragma once

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#error "lockstep: compile every file with -DLOCKSTEP_SEPARATE_COMPILATION, or do not include <lockstep/src.hpp>"
#endif

#include <lockstep/impl/cluster.ipp>
#include <lockstep/impl/data.ipp>
#include <lockstep/impl/network.ipp>
#include <lockstep/impl/runtime.ipp>
#include <lockstep/impl/train.ipp>
