#include "doubles/messages.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

namespace lockstep::doubles {
namespace {

/// NCCL's buffers take a message of this size before its receiver has come.
constexpr std::size_t kBufferedBytes = 4096;

bool is_send(const Call& call) { return call.pattern == Pattern::send; }

class QueuedMessages final : public Collective {
 public:
  QueuedMessages(std::vector<Call> calls, std::shared_ptr<Link> link)
      : calls_{std::move(calls)}, link_{std::move(link)}, board_{link_->board} {}

  void start() override {
    for (const Call& call : calls_) {
      if (is_send(call)) {
        numbers_.push_back(link_->is_aborted ? 0 : board_.send(call.root, header_of(call), open(call.send, call)));
      } else {
        std::memset(open(call.receive, call), kGarbage, header_of(call).bytes);
        numbers_.push_back(board_.expect(call.root));
      }
    }
  }

  [[nodiscard]] bool can_finish() const override {
    bool all_can = true;
    for (std::size_t index = 0; index < calls_.size(); ++index) all_can &= has_moved(index) || is_fed_garbage(index);
    return all_can || link_->is_aborted;
  }

  void finish() override {
    if (link_->is_aborted) return board_.give_up_messages();
    for (std::size_t index = 0; index < calls_.size(); ++index) {
      const Call& call = calls_[index];
      if (is_send(call) || !has_moved(index)) continue;
      if (board_.receive(call.root, header_of(call), open(call.receive, call)) || knobs().mismatch_ends) continue;
      broken_rule("mismatched messages: number " + std::to_string(numbers_[index]) + " from rank " +
                  std::to_string(call.root) + " to rank " + std::to_string(board_.rank()));
    }
  }

  [[nodiscard]] bool is_awaited() const override {
    const int own = board_.rank();
    return std::ranges::any_of(calls_, [&](const Call& call) {
      return is_send(call) ? board_.expected(own, call.root) > board_.sent(own, call.root)
                           : board_.sent(call.root, own) > board_.expected(call.root, own);
    });
  }

 private:
  static MessageHeader header_of(const Call& call) {
    return {call.count * size_of(call.type), static_cast<std::uint64_t>(call.type)};
  }

  static void* open(const void* buffer, const Call& call) { return translate_bytes(buffer, header_of(call).bytes, 1); }

  [[nodiscard]] bool has_moved(std::size_t index) const {
    const Call& call = calls_[index];
    if (!is_send(call)) return board_.sent(call.root, board_.rank()) >= numbers_[index];
    const std::uint64_t buffered = header_of(call).bytes <= kBufferedBytes ? 1 : 0;
    return board_.expected(board_.rank(), call.root) + buffered >= numbers_[index];
  }

  /// As in a collective.
  [[nodiscard]] bool is_fed_garbage(std::size_t index) const {
    const int peer = calls_[index].root;
    return board_.identity_of(peer).host == board_.identity_of(board_.rank()).host &&
           board_.has_given_up_messages(peer);
  }

  std::vector<Call> calls_;  // the peer is in `root`
  std::shared_ptr<Link> link_;
  Board& board_;
  std::vector<std::uint64_t> numbers_;  // of each in its lane
};

}  // namespace

bool connect(const std::vector<Call>& messages, Board& board) {
  for (const Board::Connection stage : {Board::Connection::offered, Board::Connection::made}) {
    bool have_all = true;
    for (const Call& call : messages)
      have_all &= call.root == board.rank() || board.reach(call.root, is_send(call), stage);
    if (!have_all) return false;
  }
  return true;
}

std::unique_ptr<Collective> make_messages(std::vector<Call> messages, std::shared_ptr<Link> link) {
  return std::make_unique<QueuedMessages>(std::move(messages), std::move(link));
}

}  // namespace lockstep::doubles
