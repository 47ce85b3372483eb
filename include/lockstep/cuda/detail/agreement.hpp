// Making sure that all replicas enqueue the same calls. NCCL compares nothing, and hangs or gives wrong numbers.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/background.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <lockstep/cuda/detail/start_log.hpp>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The descriptor of a call on GPU memory, less its number.
[[nodiscard]] inline Descriptor gpu_descriptor(Request request) {
  const bool is_whole_call = request.purpose == Purpose::device_norm || request.purpose == Purpose::device_verdict ||
                             request.purpose == Purpose::replay || request.purpose == Purpose::sharded_model ||
                             request.purpose == Purpose::bucket || request.purpose == Purpose::reproducible_sum;
  if (!is_whole_call) request.purpose = Purpose::on_device;
  return descriptor_of(request, 0);
}

/// One replica's side of the check that all make the same calls. It never touches the GPU.
///
/// A single call is compared before it is enqueued, and so is a group that is new. A group that has been seen before,
/// or a replay, is only logged. A job on the replica's background queue compares the logs, in rounds that each confirm
/// as many starts as the slowest replica has made. Any call on the host first waits for that queue, so all replicas
/// make the same number of rounds before it.
class Agreement {
 public:
  Agreement(const GpuReplicaContext& replica, std::atomic<std::uint64_t>& compared)
      : replica_{&replica}, log_{compared} {}

  /// Collective: one exchange on the host.
  void compare(Request call) const {
    call.purpose = Purpose::on_device;
    replica_->host().execute(call);
  }

  /// Has both ends of each message compare it: of all, or else only of those within this process, whose kernels must
  /// not wait for a thread that is still busy.
  void compare(std::span<const PointToPoint> messages, bool compares_all) {
    if (compares_all) return exchange(messages, Purpose::on_device);
    std::vector<PointToPoint> local;
    for (const PointToPoint& message : messages) {
      replica_->is_local(message.peer) ? local.push_back(message) : note_unchecked(message);
    }
    exchange(local, Purpose::on_device);
  }

  /// Returns once `peer` has called it too.
  void meet(int peer) const {
    exchange(std::array{PointToPoint::send({}, peer), PointToPoint::receive({}, peer)}, Purpose::device_set_up);
  }

  /// Collective. Waits for the other replicas only if it `must_wait` or these calls are new, which a replay never is.
  /// Returns the number of this start; 0 for a lone replica.
  [[nodiscard]] std::uint64_t compare_start(std::span<const Request> calls, bool must_wait) {
    if (replica_->size() == 1) return 0;
    const std::uint64_t digest = digest_of_calls(calls);
    if (seen_.size() == kMaxSeen) seen_.clear();
    std::shared_ptr<const Descriptors>& known = seen_[digest];
    if (!known) {
      Descriptors descriptors(calls.size());
      std::ranges::transform(calls, descriptors.begin(), gpu_descriptor);
      known = std::make_shared<const Descriptors>(std::move(descriptors));
      must_wait |= calls.empty() || calls.front().purpose != Purpose::replay;
    }
    if (log_.add(digest, known)) job_ = queue().submit([this] { compare_logs(); }, Clock::now() + kComparisonDelay);
    if (must_wait) settle();
    return log_.end().starts;
  }

  /// In place of a comparison of collectives, where the option `gpu.check_calls` is off.
  void note_unchecked(std::span<const Request> calls) {
    unchecked_ = digest_of(std::array{unchecked_, digest_of_calls(calls)});
  }

  /// Waits until all starts so far have been compared. The others need only have made them, so it is not collective.
  void settle() const {
    if (job_ != 0) queue().wait(job_);
  }

  [[nodiscard]] bool is_settled() const { return log_.compared() == log_.end().starts; }

  /// Waits for the job that uses this object. Call it once `is_settled`, or the job has failed.
  void close() const noexcept {
    if (job_ != 0) queue().wait_quietly(job_);
  }

  /// Collective. Finds, at the end of `run`, what was let through unchecked.
  void review() const {
    const auto fail = [this](const std::string& who) {
      replica_->fail(Failure::Kind::mismatch,
                     text(who, " have made different calls on GPU memory", replica_->topology().in_group(),
                          ", so the results are wrong. Leave the option gpu.check_calls on to have the calls named."));
    };
    const int other = first_to_differ(replica_->host().gather(unchecked_, Purpose::end_of_run));
    if (other != 0) fail(text(name(0), " and ", name(other)));
    if (replica_->settings().gpu.check_calls) return;
    const std::vector<std::uint64_t> messages = replica_->host().gather(unchecked_messages_, Purpose::end_of_run);
    if (std::accumulate(messages.begin(), messages.end(), std::uint64_t{0}) != 0) fail("the two ends of a message");
  }

