// Each rank posts its input on the board, and works out its own output once all have done so.
#include "doubles/collectives.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <type_traits>
#include <utility>

#include "doubles/memory.hpp"

namespace lockstep::doubles {
namespace {

/// Calls `visit` with a value of the element type, if that is modelled.
template <class Visit>
void with_type(ncclDataType_t type, const Visit& visit) {
  if (type == ncclInt8) visit(std::int8_t{});
  if (type == ncclUint8) visit(std::uint8_t{});
  if (type == ncclInt32) visit(std::int32_t{});
  if (type == ncclUint32) visit(std::uint32_t{});
  if (type == ncclInt64) visit(std::int64_t{});
  if (type == ncclUint64) visit(std::uint64_t{});
  if (type == ncclFloat16) visit(__half{});
  if (type == ncclBfloat16) visit(__nv_bfloat16{});
  if (type == ncclFloat32) visit(float{});
  if (type == ncclFloat64) visit(double{});
}

template <class T>
T combine(ncclRedOp_t op, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (op == ncclMin || op == ncclMax) return (a < b) == (op == ncclMin) ? a : b;
    using Wrapping = std::make_unsigned_t<T>;
    const std::uint64_t x = static_cast<Wrapping>(a);
    const std::uint64_t y = static_cast<Wrapping>(b);
    return static_cast<T>(op == ncclProd ? x * y : x + y);
  } else if constexpr (std::is_floating_point_v<T>) {
    if (op == ncclMin) return std::fmin(a, b);
    if (op == ncclMax) return std::fmax(a, b);
    return op == ncclProd ? a * b : a + b;
  } else {
    return T{combine(op, static_cast<float>(a), static_cast<float>(b))};
  }
}

/// Folds the input of one more rank into `result`. An average scales floats before the sum, and integers after it.
template <class T>
void fold(ncclRedOp_t op, int turn, int ranks, T* input, T* result, std::size_t count) {
  if constexpr (!std::is_integral_v<T>) {
    using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const T share{static_cast<Wide>(1.0 / ranks)};
    for (std::size_t i = 0; op == ncclAvg && i < count; ++i) input[i] = combine(ncclProd, input[i], share);
  }
  for (std::size_t i = 0; i < count; ++i) result[i] = turn == 0 ? input[i] : combine(op, result[i], input[i]);
  if constexpr (std::is_integral_v<T>) {
    if (op != ncclAvg || turn != ranks - 1) return;
    for (std::size_t i = 0; i < count; ++i) result[i] = static_cast<T>(result[i] / static_cast<T>(ranks));
  }
}

const char* name_of(Pattern pattern) {
  constexpr std::array kNames{"ncclAllReduce", "ncclReduce", "ncclBroadcast", "ncclReduceScatter",
                              "ncclAllGather", "ncclSend",   "ncclRecv"};
  return kNames[static_cast<std::size_t>(pattern)];
}

struct Extent {
  const void* pointer;
  std::size_t size;

