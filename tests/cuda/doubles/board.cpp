#include "doubles/board.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>

#include "doubles/control.hpp"

namespace lockstep::doubles {

/// A rank that only sends can be two collectives ahead of another.
constexpr std::uint64_t kPostsKept = 3;

/// Written only by its rank.
struct Board::RankSlot {
  std::atomic<pid_t> process;
  std::atomic<bool> has_joined;
  std::atomic<bool> has_left;
  std::atomic<std::uint64_t> posted;
  std::atomic<std::uint64_t> given_up;
  Identity identity;
  std::array<Signature, kPostsKept> signatures;
  std::atomic<bool> has_given_up_messages;
  std::array<std::atomic<std::uint64_t>, kMostRanks> sent;  // by peer, like the rest
  std::array<std::atomic<std::uint64_t>, kMostRanks> expected;
  std::array<std::atomic<Connection>, kMostRanks> sending;
  std::array<std::atomic<Connection>, kMostRanks> receiving;
};

namespace {

using detail::File;

constexpr std::uint64_t kMagic = 0x00ff'0a00'8064'0001;  // text handling would mangle these bytes
constexpr std::size_t kSlotBytes = 16384;

[[noreturn]] void fail(const char* call) {
  const int error = errno;
  broken_rule(std::string{call} + " failed inside the double, errno " + std::to_string(error));
}

void require(bool succeeded, const char* call) {
  if (!succeeded) fail(call);
}

/// The file is sparse: after the slots, each input has more room than it can need.
off_t place_of(int rank, std::uint64_t number) {
  return static_cast<off_t>((static_cast<std::uint64_t>(rank) * kPostsKept + number % kPostsKept + 1) << 36U);
}

/// After the inputs, each lane has a log of its messages.
off_t place_in_lane(int from, int to, std::uint64_t offset) {
  return place_of(kMostRanks + (from * kMostRanks) + to, 0) + static_cast<off_t>(offset);
}

std::size_t at(int rank) { return static_cast<std::size_t>(rank); }

void write_at(const File& file, off_t place, const void* from, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t written =
        ::pwrite(file.get(), static_cast<const char*>(from) + done, size - done, place + static_cast<off_t>(done));
    require(written > 0, "pwrite");
    done += static_cast<std::size_t>(written);
  }
}

void read_at(const File& file, off_t place, void* to, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t got =
        ::pread(file.get(), static_cast<char*>(to) + done, size - done, place + static_cast<off_t>(done));
    require(got > 0, "pread");
    done += static_cast<std::size_t>(got);
  }
}

sockaddr_un socket_address(const Invitation& invitation) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  std::snprintf(&address.sun_path[1], sizeof address.sun_path - 1, "lockstep-nccl-double-%s-%s",
                std::to_string(invitation.process).c_str(), std::to_string(invitation.nonce).c_str());
  return address;
}

