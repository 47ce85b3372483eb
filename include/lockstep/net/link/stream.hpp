// A link's bytes, encrypted or not.
#pragma once

#include <cerrno>
#include <cstddef>
#include <lockstep/base/file.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/net/link/socket_io.hpp>
#include <lockstep/net/link/tls_session.hpp>
#include <memory>
#include <span>
#include <string>
#include <utility>

namespace lockstep::detail {

/// A socket and its cipher state. It never waits, and one thread at a time uses it: the network thread for messages,
/// and a replica's for collectives.
class Stream {
 public:
  explicit Stream(File socket) : socket_{std::move(socket)} {}

  [[nodiscard]] int descriptor() const noexcept { return socket_.get(); }

  /// Null while bytes go in the clear.
  [[nodiscard]] TlsSession* tls() const noexcept { return tls_.get(); }

  void start_tls(const TlsContext& context, bool has_dialled) {
    tls_ = std::make_unique<TlsSession>(context, descriptor(), has_dialled);
  }

  /// Goes on in the clear. Both ends do it at the same place in the stream.
  void stop_tls() noexcept { tls_.reset(); }

  /// Sends what it can of `head` and then `body`. After `blocked`, the next call must offer the same bytes again.
  [[nodiscard]] Transfer write(std::span<const std::byte> head, std::span<const std::byte> body = {}) {
    return tls_ ? tls_->write(head, body) : transfer_on(descriptor(), true, head, body);
  }

  [[nodiscard]] Transfer read(std::span<std::byte> head, std::span<std::byte> body = {}) {
    return tls_ ? tls_->read(head, body) : transfer_on(descriptor(), false, head, body);
  }

  /// Whether it has ended over bytes that the other end did not send as they came.
  [[nodiscard]] bool is_corrupted() const noexcept { return tls_ && !tls_->fault().empty(); }

  /// Why a transfer has ended, in words that follow the name of the other end. A killed process ends some connections
  /// and resets others, and all its peers should say the same of it.
  [[nodiscard]] std::string describe(const Transfer& ending) const {
    if (is_corrupted()) return text("data on its link was damaged or altered on the way (TLS: ", tls_->fault(), ")");
    const bool is_closed = ending.error == 0 || ending.error == ECONNRESET || ending.error == EPIPE;
    return is_closed ? "it closed the connection" : "its connection broke: " + error_text(ending.error);
  }

 private:
  File socket_;
  std::unique_ptr<TlsSession> tls_;
};

}  // namespace lockstep::detail