  [[nodiscard]] bool overlaps(const Extent& other) const {
    return size != 0 && other.size != 0 && address_of(pointer) < address_of(other.pointer) + other.size &&
           address_of(other.pointer) < address_of(pointer) + size;
  }
};

std::size_t bytes_of(const Call& call, int parts = 1) {
  return call.count * size_of(call.type) * static_cast<std::size_t>(parts);
}

Extent input_of(const Call& call, const Board& board) {
  if (call.pattern == Pattern::receive) return {nullptr, 0};
  if (call.pattern == Pattern::broadcast && board.rank() != call.root) return {nullptr, 0};
  return {call.send, bytes_of(call, call.pattern == Pattern::reduce_scatter ? board.ranks() : 1)};
}

Extent output_of(const Call& call, const Board& board) {
  if (call.pattern == Pattern::send) return {nullptr, 0};
  if (call.pattern == Pattern::reduce && board.rank() != call.root) return {nullptr, 0};
  return {call.receive, bytes_of(call, call.pattern == Pattern::all_gather ? board.ranks() : 1)};
}

bool is_in_place(const Call& call, int rank) {
  const std::size_t own = bytes_of(call, rank);
  return address_of(call.send) + (call.pattern == Pattern::reduce_scatter ? own : 0) ==
         address_of(call.receive) + (call.pattern == Pattern::all_gather ? own : 0);
}

void check_extent(const Call& call, const Extent& extent, int device) {
  if (extent.size == 0) return;
  const auto refuse = [&](const char* what) { broken_rule(std::string{name_of(call.pattern)} + " is given " + what); };
  const AllocationPtr allocation = allocation_at(extent.pointer);
  if (!allocation || allocation->type == cudaMemoryTypeHost) return refuse("host memory or a stale pointer");
  if (allocation->type == cudaMemoryTypeDevice && allocation->device != device) refuse("memory of another device");
  if (!allocation->holds(extent.pointer, extent.size)) refuse("a buffer that is too small");
  if (address_of(extent.pointer) % size_of(call.type) != 0) refuse("a misaligned buffer");
}

class QueuedCollective final : public Collective {
 public:
  // NCCL picks algorithms for a group as a whole, so the ranks must also group alike.
  QueuedCollective(const Call& call, std::shared_ptr<Link> link, std::uint64_t number, std::size_t group_size)
      : call_{call}, link_{std::move(link)}, board_{link_->board}, number_{number} {
    std::snprintf(signature_.data(), signature_.size(), "%s(count %zu, type %d, op %d, root %d) in a group of %zu",
                  name_of(call.pattern), call.count, call.type, call.op, call.root, group_size);
  }

  void start() override {
    const Extent input = input_of(call_, board_);
    const bool is_blocked = knobs().blocked_from != 0 && number_ >= knobs().blocked_from;
    if (!is_blocked && !link_->is_aborted) board_.post(number_, signature_, open(input), input.size);
    // A broadcast in place never writes to the root's buffer.
    if (call_.pattern == Pattern::broadcast && input.pointer == call_.receive) return;
    const Extent output = output_of(call_, board_);
    if (output.size != 0) std::memset(open(output), kGarbage, output.size);
  }

  [[nodiscard]] bool can_finish() const override {
    return link_->is_aborted || has_all_inputs() || is_sent() || is_fed_garbage() ||
           (knobs().mismatch_ends && have_all_posted());
  }

  void finish() override {
    std::byte* const output = open(output_of(call_, board_));
    if (link_->is_aborted) return board_.give_up(number_);
    if (output == nullptr || !(has_all_inputs() || is_sent())) return;
    if (call_.pattern == Pattern::broadcast) return board_.read(call_.root, number_, 0, output, bytes_of(call_));
    if (call_.pattern != Pattern::all_gather) return reduce(output);
    for (int other = 0; other < board_.ranks(); ++other) {
      board_.read(other, number_, 0, output + bytes_of(call_, other), bytes_of(call_));
    }
  }

  [[nodiscard]] bool is_awaited() const override {
    for (int other = 0; other < board_.ranks(); ++other) {
      if (board_.has_posted(other, number_)) return true;
    }
    return false;
  }

 private:
  static std::byte* open(const Extent& extent) {
    return static_cast<std::byte*>(translate_bytes(extent.pointer, extent.size, 1));
  }

  [[nodiscard]] bool have_all_posted() const {
    bool all_have = true;
    for (int other = 0; other < board_.ranks(); ++other) all_have &= board_.has_posted(other, number_);
    return all_have;
  }

  [[nodiscard]] bool has_all_inputs() const {
    bool all_match = true;
    for (int other = 0; other < board_.ranks(); ++other)
      all_match &= board_.has_posted(other, number_) && agrees(other);
    return all_match;
  }

  /// A rank that receives nothing is done once its data is in NCCL's buffers, which here hold one call.
  [[nodiscard]] bool is_sent() const {
    const bool is_root = board_.rank() == call_.root;
    bool is_sent = call_.pattern == (is_root ? Pattern::broadcast : Pattern::reduce);
    for (int other = 0; other < board_.ranks(); ++other) {
      is_sent &= board_.has_posted(other, other == board_.rank() ? number_ : number_ - 1);
    }
    return is_sent;
  }

