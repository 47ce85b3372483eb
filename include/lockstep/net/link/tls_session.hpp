// The cipher state of one link.
#pragma once

#include <openssl/bio.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/text.hpp>
#include <lockstep/net/link/socket_io.hpp>
#include <lockstep/net/link/tls_context.hpp>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// TLS over a socket that never blocks. One thread at a time uses it. It sends no closing alert, which a forked child
/// could send too; the messages inside show whether a stream was cut short.
class TlsSession {
 public:
  /// The socket must outlive it. @throws std::bad_alloc
  TlsSession(const TlsContext& context, int socket, bool has_dialled)
      : socket_{socket}, records_per_key_{context.records_per_key()}, connection_{::SSL_new(context.get())} {
    BIO* const bio = connection_ && bio_method() != nullptr ? ::BIO_new(bio_method()) : nullptr;
    if (bio == nullptr) throw std::bad_alloc{};
    ::SSL_set_default_read_buffer_len(connection_.get(), kReadBytes);
    ::BIO_set_data(bio, this);
    ::BIO_set_init(bio, 1);
    ::SSL_set_bio(connection_.get(), bio, bio);
    // A listener could ignore the key and offer a certificate. With no trusted root, none verifies. At the listening
    // end this flag would ask for a caller's certificate, and OpenSSL would then refuse the key.
    if (has_dialled) ::SSL_set_verify(connection_.get(), SSL_VERIFY_PEER, nullptr);
    has_dialled ? ::SSL_set_connect_state(connection_.get()) : ::SSL_set_accept_state(connection_.get());
  }

  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession() = default;

  /// `moved` once the other end has proved that it has the key. If `blocked`, see `has_output`.
  [[nodiscard]] Transfer handshake() {
    ::ERR_clear_error();
    const int result = ::SSL_do_handshake(connection_.get());
    if (result != 1) return outcome_of(result);
    if (::SSL_session_reused(connection_.get()) != 1) return fail("it did not use the key");
    return flush();
  }

  /// Lets OpenSSL take several records in one system call. Afterwards the link can no longer go on in the clear.
  void read_ahead() noexcept { ::SSL_set_read_ahead(connection_.get(), 1); }

  /// Counts bytes only once their records are with the kernel, so nobody need flush. After `blocked`, the next call
  /// must offer the same bytes again.
  [[nodiscard]] Transfer write(std::span<const std::byte> head, std::span<const std::byte> body) {
    const std::size_t offered = head.size() + body.size();
    if (sealed_ == 0 && !seal(head, body)) return fail(tls_error_text());
    Transfer result = flush();
    if (result.status == Transfer::Status::moved) {
      result.bytes = std::min(sealed_, offered);
      sealed_ -= result.bytes;
    }
    return result;
  }

  /// Gives only bytes whose record has been authenticated. After `blocked`, none wait where `poll` cannot see them.
  [[nodiscard]] Transfer read(std::span<std::byte> head, std::span<std::byte> body) {
    if (ending_.status == Transfer::Status::ended) return ending_;
    ::ERR_clear_error();
    std::size_t total = 0;
    for (std::span<std::byte> room : {head, body}) {
      while (!room.empty() && total < kBatchBytes) {
        std::size_t bytes = 0;
        if (::SSL_read_ex(connection_.get(), room.data(), room.size(), &bytes) != 1) {
          const Transfer stop = outcome_of(0);
          return total == 0 ? stop : Transfer{Transfer::Status::moved, total};
        }
        total += bytes;
        room = room.subspan(bytes);
      }
    }
    return {Transfer::Status::moved, total};
  }

  /// Whether records wait for room in the socket.
  [[nodiscard]] bool has_output() const noexcept { return sent_ < output_.size(); }

  /// Why TLS itself has ended the link; empty if it has not.
  [[nodiscard]] const std::string& fault() const noexcept { return fault_; }

  /// How often this end has changed its sending key.
  [[nodiscard]] std::uint64_t key_updates() const noexcept { return key_updates_; }

 private:
  static constexpr std::size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
  static constexpr std::size_t kBatchBytes = 8 * kRecordBytes;  // a system call's worth, which stays in the cache
  /// For `read_ahead`. OpenSSL's own buffer holds one record.
  static constexpr std::size_t kReadBytes = std::size_t{4} * SSL3_RT_MAX_PACKET_SIZE;

  struct Free {
    void operator()(SSL* connection) const noexcept { ::SSL_free(connection); }
  };