/// A message of one byte and one file descriptor.
struct Parcel {
  Parcel() {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

void send_file(const File& socket, const File& file) {
  Parcel parcel;
  cmsghdr* const rights = CMSG_FIRSTHDR(&parcel.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  const int descriptor = file.get();
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  ::sendmsg(socket.get(), &parcel.header, MSG_NOSIGNAL);  // a rank that has died needs no file
}

void serve(File listener, const File& file) {
  unsigned char ranks = 1;
  for (unsigned served = 0; served < ranks;) {
    const File guest{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    require(guest || errno == EINTR || errno == ECONNABORTED, "accept4");
    if (!guest || ::recv(guest.get(), &ranks, 1, 0) != 1) continue;
    if (++served == ranks) listener = File{};  // before the last rank can finish, so that reuse is always refused
    send_file(guest, file);
  }
}

}  // namespace

Invitation invite() {
  static std::atomic<std::uint64_t> made{0};
  const auto now = static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
  const Invitation invitation{kMagic, static_cast<std::uint64_t>(::getpid()), (now << 8U) + ++made};
  File file{::memfd_create("nccl-double", MFD_CLOEXEC)};
  require(file && ::ftruncate(file.get(), kSlotBytes) == 0, "memfd_create");
  File listener{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (listener.get() < 0) fail("socket");
  const sockaddr_un address = socket_address(invitation);
  require(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "bind");
  require(::listen(listener.get(), 2 * kMostRanks) == 0, "listen");
  std::thread{serve, std::move(listener), std::move(file)}.detach();
  return invitation;
}

Board::Board(const Invitation& invitation, int rank, const Identity& identity)
    : rank_{rank}, identity_{identity}, socket_{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)} {
  if (socket_.get() < 0) fail("socket");
  if (invitation.magic != kMagic) broken_rule("the unique id is not one from ncclGetUniqueId");
  if (ranks() > kMostRanks) broken_rule("more than " + std::to_string(kMostRanks) + " ranks are not modelled");
  const sockaddr_un address = socket_address(invitation);
  const auto count = static_cast<unsigned char>(ranks());
  if (::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::send(socket_.get(), &count, 1, MSG_NOSIGNAL) != 1) {
    socket_ = File{};
  }
}

Board::~Board() {
  if (slots_ != nullptr) ::munmap(slots_, kSlotBytes);
}

void Board::take_seat() {
  static_assert(kMostRanks * sizeof(RankSlot) <= kSlotBytes);
  void* const mapping = ::mmap(nullptr, kSlotBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  require(mapping != MAP_FAILED, "mmap");
  slots_ = static_cast<RankSlot*>(mapping);
  RankSlot& slot = slots_[rank_];
  if (slot.process.exchange(::getpid()) != 0) broken_rule("two ranks claim number " + std::to_string(rank_));
  slot.identity = identity_;
  slot.has_joined = true;
}

Board::Joining Board::join() {
  if (slots_ == nullptr) {
    if (!socket_) return Joining::refused;
    Parcel parcel;
    const ssize_t received = ::recvmsg(socket_.get(), &parcel.header, MSG_CMSG_CLOEXEC);
    if (received < 0 && (errno == EAGAIN || errno == EINTR)) return Joining::waiting;
    socket_ = File{};
    const cmsghdr* const rights = CMSG_FIRSTHDR(&parcel.header);
    if (received != 1 || rights == nullptr) return Joining::refused;
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    file_ = File{descriptor};
    take_seat();
  }
  for (int other = 0; other < ranks(); ++other) {
    if (!slots_[other].has_joined) return Joining::waiting;
    if (identity_of(other).ranks != ranks()) broken_rule("the ranks disagree on how many they are");
  }
  return Joining::complete;
}

void Board::leave() {
  if (slots_ != nullptr) slots_[rank_].has_left = true;
}

const Identity& Board::identity_of(int other) const { return slots_[other].identity; }

bool Board::is_gone(int other) const {
  if (slots_[other].has_left) return true;
  // A signal would still find a process that its parent has not collected.
  const std::string path = "/proc/" + std::to_string(slots_[other].process) + "/stat";
  const File status{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  std::array<char, 128> text{};
  if (!status || ::read(status.get(), text.data(), text.size() - 1) <= 0) return true;
  return std::strstr(text.data(), ") Z ") != nullptr;
}

void Board::post(std::uint64_t number, const Signature& signature, const void* input, std::size_t size) {
  write_at(file_, place_of(rank_, number), input, size);
  slots_[rank_].signatures[number % kPostsKept] = signature;
  slots_[rank_].posted = number;
}

bool Board::has_posted(int other, std::uint64_t number) const { return slots_[other].posted >= number; }

void Board::give_up(std::uint64_t number) { slots_[rank_].given_up = number; }

bool Board::has_given_up(int other, std::uint64_t number) const { return slots_[other].given_up >= number; }

const Signature& Board::signature_of(int other, std::uint64_t number) const {
  return slots_[other].signatures[number % kPostsKept];
}

void Board::read(int other, std::uint64_t number, std::size_t offset, void* to, std::size_t size) const {
  read_at(file_, place_of(other, number) + static_cast<off_t>(offset), to, size);
}

bool Board::reach(int peer, bool is_send, Connection stage) {
  std::atomic<Connection>& own = (is_send ? slots_[rank_].sending : slots_[rank_].receiving)[at(peer)];
  own = std::max(own.load(), stage);
  return (is_send ? slots_[peer].receiving : slots_[peer].sending)[at(rank_)] >= stage;
}

std::uint64_t Board::send(int to, const MessageHeader& header, const void* data) {
  std::uint64_t& offset = bytes_sent_[at(to)];
  write_at(file_, place_in_lane(rank_, to, offset), &header, sizeof header);
  write_at(file_, place_in_lane(rank_, to, offset + sizeof header), data, header.bytes);
  offset += sizeof header + header.bytes;
  return ++slots_[rank_].sent[at(to)];
}

std::uint64_t Board::expect(int from) { return ++slots_[rank_].expected[at(from)]; }
std::uint64_t Board::sent(int from, int to) const { return slots_[from].sent[at(to)]; }
std::uint64_t Board::expected(int from, int to) const { return slots_[to].expected[at(from)]; }

bool Board::receive(int from, const MessageHeader& header, void* data) {
  std::uint64_t& offset = bytes_received_[at(from)];
  MessageHeader theirs{};
  read_at(file_, place_in_lane(from, rank_, offset), &theirs, sizeof theirs);
  const bool agrees = theirs.bytes == header.bytes && theirs.type == header.type;
  if (agrees) read_at(file_, place_in_lane(from, rank_, offset + sizeof theirs), data, header.bytes);
  offset += sizeof theirs + theirs.bytes;
  return agrees;
}

void Board::give_up_messages() { slots_[rank_].has_given_up_messages = true; }
bool Board::has_given_up_messages(int other) const { return slots_[other].has_given_up_messages; }

}  // namespace lockstep::doubles