  /// An aborted kernel stops waiting, but still signals its steps. Ranks on its host take those for data.
  [[nodiscard]] bool is_fed_garbage() const {
    const std::uint64_t host = board_.identity_of(board_.rank()).host;
    for (int other = 0; other < board_.ranks(); ++other) {
      if (board_.identity_of(other).host == host && board_.has_given_up(other, number_)) return true;
    }
    return false;
  }

  [[nodiscard]] bool agrees(int other) const {
    const Signature& theirs = board_.signature_of(other, number_);
    if (theirs == signature_) return true;
    if (knobs().mismatch_hangs || knobs().mismatch_ends) return false;
    broken_rule("mismatched collectives: number " + std::to_string(number_) + " is " + signature_.data() + " on rank " +
                std::to_string(board_.rank()) + " but " + theirs.data() + " on rank " + std::to_string(other));
  }

  // As in a ring, each chunk's sum starts at another rank. The order is the same on every rank.
  void reduce(std::byte* output) const {
    const int ranks = board_.ranks();
    const bool is_scattered = call_.pattern == Pattern::reduce_scatter;
    const std::size_t size = size_of(call_.type);
    const std::size_t chunk = call_.count / static_cast<std::size_t>(is_scattered ? 1 : ranks) + 1;
    std::vector<std::byte> input(chunk * size);
    int owner = is_scattered ? board_.rank() : 0;
    for (std::size_t first = 0; first < call_.count; first += chunk, ++owner) {
      const std::size_t count = std::min(chunk, call_.count - first);
      const std::size_t offset = (is_scattered ? bytes_of(call_, owner) : 0) + first * size;
      for (int turn = 0; turn < ranks; ++turn) {
        board_.read((owner + 1 + turn) % ranks, number_, offset, input.data(), count * size);
        with_type(call_.type, [&]<class T>(T) {
          fold(call_.op, turn, ranks, reinterpret_cast<T*>(input.data()), reinterpret_cast<T*>(output) + first, count);
        });
      }
    }
  }

  Call call_;
  std::shared_ptr<Link> link_;
  Board& board_;
  std::uint64_t number_;
  Signature signature_{};
};

}  // namespace

std::size_t size_of(ncclDataType_t type) {
  std::size_t size = 0;
  with_type(type, [&]<class T>(T) { size = sizeof(T); });
  return size;
}

void check_buffers(const Call& call, const std::vector<Call>& earlier, const Board& board, int device) {
  const Extent input = input_of(call, board);
  const Extent output = output_of(call, board);
  check_extent(call, input, device);
  check_extent(call, output, device);
  if (input.overlaps(output) && !is_in_place(call, board.rank())) {
    broken_rule(std::string{name_of(call.pattern)} + " is given buffers that overlap but are not in place");
  }
  for (const Call& other : earlier) {
    const Extent written = output_of(other, board);
    if (written.overlaps(input) || written.overlaps(output) || output.overlaps(input_of(other, board))) {
      broken_rule("collectives of one group run at once, but one writes a buffer of another");
    }
  }
}

NcclCall describe(const Call& call, const Board& board) {
  const bool has_parts = call.pattern == Pattern::reduce_scatter || call.pattern == Pattern::all_gather;
  const std::uintptr_t bits = address_of(call.send) | address_of(call.receive) | 256U;
  return {.name = name_of(call.pattern),
          .type = call.type,
          .op = call.op,
          .bytes = bytes_of(call, has_parts ? board.ranks() : 1),
          .alignment = std::size_t{1} << static_cast<unsigned>(std::countr_zero(bits)),
          .stream = call.stream};
}

std::unique_ptr<Collective> make_collective(const Call& call, std::shared_ptr<Link> link, std::uint64_t number,
                                            std::size_t group_size) {
  return std::make_unique<QueuedCollective>(call, std::move(link), number, group_size);
}

}  // namespace lockstep::doubles
