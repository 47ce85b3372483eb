// What a process of a job is for.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep {

/// What a process of a job is for.
enum class Role : std::uint8_t {
  worker,            ///< It trains. The chief is a worker.
  parameter_server,  ///< A `ps` task. It is not counted, and only `ParameterServer` needs it.
  evaluator,         ///< An `evaluator` task, for an `Evaluator`. It is not counted, and nobody waits for it.
};

}  // namespace lockstep
