#include "cuda/support/messages.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "conformance/groups.hpp"
#include "cuda/support/tools.hpp"

namespace lockstep::test {
namespace {

/// Each check writes its buffers on the stream of its call, and reads them there with no wait in between.
class MessageChecks {
 public:
  static constexpr std::size_t kLargest = 700;  // more than NCCL's double buffers

  explicit MessageChecks(GpuReplica& replica) : replica_{&replica} {}

  void shift(std::size_t count, cudaStream_t stream) {
    for (int distance = 0; distance < size_; ++distance) {
      const int to = (rank_ + distance) % size_;
      const int from = (rank_ + size_ - distance) % size_;
      const Span source = put(letter(rank_, to, count), stream);
      const Span result = put(Words(count), stream);
      replica_->send_receive(source, to, result, from, stream);
      must(take(result, stream) == letter(from, rank_, count), detail::text("send_receive of ", count, " from ", from));
    }
  }

  /// A paired call meets two plain ones: of one peer, or down a pipeline.
  void pair_with_plain(std::size_t count, int to, int from) {
    const Span source = put(letter(rank_, to, count), stream_.get());
    const Span result = put(Words(count, 7), stream_.get());
    if (rank_ % 2 == 0) {
      replica_->send_receive(source, to, result, from, stream_.get());
    } else {
      replica_->send(source, to, stream_.get());
      replica_->receive(result, from, stream_.get());
    }
    must(take(result, stream_.get()) == (from == nobody ? Words(count, 7) : letter(from, rank_, count)));
  }

  /// Two messages to everyone, and a collective. The second start runs ahead.
  void start_all(std::size_t count) {
    for (int turn = 0; turn < 2; ++turn) {
      CallGroup calls;
      std::vector<Span> results;
      for (int index = 0; index < 2 * size_; ++index) {
        const std::size_t length = index < size_ ? count : 3;
        calls.receive(results.emplace_back(put(Words(length), stream_.get())), index % size_);
        calls.send(put(letter(rank_, index % size_, length), stream_.get()), index % size_);
      }
      const Span total = put({1}, stream_.get());
      replica_->start(calls.all_reduce(total), stream_.get()).wait(other_.get());
      for (int index = 0; const Span& result : results) {
        must(take(result, other_.get()) == letter(index++ % size_, rank_, result.size()), "a started message");
      }
      must(std::cmp_equal(take(total, other_.get()).front(), size_), "a sum beside messages");
    }
  }

  void all_to_all(std::size_t count, bool is_even, bool is_started) {
    const auto length = [&](int from, int to) {
      return is_even ? count : count * static_cast<std::size_t>((from + (2 * to)) % 3) / 2;
    };
    Words sent;
    Words expected;
    std::vector<std::size_t> out;
    std::vector<std::size_t> in;
    for (int peer = 0; peer < size_; ++peer) {
      std::ranges::copy(letter(rank_, peer, out.emplace_back(length(rank_, peer))), std::back_inserter(sent));
      std::ranges::copy(letter(peer, rank_, in.emplace_back(length(peer, rank_))), std::back_inserter(expected));
    }
    cudaStream_t stream = stream_.get();
    const Span source = put(sent, stream);
    const Span result = put(Words(expected.size()), stream);
    if (is_started) {
      CallGroup calls;
      replica_->start(is_even ? calls.all_to_all(source, result) : calls.all_to_all(source, out, result, in), stream)
          .wait(stream);
    } else {
      is_even ? replica_->all_to_all(source, result, stream) : replica_->all_to_all(source, out, result, in, stream);
    }
    must(take(result, stream) == expected, detail::text("all_to_all of ", count));
  }

 private:
  using Words = std::vector<std::uint64_t>;
  using Span = DeviceSpan<std::uint64_t>;

  /// The memory is used in turn, and is large enough for any one check.
  [[nodiscard]] Span put(const Words& values, cudaStream_t stream) {
    if (used_ + values.size() > memory_.size()) used_ = 0;
    const Span place = device_span(memory_.data() + std::exchange(used_, used_ + values.size()), values.size());
    detail::copy_on(stream, values.data(), place.data(), values.size() * sizeof(std::uint64_t));  // staged at once
    return place;
  }

  [[nodiscard]] Words take(Span place, cudaStream_t stream) const { return download(*replica_, place, stream); }

  GpuReplica* replica_;
  int rank_ = replica_->rank();
  int size_ = replica_->size();
  DeviceBuffer<std::uint64_t> memory_ =
      allocate<std::uint64_t>(*replica_, 4 * kLargest * static_cast<std::size_t>(size_));
  std::size_t used_ = 0;
  detail::OwnedStream stream_ = detail::make_priority_stream();
  detail::OwnedStream other_ = detail::make_priority_stream();
};

}  // namespace

void check_gpu_messages(GpuReplica replica) {
  const int rank = replica.rank();
  const auto if_any = [&](int peer) { return peer >= 0 && peer < replica.size() ? peer : nobody; };
  const int partner = if_any(rank % 2 == 0 ? rank + 1 : rank - 1);
  MessageChecks checks{replica};
  for (const std::size_t count : {MessageChecks::kLargest, std::size_t{0}, std::size_t{1}}) {
    checks.pair_with_plain(count, partner, partner);  // first, while NCCL has connected nothing
    checks.pair_with_plain(count, if_any(rank + 1), if_any(rank - 1));
    checks.shift(count, count == 1 ? cudaStreamPerThread : nullptr);
    checks.start_all(count);
    checks.all_to_all(count, true, count == 1);
    checks.all_to_all(count, false, count != 1);
  }
}

}  // namespace lockstep::test
