// One TLS session: its handshake, its partial writes, and its changes of key.
#include <doctest/doctest.h>
#include <openssl/evp.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <lockstep/net/link/security_handshake.hpp>
#include <lockstep/net/link/stream.hpp>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "net/workers.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

using detail::Stream;
using Status = detail::Transfer::Status;

detail::Key key_from(char letter) { return detail::Key{{.secret = std::string(32, letter)}}; }

/// Two streams over a socket pair that holds less than one record.
struct StreamPair {
  StreamPair(const detail::TlsContext& diallers, const detail::TlsContext& listeners)
      : sockets{small_socket_pair()}, ends{Stream{detail::File{sockets[0]}}, Stream{detail::File{sockets[1]}}} {
    ends[0].start_tls(diallers, true);
    ends[1].start_tls(listeners, false);
    for (int flight = 0; flight < 4; ++flight) {
      for (const std::size_t end : {0U, 1U}) {
        if (handshakes[end] == Status::blocked) handshakes[end] = ends[end].tls()->handshake().status;
      }
    }
    for (const Stream& end : ends) end.tls()->read_ahead();
  }

  static std::array<int, 2> small_socket_pair() {
    std::array<int, 2> pair{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) == 0);
    const int room = 4096;
    for (const int socket : pair) ::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    return pair;
  }

  std::array<int, 2> sockets;
  std::array<Stream, 2> ends;
  std::array<Status, 2> handshakes{Status::blocked, Status::blocked};
};

/// Random bytes on their way from one stream to the other, in pieces of random sizes.
struct Flow {
  Flow(Stream& source, Stream& sink, unsigned seed) : from{&source}, to{&sink}, random{seed} {
    std::ranges::generate(bytes, [this] { return static_cast<std::byte>(random()); });
  }

  [[nodiscard]] std::size_t piece(std::size_t left) { return std::min(left, std::size_t{1} << (random() % 19)); }

  /// False if a stream has ended.
  [[nodiscard]] bool advance() {
    if (offered == 0) offered = piece(bytes.size() - sent);
    if (offered != 0) {
      const auto next = std::span<const std::byte>{bytes}.subspan(sent, offered);
      const std::size_t head = piece(offered) - 1;
      const detail::Transfer written = from->write(next.first(head), next.subspan(head));
      if (written.status == Status::ended) return false;
      blocked_writes += written.status == Status::blocked ? 1 : 0;
      sent += written.bytes;
      offered -= written.bytes;
    }
    if (received == bytes.size()) return true;
    const detail::Transfer read = to->read(std::span{copy}.subspan(received, piece(copy.size() - received)));
    received += read.bytes;
    return read.status != Status::ended;
  }

  Stream* from;
  Stream* to;
  std::mt19937 random;
  std::vector<std::byte> bytes = std::vector<std::byte>(1'000'003);
  std::vector<std::byte> copy = std::vector<std::byte>(bytes.size());
  std::size_t sent = 0;
  std::size_t offered = 0;
  std::size_t received = 0;
  std::size_t blocked_writes = 0;
};

/// An ordinary TLS server, which ignores the key and has a self-signed certificate. Whether its handshake succeeds.
bool accept_with_certificate(int socket) {
  const std::unique_ptr<EVP_PKEY, decltype(&::EVP_PKEY_free)> key{::EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                                                                  &::EVP_PKEY_free};
  const std::unique_ptr<X509, decltype(&::X509_free)> certificate{::X509_new(), &::X509_free};
  ::X509_gmtime_adj(::X509_getm_notBefore(certificate.get()), -3600);
  ::X509_gmtime_adj(::X509_getm_notAfter(certificate.get()), 3600);
  ::X509_set_pubkey(certificate.get(), key.get());
  ::X509_sign(certificate.get(), key.get(), nullptr);
  const std::unique_ptr<SSL_CTX, decltype(&::SSL_CTX_free)> context{::SSL_CTX_new(::TLS_server_method()),
                                                                    &::SSL_CTX_free};
  ::SSL_CTX_use_certificate(context.get(), certificate.get());
  ::SSL_CTX_use_PrivateKey(context.get(), key.get());
  const std::unique_ptr<SSL, decltype(&::SSL_free)> connection{::SSL_new(context.get()), &::SSL_free};
  ::SSL_set_fd(connection.get(), socket);
  return ::SSL_accept(connection.get()) == 1;
}

}  // namespace

