// Moving tensors between the replicas and the files of several of them, all at once.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <deque>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The tensors that one replica writes to its files, or reads from them, in that order.
struct AssignedTensors {
  std::size_t rank = 0;
  std::vector<std::string> names{};
};

/// One transfer in rounds of messages. In a round, each replica with files is at the next window of its tensors, and
/// every replica exchanges its own elements of those windows with them. The replica must be one that `can_exchange`.
class ParallelTransfer {
 public:
  /// Fills its span with a global tensor's bytes from an offset on.
  using Source = FunctionRef<void(const std::string&, std::size_t, std::span<std::byte>)>;

  /// Collective: gives each assigned replica's `sink` the bytes of its global tensors. Replicated ones are its own, or
  /// with local steps the chief's.
  static void gather(const StateCore& state, std::span<const AssignedTensors> assigned, WindowedTransfer::Sink sink) {
    // Several replicas may hold the same elements, and only one gives them.
    const auto gives = [&](const std::string& name, std::size_t assignee) {
      const ListedTensor& tensor = state.listing.tensors.at(name);
      return state.replica.rank() ==
             (tensor.is_sliced || !state.listing.islands.empty() ? tensor.first_holder : assignee);
    };
    ParallelTransfer transfer{state, assigned, true, gives};
    while (transfer.next_round()) transfer.gather_round(sink);
  }

  /// Collective: sets this replica's part of each tensor that `is_wanted` here, from the `source` of the replica that
  /// it is assigned to.
  static void scatter(const StateCore& state, std::span<const AssignedTensors> assigned,
                      FunctionRef<bool(const std::string&)> is_wanted, Source source) {
    const auto gets = [&](const std::string& name, std::size_t /*assignee*/) { return is_wanted(name); };
    ParallelTransfer transfer{state, assigned, false, gets};
    while (transfer.next_round()) transfer.scatter_round(source);
  }

 private:
  /// Whether this replica gives or gets its elements of a tensor, by its name and the rank that it is assigned to.
  using Filter = FunctionRef<bool(const std::string&, std::size_t)>;

  /// Replicas that have no part in a long transfer would otherwise take it for a stall.
  static constexpr std::size_t kRoundsBetweenMeetings = 16;

  /// How far one assigned replica has come.
  struct Stream {
    const AssignedTensors* assigned;
    std::size_t begun = 0;                 ///< Of its tensors.
    const ListedTensor* tensor = nullptr;  ///< Null before the first, and after the last.
    Shard window{};
    std::optional<SliceCursor> own{};  ///< If this replica takes part in the tensor.
  };

  /// One replica's slice of a tensor that is assigned to this one.
  struct Holder {
    std::size_t rank;
    SliceLayout layout;
    std::optional<SliceCursor> cursor{};
  };

  /// Bytes of a message that belong elsewhere.
  struct Run {
    std::byte* in_message;
    std::size_t offset, count;
    const ListedTensor* tensor = nullptr;  ///< If null, the offset is in the window.
  };

  ParallelTransfer(const StateCore& state, std::span<const AssignedTensors> assigned, bool is_gather, Filter takes_part)
      : state_{&state},
        is_gather_{is_gather},
        takes_part_{takes_part},
        // A round may stage a window for each stream.
        window_bytes_{std::clamp(std::bit_floor(4 * WindowedTransfer::kBytes / assigned.size()),
                                 WindowedTransfer::kBytes / 16, WindowedTransfer::kBytes)} {
    for (const AssignedTensors& tensors : assigned) {
      streams_.push_back({&tensors});
      find_holders(tensors);
    }
  }

  [[nodiscard]] Purpose purpose() const noexcept { return is_gather_ ? Purpose::save : Purpose::restore; }
  [[nodiscard]] std::size_t rank() const noexcept { return state_->replica.rank(); }
  [[nodiscard]] const ListedTensor& listed(const std::string& name) const { return state_->listing.tensors.at(name); }

  /// Collective.
  void find_holders(const AssignedTensors& tensors) {
    std::vector<std::vector<std::size_t>> own;
    own.reserve(tensors.names.size());
    for (const std::string& name : tensors.names)
      own.push_back(takes_part_(name, tensors.rank) ? listed(name).layout.bounds() : std::vector<std::size_t>{});
    const auto all = gather_encoded(state_->replica, own, purpose());
    if (tensors.rank != rank()) return;
    for (std::size_t index = 0; index < own.size(); ++index) {
      std::vector<Holder>& holders = holders_.emplace_back();
      for (std::size_t peer = 0; peer < all.size(); ++peer) {
        if (!all[peer][index].empty())
          holders.push_back({peer, listed(tensors.names[index]).layout.with_bounds(all[peer][index])});
      }
    }
  }

