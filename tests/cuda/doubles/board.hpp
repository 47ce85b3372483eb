// Where the ranks of a communicator meet, whether threads or processes: an anonymous file that the maker of the unique
// id hands out over an abstract Unix socket. Neither has a name in a file system, so a killed job leaves nothing.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/file.hpp>

namespace lockstep::doubles {

inline constexpr int kMostRanks = 16;

/// The start of a unique id.
struct Invitation {
  std::uint64_t magic;
  std::uint64_t process;
  std::uint64_t nonce;
};

/// Makes a board, and serves it from a thread of this process until all ranks have fetched it.
[[nodiscard]] Invitation invite();

struct Identity {
  int ranks;
  int version;
  std::uint64_t host;
  int gpu;
};

/// A collective's description, which all ranks must agree on.
using Signature = std::array<char, 128>;

/// What both ends of a message must agree on.
struct MessageHeader {
  std::uint64_t bytes;
  std::uint64_t type;
};

/// One rank's view. Collectives are numbered from 1, and a rank posts one only after it has finished the one before.
class Board {
 public:
  enum class Joining { waiting, complete, refused };
  enum class Connection : std::uint8_t { none, offered, made };

  Board(const Invitation& invitation, int rank, const Identity& identity);
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board();

  /// Never blocks; call it until all ranks are there. The rest needs that, except for `leave`.
  [[nodiscard]] Joining join();
  void leave();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return identity_.ranks; }
  [[nodiscard]] const Identity& identity_of(int other) const;

  /// Whether that rank has left or its process has ended. A stopped process has not.
  [[nodiscard]] bool is_gone(int other) const;

  void post(std::uint64_t number, const Signature& signature, const void* input, std::size_t size);
  [[nodiscard]] bool has_posted(int other, std::uint64_t number) const;
  /// An abort has ended this rank's part in that collective.
  void give_up(std::uint64_t number);
  [[nodiscard]] bool has_given_up(int other, std::uint64_t number) const;
  [[nodiscard]] const Signature& signature_of(int other, std::uint64_t number) const;
  void read(int other, std::uint64_t number, std::size_t offset, void* to, std::size_t size) const;

  /// Brings this end of a lane to or from `peer` up to `stage`, and returns whether the other end is there too.
  [[nodiscard]] bool reach(int peer, bool is_send, Connection stage);

  /// These two begin the next message of a lane, and return its number, counted from 1.
  [[nodiscard]] std::uint64_t send(int to, const MessageHeader& header, const void* data);
  [[nodiscard]] std::uint64_t expect(int from);
  [[nodiscard]] std::uint64_t sent(int from, int to) const;
  [[nodiscard]] std::uint64_t expected(int from, int to) const;
  /// Takes the next message, which must have been sent. Returns false, and leaves `data` alone, if its header differs.
  [[nodiscard]] bool receive(int from, const MessageHeader& header, void* data);
  void give_up_messages();
  [[nodiscard]] bool has_given_up_messages(int other) const;

 private:
  struct RankSlot;

  void take_seat();

  int rank_;
  Identity identity_;
  detail::File socket_;
  detail::File file_;
  RankSlot* slots_ = nullptr;
  std::array<std::uint64_t, kMostRanks> bytes_sent_{};  // in each lane, with the headers
  std::array<std::uint64_t, kMostRanks> bytes_received_{};
};

}  // namespace lockstep::doubles
