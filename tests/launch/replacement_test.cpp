// What --min-workers and --ps decide, on a clock of the test's own.
#include "launcher/job/replacement.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "launcher/job/policy.hpp"
#include "launcher/job/worker_record.hpp"
#include "launcher/library.hpp"

namespace {

using namespace launcher;
using namespace std::chrono_literals;
using enum Termination::Kind;

/// Three workers, of which two must stay, with a liveness limit of 10 s and a grace of 30 s. Any ps tasks follow
/// them, from rank 3.
class Job {
 public:
  explicit Job(bool reports = true, std::size_t servers = 0) : workers_(3 + servers) {
    for (std::size_t rank = 0; rank < workers_.size(); ++rank) {
      workers_[rank] = {.rank = rank, .started = now_};
      if (reports) train(rank);
    }
  }

  void report(std::size_t rank, const StatusReport& report) { workers_[rank].update(report, now_); }
  void train(std::size_t rank) { report(rank, {.state = "running", .step = 1}); }
  void freeze(std::size_t rank) { frozen_.insert(rank); }
  void set_out_of_reach(std::size_t rank, bool is_away) { workers_[rank].is_out_of_reach = is_away; }

  void end(std::size_t rank, Termination termination) {
    workers_[rank].end(termination, now_);
    workers_[rank].is_closed = true;
  }
  void kill(std::size_t rank) { end(rank, {killed, SIGKILL}); }
  void finish(std::size_t rank) {
    report(rank, {.state = "done"});
    end(rank, {exited, 0});
  }
  void fail(std::size_t rank, bool is_own, int status) {
    report(rank, {.state = "failed", .is_own = is_own});
    end(rank, {exited, status});
  }

  /// The decisions of that time, such as "plan1 replace1".
  std::string pass(Duration time, bool is_stopping = false) {
    constexpr std::array names{"plan", "retire", "replace", "forgive", "dismiss", "abandon"};
    using enum ReplacementPolicy::Decision::Kind;
    std::string story;
    for (const TimePoint until = now_ + time; now_ < until; now_ += 100ms) {
      for (WorkerRecord& worker : workers_) {
        if (worker.is_out_of_reach) worker.out_of_reach_at = now_;
        if (!worker.termination && !worker.is_out_of_reach && !frozen_.contains(worker.rank)) worker.reported = now_;
      }
      for (const auto& decision : policy_.advance(is_stopping, now_)) {
        story += text(story.empty() ? "" : " ", names.at(static_cast<std::size_t>(decision.kind)));
        if (decision.kind != abandon) story += text(decision.rank);
        if (decision.kind == stop_worker) end(decision.rank, {killed, SIGKILL, true});
        if (decision.kind == replace) {
          workers_[decision.rank] = {.rank = decision.rank, .started = now_, .is_replacement = true};
        }
      }
    }
    return story;
  }

  /// Kills each new worker of `rank` at once until none comes, and gives how many it killed.
  int crash_always(std::size_t rank) {
    int kills = 0;
    for (; !workers_[rank].termination && kills < 100; ++kills) {
      kill(rank);
      for (int turn = 0; turn < 310 && workers_[rank].termination; ++turn) pass(100ms);
    }
    return kills;
  }

  /// Who is blamed first, and with what status, as in "1:137".
  [[nodiscard]] std::string outcome() const {
    const std::vector<WorkerRecord> judged = policy_.judged_workers();
    const WorkerRecord& first = *by_blame(judged).front();
    return first.termination->status() == 0 ? "success" : text(first.rank, ":", first.termination->status());
  }

  [[nodiscard]] const ReplacementPolicy& policy() const { return policy_; }