  /// Collective: whether any stream has another window.
  [[nodiscard]] bool next_round() {
    if (++rounds_ % kRoundsBetweenMeetings == 0) state_->replica.barrier(purpose());
    messages_.clear();
    staged_.clear();
    runs_.clear();
    bool has_any = false;
    for (Stream& stream : streams_) {
      std::size_t offset = stream.window.offset + stream.window.count;
      for (; stream.tensor == nullptr || offset == stream.tensor->total_bytes(); offset = 0) {
        if (!begin_tensor(stream)) break;
      }
      if (stream.tensor == nullptr) continue;
      stream.window = {offset, std::min(window_bytes_, stream.tensor->total_bytes() - offset)};
      has_any = true;
    }
    return has_any;
  }

  [[nodiscard]] bool begin_tensor(Stream& stream) {
    stream.tensor = nullptr;
    stream.own.reset();
    if (stream.begun == stream.assigned->names.size()) return false;
    const std::string& name = stream.assigned->names[stream.begun];
    stream.tensor = &listed(name);
    if (takes_part_(name, stream.assigned->rank)) stream.own.emplace(*stream.tensor);
    if (stream.assigned->rank == rank()) {
      for (Holder& holder : holders_[stream.begun])
        holder.cursor.emplace(holder.layout, stream.tensor->element_bytes());
    }
    ++stream.begun;
    return true;
  }

  void add_message(bool is_send, std::span<std::byte> bytes, std::size_t peer) {
    const auto to = static_cast<int>(peer);
    messages_.push_back(is_send ? PointToPoint::send(bytes, to) : PointToPoint::receive(bytes, to));
  }

  /// The messages of this replica's own elements, straight from or into their memory unless that is a GPU's.
  void add_own_messages() {
    for (Stream& stream : streams_) {
      if (!stream.own) continue;
      const std::size_t offset = stream.own->offset();
      const std::size_t count = stream.own->advance(stream.window, [](std::size_t, std::size_t, std::size_t) {});
      if (count == 0) continue;
      const bool is_staged = stream.tensor->is_on_device;
      std::byte* const data = is_staged ? staged_.emplace_back(count).data() : stream.tensor->data() + offset;
      if (is_staged) runs_.push_back({data, offset, count, stream.tensor});
      add_message(is_gather_, {data, count}, stream.assigned->rank);
    }
  }

  /// The messages of the window of this replica's stream, which it returns. Null if there is none.
  const Stream* add_window_messages() {
    const auto stream = std::ranges::find(streams_, rank(), [](const Stream& each) { return each.assigned->rank; });
    if (stream == streams_.end() || stream->tensor == nullptr) return nullptr;
    window_.resize(stream->window.count);
    for (Holder& holder : holders_[stream->begun - 1]) {
      const std::size_t count = holder.cursor->held_in(stream->window);
      std::byte* data = nullptr;
      holder.cursor->advance(stream->window, [&](std::size_t in_window, std::size_t in_message, std::size_t bytes) {
        if (in_message == 0) data = bytes == count ? &window_[in_window] : staged_.emplace_back(count).data();
        if (bytes != count) runs_.push_back({data + in_message, in_window, bytes});
      });
      if (count != 0) add_message(!is_gather_, {data, count}, holder.rank);
    }
    return &*stream;
  }

  void exchange() const {
    if (!messages_.empty()) state_->replica.exchange(messages_, purpose());
  }

  void gather_round(WindowedTransfer::Sink sink) {
    add_own_messages();
    const Stream* const stream = add_window_messages();
    for (const Run& run : runs_) {
      if (run.tensor != nullptr) state_->memory.read(*run.tensor, run.offset, {run.in_message, run.count});
    }
    exchange();
    for (const Run& run : runs_) {
      if (run.tensor == nullptr) std::copy_n(run.in_message, run.count, &window_[run.offset]);
    }
    if (stream != nullptr) sink(window_);
  }

  void scatter_round(Source source) {
    add_own_messages();
    if (const Stream* const stream = add_window_messages())
      source(stream->assigned->names[stream->begun - 1], stream->window.offset, window_);
    for (const Run& run : runs_) {
      if (run.tensor == nullptr) std::copy_n(&window_[run.offset], run.count, run.in_message);
    }
    exchange();
    for (const Run& run : runs_) {
      if (run.tensor != nullptr) state_->memory.write(*run.tensor, run.offset, {run.in_message, run.count});
    }
  }

  const StateCore* state_;
  bool is_gather_;
  Filter takes_part_;
  std::size_t window_bytes_;
  std::size_t rounds_ = 0;
  std::vector<Stream> streams_;
  std::vector<std::vector<Holder>> holders_;  // for each tensor that is assigned to this replica
  std::vector<std::byte> window_;
  std::vector<PointToPoint> messages_;
  std::deque<std::vector<std::byte>> staged_;
  std::vector<Run> runs_;
};

}  // namespace lockstep::detail
