// Elastic jobs with sliced tensors. Real workers are killed at each call of a commit and of a resumption.
#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <functional>
#include <lockstep/train/detail/state/slice_copies.hpp>
#include <lockstep/train/recovery.hpp>
#include <lockstep/train/sharded_model.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "support/forwarding_replica.hpp"
#include "support/scratch.hpp"
#include "train/checkpoint_files.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using detail::Purpose;

/// Calls `after` once each collective has ended.
class ObservedReplica : public ForwardingReplica<ObservedReplica> {
 public:
  using ForwardingReplica::ForwardingReplica;

  [[nodiscard]] Context* context() const { return inner().context(); }
  void execute(const Request& request) {
    inner().execute(request);
    if (after) after(request.purpose);
  }

  std::function<void(Purpose)> after;
};

/// Where a worker is.
struct Moment {
  std::size_t seat = 0;  ///< Its rank in the first group.
  int group = 0;         ///< Counted from 1, by this worker.
  int step = 0;          ///< The last that it has done. 0 while it resumes.
  int call = 0;          ///< The collectives that it has ended in this step's commit, or in resuming; 0 after those.
};

using Fault = std::function<void(const Moment&, Context&)>;

void die() { static_cast<void>(::raise(SIGKILL)); }

/// As if the end of the last call had not reached this worker.
void stall_until_failure(const Context& context) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds{1})) context.throw_if_failed();
}

float gradient_at(std::size_t place) { return static_cast<float>(place % 9973); }

/// Their sum is the same on any replicas.
void set_chiefs_gradients(const CpuReplica& replica, std::span<float> gradients) {
  for (std::size_t place = 0; place < gradients.size(); ++place)
    gradients[place] = replica.is_chief() ? gradient_at(place) : 0;
}

/// Takes four steps with a sharded update, a tensor that is cut into columns and one whose slices are equal. Each
/// value follows from its place and the step. Returns the step that it began after.
std::string train_sliced(CpuReplica& inner, const std::string& folder, Moment now, const Fault& fault,
                         std::size_t count = 1001) {
  ObservedReplica replica{inner};
  std::vector<float> weights(count);
  GradientBuckets<float> gradients{inner, {count / 3, count - (count / 3)}, {.bucket_bytes = 1}};
  ShardedUpdate<float> update{inner, weights, gradients};
  std::vector<float> velocity(update.shard_size());
  const Shard own = inner.shard_of(4);
  std::vector<int> columns(3 * own.count);
  std::vector<int> shared(2);
  const State state{replica, TensorList{}
                                 .replicated("weights", weights)
                                 .sliced("velocity", velocity, update.slice())
                                 .sliced("columns", columns, Slice::box({3, 4}, {0, own.offset}, {3, own.count}))
                                 .sliced("shared", shared, Slice::runs({2}, {{0, 2}}))};
  const auto column_at = [&](std::size_t index) {
    return static_cast<int>((index / own.count * 4) + own.offset + (index % own.count) + 1);
  };
  const auto require_step = [&](int step) {
    bool holds = shared == std::vector{step, -step};
    for (const auto& part : update.parts()) {
      const auto first = static_cast<std::size_t>(part.weights.data() - weights.data());
      for (std::size_t index = 0; index < part.weights.size(); ++index)
        holds &= velocity[part.place + index] == gradient_at(first + index) * static_cast<float>(step);
    }
    const int sum = step * (step + 1) / 2;
    for (std::size_t place = 0; place < count; ++place)
      holds &= weights[place] == gradient_at(place) * static_cast<float>(sum);
    for (std::size_t index = 0; index < columns.size(); ++index) holds &= columns[index] == column_at(index) * step;
    expect(holds);
  };
  const auto after_all_calls = [&] {
    // The first to die may end the others' barrier early, but only once all have reached it.
    const std::string outcome = outcome_of([&] { return inner.barrier(), ""; });
    now.call = 0;
    fault(now, *inner.context());
    if (!outcome.empty()) inner.context()->throw_if_failed();
  };
  replica.after = [&](Purpose purpose) {
    if (purpose != Purpose::commit && purpose != Purpose::resume) return;
    ++now.call;
    fault(now, *inner.context());
  };

  Recovery recovery{state, {.folder = folder, .save_every = 2, .commit_every = 1}};
  const auto first = static_cast<int>(recovery.start().step);
  require_step(first);
  after_all_calls();
  for (now.step = first + 1; now.step <= 4; ++now.step) {
    set_chiefs_gradients(inner, gradients.flat());
    for (const int tensor : {1, 0}) gradients.ready(tensor);
    update.reduce();
    update.apply([&](const auto& part) {
      for (std::size_t index = 0; index < part.weights.size(); ++index)
        part.weights[index] += velocity[part.place + index] += part.gradients[index];
    });
    for (std::size_t index = 0; index < columns.size(); ++index) columns[index] += column_at(index);
    ++shared[0], --shared[1];
    expect(!recovery.stops_after(now.step));
    after_all_calls();
  }
  require_step(4);
  return detail::text("from ", first);
}

