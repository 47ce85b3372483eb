// What the launcher and its agent on a host say to each other, over a pair of pipes or over ssh.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/process.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

/// An agent's first words. The number changes with anything in this file.
inline constexpr std::string_view kGreeting = "lockstep-run agent, protocol 3\n";
inline constexpr std::chrono::milliseconds kBeat{250};
/// How long either end may be silent before the job's own limit is known.
inline constexpr std::chrono::seconds kSetUpSilence{60};
/// How much output an agent may send ahead of what has been printed. Past that, workers wait, and heartbeats go on.
inline constexpr std::int64_t kOutputWindow = std::int64_t{256} * 1024;
inline constexpr std::size_t kMaxPacketBytes = std::size_t{64} << 20U;

/// Each with its fields.
enum class Say : char {
  beat = 'b',
  // To an agent:
  piece = 'c',  ///< The next bytes of the program.
  prepare =
      'p',       ///< Silence limit in ms or 0, ports, probe token or nothing, folders to try, program, is copied, PATH.
  probe = 'q',   ///< Id, host, port, token, whether to measure.
  start = 's',   ///< Rank, arguments, variables, whether standard output is a terminal, variables to unset.
  signal = 'k',  ///< Its number, for all workers.
  dismiss = 'd',  ///< The rank of a worker to kill.
  credit = 'w',   ///< Bytes of output that have been printed.
  // From an agent:
  ready = 'R',    ///< Ports, folder, the program's path, an `errno` for that, SSH_CONNECTION, host name.
  problem = 'P',  ///< Why it gives up.
  probed = 'Q',   ///< Id, then a `ProbeResult`.
  output = 'O',   ///< Rank, `Stream`, bytes.
  ended = 'E',    ///< Rank, status from `waitpid`.
  closed = 'C'    ///< Rank. No more output follows.
};

enum class Stream : std::uint8_t { out, error, status };

using Fields = std::vector<std::string>;

/// Any bytes, each field after its length. A list inside a field is packed in the same way.
[[nodiscard]] inline std::string pack(const Fields& fields) {
  std::string out;
  for (const std::string& field : fields) {
    for (unsigned shift = 0; shift < 32; shift += 8) out += static_cast<char>(field.size() >> shift);
    out += field;
  }
  return out;
}

/// The field that `rest` starts with, which is then dropped from it. Nothing if it is not all there.
[[nodiscard]] inline std::optional<std::string_view> take_field(std::string_view& rest) {
  if (rest.size() < 4) return std::nullopt;
  std::size_t size = 0;
  for (std::size_t at = 0; at < 4; ++at) size |= std::size_t{static_cast<std::uint8_t>(rest[at])} << (8 * at);
  if (size > kMaxPacketBytes) throw Error{"something else wrote into the connection"};
  if (rest.size() - 4 < size) return std::nullopt;
  const std::string_view field = rest.substr(4, size);
  rest.remove_prefix(4 + size);
  return field;
}

[[nodiscard]] inline Fields unpack(std::string_view packed) {
  Fields fields;
  while (const auto field = take_field(packed)) fields.emplace_back(*field);
  return fields;
}

struct Packet {
  Say kind = Say::beat;
  Fields fields{};

  [[nodiscard]] const std::string& at(std::size_t index) const {
    if (index >= fields.size()) throw Error{"something else wrote into the connection"};
    return fields[index];
  }

  template <class T = int>
  [[nodiscard]] T number(std::size_t index) const {
    return static_cast<T>(parse_whole_number(at(index)).value_or(0));
  }
};

/// One end of a conversation. Nothing here waits.
class Line {
 public:
  Line() = default;
  Line(File from, File to) : from_{non_blocking(std::move(from))}, to_{non_blocking(std::move(to))} {}

  [[nodiscard]] bool is_open() const noexcept { return static_cast<bool>(from_); }
  [[nodiscard]] std::size_t backlog() const noexcept { return outgoing_.size() - sent_; }

  void watch(Waiter& waiter) const {
    waiter.add(from_);
    if (backlog() > 0) waiter.add(to_, POLLOUT);
  }

  void send_text(std::string_view bytes) {
    if (to_) outgoing_ += bytes;
  }
  void send(const Packet& packet) { send_text(pack({static_cast<char>(packet.kind) + pack(packet.fields)})); }

  /// Writes what fits, and says whether anything did.
  bool flush() {
    if (backlog() == 0) return false;
    const ssize_t count = ::write(to_.get(), outgoing_.data() + sent_, backlog());
    if (count < 0 && errno != EAGAIN && errno != EINTR) hang_up();
    if (count <= 0) return false;
    sent_ += static_cast<std::size_t>(count);
    if (sent_ >= backlog()) outgoing_.erase(0, std::exchange(sent_, 0));
    return true;
  }

  /// Reads what has come, and says whether anything had.
  bool fill() {
    const std::string bytes = read_some(from_);
    incoming_ += bytes;
    return !bytes.empty();
  }

  /// Drops all up to the end of `marker`, if that has come. Login scripts may print anything before it.
  [[nodiscard]] bool skip_past(std::string_view marker) {
    constexpr std::size_t most_kept = 4096;
    const std::size_t at = incoming_.find(marker);
    if (at != std::string::npos) {
      incoming_.erase(0, at + marker.size());
    } else if (incoming_.size() > most_kept) {
      incoming_.erase(0, incoming_.size() - most_kept);
    }
    return at != std::string::npos;
  }

  [[nodiscard]] std::vector<Packet> receive() {
    std::vector<Packet> packets;
    std::string_view rest = incoming_;
    while (const auto whole = take_field(rest)) {
      if (!whole->empty()) packets.push_back({static_cast<Say>(whole->front()), unpack(whole->substr(1))});
    }
    incoming_.erase(0, incoming_.size() - rest.size());
    return packets;
  }

  /// The other end reads the end of its input.
  void hang_up() {
    to_ = File{};
    outgoing_.clear();
    sent_ = 0;
  }

 private:
  File from_;
  File to_;
  std::string incoming_;
  std::string outgoing_;
  std::size_t sent_ = 0;
};

}  // namespace lockstep::detail::launcher
