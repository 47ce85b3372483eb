// Whether a `Hello` is from a worker of this job. Its link has proved already that it has the job's key.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// The same words go to the caller and to this worker's log.
[[nodiscard]] inline Refusal refusal_of(const ControlPlan& plan, const Hello& hello, std::string_view why) {
  const std::string self = plan.name(plan.self);
  const std::string caller = hello.intent == Intent::watch ? "an evaluator" : text("a ", plan.title(hello.from));
  return {text(plan.self == 0 ? text("the chief, ", self, ",") : self, " refused ", caller, ": ", why)};
}

[[nodiscard]] inline std::optional<Refusal> check_job(const ControlPlan& plan, const Hello& hello) {
  if (hello.job == plan.job_digest()) return std::nullopt;
  const std::string why =
      text("its job is ", ControlPlan::printable(hello.job_name, 100), ", but this one is ", plan.job_name(),
           ". End the workers of the earlier job, or give each job its own ports.");
  return Refusal{refusal_of(plan, hello, why).why, true};
}

/// Empty if the caller has this worker's view of the cluster, as far as its intent needs that.
[[nodiscard]] inline std::optional<Refusal> check_cluster(const ControlPlan& plan, const Hello& hello) {
  constexpr std::string_view kCure = " Give all workers the same cluster, and end those of an earlier job.";
  const auto refuse = [&](const auto&... why) { return refusal_of(plan, hello, text(why...)); };

  // Anyone on this host can listen on one of the other ports, and stand between a worker and its chief.
  const bool is_search = hello.intent == Intent::search || (hello.intent == Intent::gossip && hello.searched_port != 0);
  if (is_search && hello.searched_port != plan.addresses[plan.self].port) {
    return Refusal{refuse("it called port ", hello.searched_port, ", and something there passed the call on.").why,
                   true};
  }
  if (hello.intent == Intent::gossip || hello.intent == Intent::watch) return std::nullopt;
  const std::size_t workers = plan.addresses.size();
  if (hello.workers != workers || hello.from >= workers) {
    return refuse("its cluster has ", counted(hello.workers, plan.noun()), ", but this one has ", workers, ".", kCure);
  }
  if (hello.cluster != plan.cluster) return refuse("its cluster lists other addresses than this one.", kCure);
  if (hello.to != plan.self) {
    return refuse("it wanted worker ", hello.to,
                  ", whose address leads here. Check that address, and LOCKSTEP_ADVERTISE.");
  }
  return std::nullopt;
}

}  // namespace lockstep::detail