 private:
  TimePoint now_{1h};
  std::vector<WorkerRecord> workers_;
  std::set<std::size_t> frozen_;
  ReplacementPolicy policy_{std::span{workers_}.first(3), std::span{workers_}.subspan(3), 2, 10s, 30s};
};

TEST_CASE("a job whose workers have all been replaced in turn succeeds") {
  Job job;
  for (std::size_t rank = 0; rank < 3; ++rank) {
    job.end(rank, std::array<Termination, 3>{{{killed, SIGSEGV}, {lost}, {exited, 1}}}.at(rank));
    CHECK(job.pass(1s) == text("plan", rank, " replace", rank));
    job.train(rank);
  }
  for (std::size_t rank = 0; rank < 3; ++rank) job.finish(rank);
  CHECK(job.pass(1s).empty());
  CHECK(job.outcome() == "success");
}

TEST_CASE("the pause before a replacement doubles, and starts anew after a steady run") {
  Job job;
  job.kill(1);
  CHECK(job.pass(600ms) == "plan1 replace1");
  for (const Duration pause : {1s, 2s, 4s}) {
    job.kill(1);
    CHECK(job.pass(pause + 400ms) == "plan1");
    CHECK(job.pass(200ms) == "replace1");
  }
  job.train(1);
  job.pass(31s);
  job.kill(1);
  CHECK(job.pass(600ms) == "plan1 replace1");
}

TEST_CASE("a worker that always crashes is given up") {
  Job job;
  CHECK(job.crash_always(1) == 1 + ReplacementPolicy::kMaxTries);
  CHECK(job.policy().is_running());
  SUBCASE("and the job can finish") {
    job.finish(0);
    job.finish(2);
    CHECK(job.pass(1s).empty());
    CHECK(job.outcome() == "success");
  }
  SUBCASE("and is not blamed for a later failure") {
    job.kill(2);
    job.fail(0, false, 1);
    CHECK(job.pass(1s).empty());
    CHECK(job.outcome() == "2:137");
  }
  SUBCASE("and a second one leaves too few") {
    job.crash_always(2);
    CHECK_FALSE(job.policy().is_running());
    job.end(0, {killed, SIGTERM, true});
    CHECK(job.outcome() == "1:137");
  }
}

TEST_CASE("a failure that ends the job is blamed on its cause") {
  Job job;
  SUBCASE("the trainer's own, not a loss before it") {
    job.kill(0);
    job.pass(1s);
    job.fail(1, false, 1);
    job.fail(2, true, 7);
    CHECK(job.pass(2s) == "dismiss0");
    CHECK(job.outcome() == "2:7");
  }
  SUBCASE("a lost majority, though replacements run") {
    job.kill(2);
    job.pass(100ms);
    job.kill(1);
    job.pass(10s);
    job.report(1, {.state = "running"});
    job.fail(0, false, 1);
    CHECK(job.pass(2s) == "abandon dismiss1 dismiss2");
    CHECK(job.outcome() == "2:137");
  }
  SUBCASE("the last member that is not frozen") {
    job.freeze(0);
    CHECK(job.pass(11s).empty());
    job.kill(1);
    job.kill(2);
    CHECK(job.pass(1s) == "abandon");
  }
  SUBCASE("a worker that exits with 0 in the middle") {
    job.end(0, {exited, 0});
    job.fail(1, false, 1);
    job.fail(2, false, 1);
    CHECK(job.pass(1s).empty());
    CHECK(job.outcome() == "1:1");
  }
}

TEST_CASE("a replacement that fails by its own fault does not end the job") {
  Job job;
  job.kill(1);
  job.pass(1s);
  job.train(1);
  job.fail(1, true, 2);
  CHECK(job.pass(2s) == "plan1 replace1");
}

TEST_CASE("a job that has finished waits for no worker that had no part in it") {
  Job job;
  std::string expected = "dismiss1";
  SUBCASE("a late replacement") {
    job.kill(1);
    job.pass(1s);
    job.report(1, {.state = "running"});
  }
  SUBCASE("a frozen worker") {
    job.freeze(1);
    job.pass(10s);
  }
  SUBCASE("one that is killed at the last moment") {
    job.end(1, {exited, 128 + SIGKILL});
    expected = "forgive1";
  }
  job.finish(0);
  CHECK(job.pass(2s) == expected);
  CHECK(job.pass(1h / 10).empty());  // worker 2 writes the model
  job.finish(2);
  CHECK(job.outcome() == "success");
}

TEST_CASE("workers that are out of reach are not replaced, and keep the job going") {
  Job job;
  for (const std::size_t rank : {1U, 2U}) job.set_out_of_reach(rank, true);
  CHECK(job.pass(100s).empty());
  job.kill(0);
  CHECK(job.pass(5s) == "plan0 replace0");
  CHECK(job.policy().is_running());
}

TEST_CASE("a job that has finished gives a worker that is out of reach the grace") {
  Job job;
  job.set_out_of_reach(1, true);
  job.pass(20s);
  job.finish(0);
  job.finish(2);
  CHECK(job.pass(29s).empty());
  SUBCASE("it stays away") { CHECK(job.pass(2s) == "dismiss1"); }
  SUBCASE("it is back, and looks for a group that is gone") {
    job.set_out_of_reach(1, false);
    CHECK(job.pass(2s) == "dismiss1");
  }
  SUBCASE("it is back, and writes the model") {
    job.set_out_of_reach(1, false);
    job.report(1, {.state = "done"});
    CHECK(job.pass(100s).empty());
    job.finish(1);
  }
  CHECK(job.outcome() == "success");
}

TEST_CASE("a member that fails after the training fails the job") {
  Job job;
  job.finish(0);
  job.finish(2);
  job.pass(5s);
  SUBCASE("killed when it is done") {
    job.report(1, {.state = "done"});
    job.end(1, {killed, SIGTERM});
  }
  SUBCASE("stopped by the launcher") { job.end(1, {killed, SIGTERM, true}); }
  CHECK(job.pass(1s).empty());
  CHECK(job.outcome() == "1:143");
}

TEST_CASE("after a signal nothing is replaced, and the members' status counts") {
  Job job;
  job.kill(0);
  job.pass(1s);
  CHECK(job.pass(2s, true) == "dismiss0");
  job.end(1, {exited, kSavedStatus, true});
  job.end(2, {exited, kSavedStatus, true});
  CHECK(job.pass(2s, true).empty());
  CHECK(job.outcome() == "1:75");
}

TEST_CASE("where nothing is reported, a replacement counts as joined, and has the grace to finish") {
  Job job{false};
  for (std::size_t rank = 0; rank < 3; ++rank) {
    job.kill(rank);
    CHECK(job.pass(1s) == text("plan", rank, " replace", rank));
  }
  job.end(0, {exited, 0});
  CHECK(job.pass(29s).empty());
  job.end(1, {exited, 0});
  CHECK(job.pass(2s) == "dismiss2");
  CHECK(job.outcome() == "success");
}

TEST_CASE("a replacement calls a member while no chief runs") {
  Job job;
  CHECK(job.policy().contact_for(2) == 0);
  job.kill(0);
  CHECK(job.policy().contact_for(2) == 1);
  CHECK(job.policy().contact_for(0) == 0);
}

TEST_CASE("a job with a ps replaces a worker, but ends with the ps or the chief") {
  for (const std::size_t vital : {0U, 3U}) {
    CAPTURE(vital);
    Job job{true, 1};
    job.kill(1);
    CHECK(job.pass(1s) == "plan1 replace1");
    job.train(1);
    job.kill(vital);
    job.kill(2);
    CHECK(job.pass(5s).empty());
    CHECK_FALSE(job.policy().is_running());
  }
}

TEST_CASE("a worker that was replaced is blamed only where the ps was not needed") {
  for (const bool is_needed : {true, false}) {
    Job job{true, 1};
    if (!is_needed) job.end(3, {exited, 0});
    job.kill(1);
    CHECK(job.pass(1s) == "plan1 replace1");
    job.fail(0, false, 1);
    job.fail(2, false, 1);
    CHECK(job.pass(2s) == "dismiss1");
    CHECK(job.outcome() == (is_needed ? "0:1" : "1:137"));
  }
}

TEST_CASE("a job with a ps has not finished until its chief has") {
  Job job{true, 1};
  job.finish(1);
  job.finish(2);
  job.kill(0);
  CHECK(job.pass(2s).empty());
  CHECK(job.outcome() == "0:137");
}

TEST_CASE("a replacement that finishes with no batch is not replaced") {
  Job job{true, 1};
  job.kill(1);
  job.pass(1s);
  job.finish(1);
  CHECK(job.pass(5s).empty());
}

}  // namespace
