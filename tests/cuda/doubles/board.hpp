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

/// One rank's view. Collectives are numbered from 1, and a rank posts one only after it has finished the one before.
class Board {
 public:
  enum class Joining { waiting, complete, refused };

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

 private:
  struct RankSlot;

  void take_seat();

  int rank_;
  Identity identity_;
  detail::File socket_;
  detail::File file_;
  RankSlot* slots_ = nullptr;
};

}  // namespace lockstep::doubles