 private:
  /// So that one round covers many starts. Whoever needs the result sooner runs the job itself.
  static constexpr std::chrono::milliseconds kComparisonDelay{20};
  static constexpr std::size_t kMaxSeen = 16'384;

  [[nodiscard]] Background& queue() const { return *replica_->context().queue; }
  [[nodiscard]] std::string name(int rank) const { return replica_->topology().replica_name(rank); }

  void exchange(std::span<const PointToPoint> messages, Purpose purpose) const {
    if (!messages.empty()) replica_->context().communicator->exchange(messages, purpose);
  }

  /// The sender adds what the receiver takes away.
  void note_unchecked(const PointToPoint& message) {
    const auto [from, to] =
        message.is_send() ? std::pair{replica_->rank(), message.peer} : std::pair{message.peer, replica_->rank()};
    const std::uint64_t digest = digest_of(std::array<std::uint64_t, 5>{
        static_cast<std::uint64_t>(from), static_cast<std::uint64_t>(to), ++unchecked_counts_[{from, to}],
        message.count, static_cast<std::uint64_t>(message.type)});
    unchecked_messages_ += message.is_send() ? digest : -digest;
  }

  [[nodiscard]] static std::uint64_t digest_of_calls(std::span<const Request> calls) {
    std::uint64_t digest = calls.size();
    for (const Request& call : calls) {
      const auto words = std::bit_cast<std::array<std::uint32_t, 6>>(gpu_descriptor(call));
      digest = digest_of(std::array{digest, digest_of(words)});
    }
    return digest;
  }

  /// The lowest rank whose position or digest is not the chief's, or 0.
  template <class T>
  [[nodiscard]] static int first_to_differ(const std::vector<T>& all) {
    const auto other = std::ranges::find_if(all, [&](const T& each) { return each != all.front(); });
    return other == all.end() ? 0 : static_cast<int>(other - all.begin());
  }

  void compare_logs() {
    for (const std::uint64_t claimed = log_.claim(); log_.compared() < claimed;) {
      const auto ends = replica_->host().gather(log_.end(), Purpose::device_group);
      const std::uint64_t common = std::ranges::min(ends, {}, &StartLog::Position::starts).starts;
      if (first_to_differ(ends) != 0) {
        const int other = first_to_differ(replica_->host().gather(log_.digest_after(common), Purpose::device_group));
        if (other != 0) name_difference(common, other);
      }
      log_.confirm(common);
    }
  }

  /// Collective: what `rank` has in place of `own`.
  template <class Values>
  [[nodiscard]] Values of_rank(int rank, Values own) const {
    replica_->host().share(own, static_cast<std::size_t>(rank), Purpose::device_group);
    return own;
  }

  /// Collective. One of the first `starts` differs between the chief and `other`.
  [[noreturn]] void name_difference(std::uint64_t starts, int other) const {
    std::vector<std::uint64_t> digests;
    for (std::uint64_t start = log_.compared() + 1; start <= starts; ++start)
      digests.push_back(log_.digest_after(start));
    const std::vector<std::uint64_t> chief_digests = of_rank(0, digests);
    const std::vector<std::uint64_t> other_digests = of_rank(other, digests);
    const auto alike = std::ranges::mismatch(chief_digests, other_digests).in1 - chief_digests.begin();
    const std::uint64_t start = log_.compared() + 1 + static_cast<std::uint64_t>(alike);

    const Descriptors chiefs = of_rank(0, log_.calls_of(start));
    const Descriptors others = of_rank(other, log_.calls_of(start));
    const auto at = static_cast<std::size_t>(std::ranges::mismatch(chiefs, others).in1 - chiefs.begin());
    const auto entry = [at](const Descriptors& group) {
      if (at >= group.size()) return text("only ", counted(group.size(), "call"));
      return group[at].purpose == Purpose::on_device ? describe_arguments(group[at]) : describe(group[at]);
    };
    replica_->fail(
        Failure::Kind::mismatch,
        text("start #", start, replica_->topology().in_group(), " on the GPUs differs at call ", at + 1,
             " of its group: ", name(0), " has ", entry(chiefs), ", but ", name(other), " has ", entry(others),
             ". Every replica must start the same groups, buckets and graphs, in the same order."));
  }

  const GpuReplicaContext* replica_;
  StartLog log_;
  std::unordered_map<std::uint64_t, std::shared_ptr<const Descriptors>> seen_;  // by digest
  Background::Ticket job_ = 0;
  std::uint64_t unchecked_ = 0;
  std::uint64_t unchecked_messages_ = 0;
  std::map<std::pair<int, int>, std::uint64_t> unchecked_counts_;  // by sender and receiver
};

}  // namespace lockstep::detail
