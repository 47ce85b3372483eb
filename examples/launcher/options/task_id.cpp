#include "launcher/options/task_id.hpp"

namespace launcher {

std::string_view TaskId::type() const {
  return role == Role::worker ? "worker" : role == Role::parameter_server ? "ps" : "evaluator";
}

}  // namespace launcher