/// Its workers say the warnings that are about the last commit.
Job sliced_job(const Layout& layout, const std::string& folder, const Fault& fault, std::size_t count = 1001,
               std::chrono::seconds join_timeout = std::chrono::seconds{60}) {
  return {layout.workers.size(), [=](const std::vector<std::string>& addresses, std::size_t seat) {
            const Options options{.replicas = layout.workers[seat].replicas,
                                  .transport = layout.workers[seat].transport,
                                  .join_timeout = join_timeout,
                                  .log = [](LogLevel /*level*/, std::string_view line) {
                                    if (has(line, "last commit")) Process::say(std::string{line});
                                  }};
            std::vector<int> groups(static_cast<std::size_t>(layout.workers[seat].replicas));
            return run_elastic(addresses, seat, true, {1, 256}, options, [&](CpuReplica& replica) {
              const Moment start{.seat = seat, .group = ++groups[static_cast<std::size_t>(replica.local_rank())]};
              return train_sliced(replica, folder, start, fault, count);
            });
          }};
}

/// The result of the `survivors`' replicas, which must be one.
std::string result_of(Job&& job, std::initializer_list<std::size_t> survivors) {
  std::set<std::string> results;
  for (const std::size_t seat : survivors) {
    for (const std::string& line : lines_of(job.worker(seat).finish())) results.insert(line);
  }
  return joined({results.begin(), results.end()});
}

Fault killing_after_step(int step, std::set<std::size_t> seats) {
  return [step, seats = std::move(seats)](const Moment& now, Context& context) {
    if (now.group != 1 || now.step != step || now.call != 0) return;
    seats.contains(now.seat) ? die() : stall_until_failure(context);
  };
}

}  // namespace

TEST_CASE("each worker keeps the slices of one other, which is on another host wherever that can be") {
  const auto holders = [](const std::vector<detail::ReplicaPlace>& places) { return detail::second_holders(places); };
  using Ranks = std::vector<std::size_t>;
  CHECK(holders({{0, 0}, {1, 0}}) == Ranks{0, 1});
  CHECK(holders({{0, 0}, {0, 0}, {0, 0}}) == Ranks{1, 2, 0});
  CHECK(holders({{0, 0}, {0, 0}, {0, 1}, {0, 1}}) == Ranks{2, 3, 0, 1});
  CHECK(holders({{0, 0}, {0, 1}, {0, 0}, {0, 1}, {0, 2}}) == Ranks{1, 4, 3, 0, 2});
  CHECK(holders({{0, 0}, {0, 0}, {0, 1}}) == Ranks{2, 0, 1});
  CHECK(holders({{0, 0}, {1, 0}, {2, 0}, {0, 1}, {1, 1}}) == Ranks{3, 4, 3, 0, 1});
}

TEST_CASE("slices of many windows outlive the chief, among threads, processes and hosts") {
  CHECK(result_of(sliced_job(Layout::mixed(), "", killing_after_step(3, {0}), 1'200'001), {1, 2}) == "from 3\n");
}

TEST_CASE("a loss after any call of a commit leaves that commit or the one before, also if one worker lags") {
  const Layout layout{"multi", {{1}, {2}, {1, Transport::tcp}, {1}}};
  std::set<std::string> results;
  for (int call = 1; !results.contains("from 0\n"); ++call) {  // until there is no such call
    for (const std::size_t victim : {0U, 2U}) {
      const Fault fault = [=](const Moment& now, Context& context) {
        if (now.group != 1 || now.step != 2 || now.call != call) return;
        if (now.seat == victim) die();
        if (now.seat == 3) stall_until_failure(context);
      };
      const std::string result = result_of(sliced_job(layout, "", fault), {1, 3});
      INFO("call ", call, ", victim ", victim, ": ", result);
      REQUIRE((result == "from 0\n" || result == "from 1\n" || result == "from 2\n"));
      results.insert(result);
    }
  }
  CHECK(results.size() == 3);
}