TEST_CASE("with a tiny limit on a key's records, the right bytes pass both ways through partial writes and updates") {
  constexpr std::uint64_t least_records = 1'000'003 / SSL3_RT_MAX_PLAIN_LENGTH;
  for (const std::uint64_t limit : {std::uint64_t{1}, std::uint64_t{3}, detail::TlsContext::kRecordsPerKey}) {
    CAPTURE(limit);
    const detail::TlsContext context{key_from('a'), limit};
    StreamPair pair{context, context};
    REQUIRE((pair.handshakes == std::array{Status::moved, Status::moved}));
    std::array flows{Flow{pair.ends[0], pair.ends[1], 1}, Flow{pair.ends[1], pair.ends[0], 2}};
    bool is_sound = true;
    for (int turn = 0; is_sound && turn < 5000; ++turn) is_sound = flows[0].advance() && flows[1].advance();
    CHECK(is_sound);
    for (const Flow& flow : flows) {
      CHECK((flow.copy == flow.bytes));
      CHECK(flow.blocked_writes > 0);
      const std::uint64_t updates = flow.from->tls()->key_updates();
      CHECK((limit < least_records ? updates >= least_records / limit : updates == 0));
    }
  }
}

TEST_CASE("a key protects no more records than its limit, and each update is on the wire") {
  const detail::TlsContext context{key_from('a'), 2};
  StreamPair pair{context, context};
  const std::array<std::byte, 100> bytes{};
  std::string records;  // d for one of data, and u for a shorter one
  for (int record = 0; record < 5; ++record) {
    REQUIRE(pair.ends[0].write(bytes).bytes == bytes.size());
    for (std::array<unsigned char, 5> header{}; ::recv(pair.sockets[1], header.data(), 5, MSG_DONTWAIT) == 5;) {
      std::vector<char> body((header[3] * 256U) + header[4]);
      REQUIRE(::recv(pair.sockets[1], body.data(), body.size(), 0) > 0);
      records += body.size() > bytes.size() ? 'd' : 'u';
    }
  }
  CHECK(records == "dduddud");
}

TEST_CASE("a handshake with another key fails at both ends, and leaves no error for the program's own use of OpenSSL") {
  const detail::TlsContext one{key_from('a')};
  const detail::TlsContext another{key_from('b')};
  const StreamPair strangers{one, another};
  CHECK((strangers.handshakes == std::array{Status::ended, Status::ended}));
  CHECK(::ERR_peek_error() == 0);

  StreamPair friends{one, one};
  ::shutdown(friends.sockets[0], SHUT_RDWR);
  std::array<std::byte, 1> byte{};
  const detail::Transfer ending = friends.ends[1].read(byte);
  CHECK(ending.status == Status::ended);
  CHECK(friends.ends[1].describe(ending) == "it closed the connection");
  CHECK(::ERR_peek_error() == 0);
}

TEST_CASE("a listener that offers a certificate in place of the key is refused") {
  const Ports ports{2};
  ports.occupy(0);
  Process listener{[&]() -> std::string {
    std::signal(SIGPIPE, SIG_IGN);
    const detail::File socket = ports.accept(0);
    std::array<char, detail::Greeting::kBytes> greeting{};  // the caller's own has the fingerprint that it expects
    ::recv(socket.get(), greeting.data(), greeting.size(), MSG_WAITALL);
    ::send(socket.get(), greeting.data(), greeting.size(), 0);
    return accept_with_certificate(socket.get()) ? "accepted" : "refused";
  }};
  check_message(start(ports.addresses(), 1).finish(),
                {"ConfigError", "it did not prove that it has this job's key (TLS: certificate verify failed)"});
  CHECK(listener.finish() == "refused");
}

}  // namespace lockstep::test
