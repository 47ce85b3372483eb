// Short ways to loop over a data set in a job, and to say what came.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/log.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "support/job.hpp"

namespace lockstep::test {

using Lines = std::vector<std::string>;

/// "[1 2][3]".
template <class Batches>
[[nodiscard]] std::string batches_of(Batches&& batches) {
  std::string all;
  for (const auto& batch : batches) {
    all += '[';
    for (const auto& example : batch.examples) all += detail::text(all.back() == '[' ? "" : " ", example);
    all += ']';
  }
  return all;
}

[[nodiscard]] inline Lines on_threads(int replicas, const Body& body) {
  return Job{Layout::threads(replicas), body}.finish();
}

/// The output of a job of one replica, its lines joined by spaces.
[[nodiscard]] inline std::string alone(const Body& body) {
  std::string all;
  for (const std::string& line : Job{{"single", {{}}}, body}.finish()) all += (all.empty() ? "" : " ") + line;
  return all;
}

/// A log sink that sends the parent all but the start-up line.
inline void say_data_log(LogLevel /*level*/, std::string_view line) {
  if (line.find("Mirrored") == std::string_view::npos) Process::say(std::string{line});
}

}  // namespace lockstep::test
