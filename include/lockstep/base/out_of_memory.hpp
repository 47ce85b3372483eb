// Surviving std::bad_alloc where an exception would end the process: in a destructor, or at the top of a thread.
#pragma once

#include <lockstep/base/config.hpp>
#include <new>

namespace lockstep::detail {

/// Runs `work`. False if that ran out of memory.
template <class Work>
bool try_allocating(const Work& work) {
  try {
    work();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace lockstep::detail