TEST_CASE("a second loss after any call of the resumption loses nothing, if one copy of each slice is left") {
  // The last call that is tried must be past the end.
  for (int call = 1; call <= 12; ++call) {
    const Fault fault = [=](const Moment& now, Context& context) {
      killing_after_step(2, {1})(now, context);
      if (now.group != 2 || now.step != 0) return;
      expect(now.call < 12);
      if (now.call != call && now.call != 0) return;
      if (now.seat == 3) die();
      if (now.seat == 4 || now.call == 0) stall_until_failure(context);
    };
    CAPTURE(call);
    CHECK(result_of(sliced_job(Layout::processes(5), "", fault), {0, 2, 4}) == "from 2\n");
  }
}

TEST_CASE("a group that has resumed has two copies again, before it commits") {
  const Fault fault = [](const Moment& now, Context& context) {
    killing_after_step(3, {1})(now, context);
    if (now.group == 2 && now.step == 0 && now.call == 0) now.seat == 2 ? die() : stall_until_failure(context);
  };
  CHECK(result_of(sliced_job(Layout::processes(4), "", fault), {0, 3}) == "from 3\n");
}

TEST_CASE("with both copies of a slice lost, a job goes back to its checkpoint and says so, or else stops") {
  const Scratch scratch;
  const Fault fault = [](const Moment& now, Context& context) {
    killing_after_step(3, {1, 2})(now, context);
    if (now.group == 2 && now.step == 3 && now.call == 0) now.seat == 3 ? die() : stall_until_failure(context);
  };
  // The next loss finds the commit that was made since.
  Job job = sliced_job(Layout::processes(5), scratch.folder(), fault);
  check_message(job.worker(0).next_line(),
                {"", "both workers that held a slice of the last commit were lost", "the checkpoint of step 2"});
  CHECK(result_of(std::move(job), {0, 4}) == "from 3\n");

  check_message(result_of(sliced_job(Layout::processes(5), "", killing_after_step(3, {1, 2})), {0}),
                {"", "were lost, and there is no checkpoint"});
}

TEST_CASE("a sharded model goes on from its commit when one replica is left") {
  const Body body = [](CpuReplica& replica) {
    ShardedModel<float> model{replica, {{{{"weights", {1000}}}}}};
    TensorList tensors;
    Recovery recovery{replica, model.list(tensors), {.commit_every = 1}};
    if (!recovery.has_resumed()) {
      model.initialise([](const auto& part) { std::ranges::fill(part.weights, part.offset == 0 ? 1.0F : 2.0F); });
      expect(!recovery.stops_after(1));
      if (!replica.is_chief()) die();
      stall_until_failure(*replica.context());
    }
    const auto weights = model.gather(0);
    return detail::text("ends with ", static_cast<int>(weights.flat().front()),
                        static_cast<int>(weights.flat().back()));
  };
  const Ports ports{2};
  const auto worker = [&](std::size_t rank) {
    return [&, rank] { return run_elastic(ports.addresses(), rank, true, {1, 2}, {.log = ignore_log}, body); };
  };
  Process chief{worker(0)};
  static_cast<void>(Process{worker(1)}.finish());
  CHECK(chief.finish() == "ends with 12\n");
}

TEST_CASE("a worker that gives up saves a sliced commit only if it has all of it") {
  const Scratch whole;
  const Scratch partial;
  const std::chrono::seconds limit{4 * patience()};
  Job two = sliced_job({"multi", {{2}, {1}}}, whole.folder(), killing_after_step(3, {0}), 1001, limit);
  Job three = sliced_job(Layout::processes(3), partial.folder(), killing_after_step(3, {0, 1}), 1001, limit);
  check_message(two.worker(1).finish(), {"", "saved the last commit", "PeerLost"});
  check_message(three.worker(2).finish(), {"", "not saved: this worker has only a part", "PeerLost"});
  CHECK(steps_in(partial.folder()) == std::vector{2});
  const Body body = [&](CpuReplica& replica) {
    return train_sliced(replica, whole.folder(), {}, [](const Moment&, Context&) {});
  };
  check_all(Job{Layout::threads(2), body}.finish(), 2, "from 3");
}

}  // namespace lockstep::test