  [[nodiscard]] static const BIO_METHOD* bio_method() {
    static BIO_METHOD* const method = [] {
      BIO_METHOD* const made = ::BIO_meth_new(BIO_TYPE_SOURCE_SINK, "lockstep");
      if (made == nullptr) return made;
      ::BIO_meth_set_write_ex(made, &queue_records);
      ::BIO_meth_set_read_ex(made, &receive_records);
      ::BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
      return made;
    }();
    return method;
  }

  static int queue_records(BIO* bio, const char* records, std::size_t bytes, std::size_t* taken) noexcept {
    std::string& output = static_cast<TlsSession*>(::BIO_get_data(bio))->output_;
    try {
      output.append(records, bytes);
    } catch (const std::bad_alloc&) {
      return 0;
    }
    *taken = bytes;
    return 1;
  }

  static int receive_records(BIO* bio, char* room, std::size_t bytes, std::size_t* received) noexcept {
    auto& self = *static_cast<TlsSession*>(::BIO_get_data(bio));
    const Transfer result = transfer_on(self.socket_, false, std::as_bytes(std::span{room, bytes}));
    ::BIO_clear_flags(bio, BIO_FLAGS_RWS | BIO_FLAGS_SHOULD_RETRY);
    if (result.status == Transfer::Status::blocked) ::BIO_set_flags(bio, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
    if (result.status == Transfer::Status::ended) self.ending_ = result;
    *received = result.bytes;
    return result.status == Transfer::Status::moved ? 1 : 0;
  }

  /// Encrypts a batch. The head shares a record with the start of the body, so that a small call is one record.
  [[nodiscard]] bool seal(std::span<const std::byte> head, std::span<const std::byte> body) {
    ::ERR_clear_error();
    if (!head.empty() && !body.empty() && head.size() < kRecordBytes) {
      const std::size_t from_body = std::min(body.size(), kRecordBytes - head.size());
      joined_.assign(head.begin(), head.end());
      joined_.insert(joined_.end(), body.data(), body.data() + from_body);
      head = joined_;
      body = body.subspan(from_body);
    }
    for (std::span<const std::byte> rest : {head, body}) {
      while (!rest.empty() && sealed_ < kBatchBytes) {
        if (records_++ == records_per_key_) {
          if (::SSL_key_update(connection_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) != 1) return false;
          records_ = 1;
          ++key_updates_;
        }
        std::size_t bytes = 0;
        if (::SSL_write_ex(connection_.get(), rest.data(), std::min(rest.size(), kRecordBytes), &bytes) != 1)
          return false;
        sealed_ += bytes;
        rest = rest.subspan(bytes);
      }
    }
    return true;
  }

  /// `moved` once nothing is left.
  [[nodiscard]] Transfer flush() {
    while (has_output()) {
      const Transfer result = transfer_on(socket_, true, std::as_bytes(std::span{output_}).subspan(sent_));
      if (result.status != Transfer::Status::moved) return result;
      sent_ += result.bytes;
    }
    output_.clear();
    sent_ = 0;
    return {Transfer::Status::moved};
  }

  /// Of a handshake or a read that OpenSSL has not finished.
  [[nodiscard]] Transfer outcome_of(int result) {
    if (ending_.status == Transfer::Status::ended) {
      ::ERR_clear_error();  // the thread may be the trainer's, which has its own uses for OpenSSL
      return ending_;
    }
    const bool is_blocked = ::SSL_get_error(connection_.get(), result) == SSL_ERROR_WANT_READ;
    if (is_blocked && ::SSL_is_init_finished(connection_.get()) == 1) return {};
    const std::string reason = is_blocked ? "" : tls_error_text();
    const Transfer flushed = flush();  // a flight of the handshake, or the alert that tells the other end why
    if (!is_blocked) return fail(reason);
    return flushed.status == Transfer::Status::ended ? flushed : Transfer{};
  }

  [[nodiscard]] Transfer fail(std::string reason) {
    if (fault_.empty()) fault_ = std::move(reason);
    ::ERR_clear_error();
    return ending_ = {.status = Transfer::Status::ended};
  }

  int socket_;
  std::uint64_t records_per_key_;
  std::uint64_t records_ = 0;
  std::uint64_t key_updates_ = 0;
  std::string output_;  // records, of which `sent_` bytes are with the kernel
  std::size_t sent_ = 0;
  std::size_t sealed_ = 0;  // the caller's bytes in those, which it has not been told of
  std::vector<std::byte> joined_;
  Transfer ending_;  // of the reading direction
  std::string fault_;
  std::unique_ptr<SSL, Free> connection_;
};

}  // namespace lockstep::detail
