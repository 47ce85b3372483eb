// Finding the workers on this host, and handing them shared memory.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/file.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/net/link/key.hpp>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Abstract Unix sockets from each worker of a host to its first. Two workers are on one host exactly when they can
/// connect this way and have the same user, whatever their host names say.
///
/// The memory is an unnamed file, so a killed job leaves nothing behind. Nothing here waits: callers put a barrier
/// between one side's step and the other's.
class HostLinks {
 public:
  /// `key` is empty for a job that authenticates nothing.
  explicit HostLinks(std::optional<Key> key) : key_{std::move(key)} {}

  /// New links with the same key, for a group.
  [[nodiscard]] HostLinks unconnected() const { return HostLinks{key_}; }

  /// Lets later workers find this one. Returns false if they will not be able to.
  bool listen(std::uint64_t token) {
    token_ = token;
    listener_ = open_socket();
    const auto [address, length] = address_of(token);
    return listener_ && ::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0 &&
           ::listen(listener_.get(), SOMAXCONN) == 0;
  }

  /// Whether the worker with this token is on this host. If so, it is taken as the host's first.
  bool connect(std::uint64_t token) {
    File socket = open_socket();
    const auto [address, length] = address_of(token);
    if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0) return false;
    if (!has_same_user(socket)) return false;
    say(socket, proof("guest", token, token_));
    to_first_ = std::move(socket);
    awaited_proof_ = proof("first", token, token_);
    return true;
  }

  /// Takes the connections of the workers with these tokens, and stops listening.
  void accept_all(std::span<const std::uint64_t> others) {
    std::map<std::string, std::uint64_t> expected;  // by digest, so that the search's timing gives no proof away
    for (const std::uint64_t other : others) expected.emplace(sign(proof("guest", token_, other)), other);
    while (File socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
      const auto other = expected.find(sign(hear(socket)));
      if (!has_same_user(socket) || other == expected.end()) continue;
      say(socket, proof("first", token_, other->second));
      expected.erase(other);
      to_others_.push_back(std::move(socket));
    }
    listener_ = File{};
  }

  /// On a host's first worker: makes a file of `bytes`, which nobody can shrink, and sends it to the others.
  /// @throws Error
  void publish(std::size_t bytes) {
    own_copy_ = File{};
    rlimit limit{};  // going past it would raise SIGXFSZ
    if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) fail("the file size limit", EFBIG);
    File file{::memfd_create("lockstep", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
    if (!file) fail("memfd_create", errno);
    if (::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) fail("ftruncate", errno);
    if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) fail("sealing", errno);
    for (const File& socket : to_others_) {
      DescriptorMessage carrier;
      cmsghdr* const header = CMSG_FIRSTHDR(&carrier.message);
      header->cmsg_level = SOL_SOCKET;
      header->cmsg_type = SCM_RIGHTS;
      header->cmsg_len = CMSG_LEN(sizeof(int));
      const int descriptor = file.get();
      std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
      ::sendmsg(socket.get(), &carrier.message, MSG_NOSIGNAL);  // one that does not get it says so
    }
    own_copy_ = std::move(file);
  }

  /// Maps the file that was last published, of `bytes`. It first reserves the part `own`, in bytes, which puts those
  /// pages near this process and turns a shortage into an error here instead of SIGBUS later. @throws Error
  [[nodiscard]] std::shared_ptr<std::byte> map(std::size_t bytes, Shard own) {
    if (!awaited_proof_.empty() && !Key::matches(hear(to_first_), std::exchange(awaited_proof_, ""))) {
      throw Error{"the host's first worker did not prove that it is part of this job"};
    }
    const File file = to_first_ ? receive() : std::move(own_copy_);
    if (!file) throw Error{"the host's first worker sent no shared memory"};
    // In pieces, because a signal undoes an unfinished call, and a profiler's signals would undo a long one for ever.
    for (std::size_t done = 0; done < own.count;) {
      const std::size_t step = std::min(own.count - done, kMiB);
      if (::fallocate(file.get(), 0, static_cast<off_t>(own.offset + done), static_cast<off_t>(step)) == 0) {
        done += step;
      } else if (errno != EINTR) {
        fail("fallocate", errno);
      }
    }
    return map_memory(bytes, file.get());
  }

 private:
  /// A message of one byte with room for one descriptor.
  struct DescriptorMessage {
    DescriptorMessage() {
      message.msg_iov = &content;
      message.msg_iovlen = 1;
      message.msg_control = control.data();
      message.msg_controllen = control.size();
    }
    DescriptorMessage(const DescriptorMessage&) = delete;
    DescriptorMessage& operator=(const DescriptorMessage&) = delete;
    ~DescriptorMessage() = default;

    char byte = 0;
    iovec content{&byte, 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{};
  };

  [[noreturn]] static void fail(std::string_view step, int error) { throw Error{text(step, ": ", error_text(error))}; }

  [[nodiscard]] static File open_socket() {
    return File{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  }

  [[nodiscard]] static std::pair<sockaddr_un, socklen_t> address_of(std::uint64_t token) {
    const std::string name = text("lockstep-", token);
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    name.copy(&address.sun_path[1], name.size());  // the zero before it makes the name abstract
    return {address, static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size())};
  }

  [[nodiscard]] std::string sign(const std::string& statement) const {
    if (!key_) return statement;
    const Key::Bytes code = key_->derive("host link " + statement);
    return {code.begin(), code.end()};
  }

  /// Each end's token is random, new and known to the other from the control plane, so it serves as its challenge.
  [[nodiscard]] std::string proof(std::string_view role, std::uint64_t first, std::uint64_t other) const {
    return sign(text("host ", role, " ", first, " ", other));
  }

  static void say(const File& socket, const std::string& words) {
    ::send(socket.get(), words.data(), words.size(), MSG_NOSIGNAL);
  }

  [[nodiscard]] static std::string hear(const File& socket) {
    std::array<char, 128> words{};
    const ssize_t length = ::recv(socket.get(), words.data(), words.size(), 0);
    return {words.data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0))};
  }

  [[nodiscard]] static bool has_same_user(const File& socket) {
    ucred peer{};
    socklen_t length = sizeof peer;
    return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == ::geteuid();
  }

  [[nodiscard]] File receive() const {
    DescriptorMessage carrier;
    if (::recvmsg(to_first_.get(), &carrier.message, MSG_CMSG_CLOEXEC) != 1) return File{};
    const cmsghdr* const header = CMSG_FIRSTHDR(&carrier.message);
    if (header == nullptr || header->cmsg_type != SCM_RIGHTS || header->cmsg_len != CMSG_LEN(sizeof(int)))
      return File{};
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return File{descriptor};
  }

  std::optional<Key> key_;
  std::uint64_t token_ = 0;
  std::string awaited_proof_;
  File listener_;
  File to_first_;
  std::vector<File> to_others_;
  File own_copy_;
};

/// Runs `step`, and returns the reason if it throws an `Error`; empty otherwise.
[[nodiscard]] inline std::string trouble_with(const auto& step) {
  try {
    step();
  } catch (const Error& error) {
    return std::string{cause_of(error)};
  }
  return {};
}

}  // namespace lockstep::detail
