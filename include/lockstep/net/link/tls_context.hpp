// OpenSSL's settings for all links of a worker: TLS 1.3 with a pre-shared key.
#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/auxv.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/net/link/key.hpp>
#include <memory>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// Why the last call into OpenSSL on this thread failed.
[[nodiscard]] inline std::string tls_error_text() {
  const char* const reason = ::ERR_reason_error_string(::ERR_peek_error());
  return reason != nullptr ? reason : "no reason given";
}

/// Both ends prove that they hold the key, and agree on a fresh one by ECDHE, so a key that leaks later opens no
/// recorded traffic. There are no certificates, tickets or early data.
class TlsContext {
 public:
  /// AES-GCM is safe for 2^24.5 records under one key, and OpenSSL never rekeys by itself.
  static constexpr std::uint64_t kRecordsPerKey = std::uint64_t{1} << 22U;

  explicit TlsContext(const Key& key, std::uint64_t records_per_key = kRecordsPerKey)
      : psk_{key.derive("tls")}, records_per_key_{records_per_key}, context_{::SSL_CTX_new(::TLS_method())} {
    SSL_CTX* const context = context_.get();
    const char* const suites = has_aes_instructions() ? "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256"
                                                      : "TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256";
    if (context == nullptr || ::SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, nullptr) != 1 ||
        ::SSL_CTX_ctrl(context, SSL_CTRL_SET_MAX_PROTO_VERSION, TLS1_3_VERSION, nullptr) != 1 ||
        ::SSL_CTX_set_ciphersuites(context, suites) != 1 || ::SSL_CTX_set_num_tickets(context, 0) != 1 ||
        ::SSL_CTX_set_ex_data(context, 0, this) != 1) {
      throw Error{text("OpenSSL cannot set up TLS 1.3: ", tls_error_text())};
    }
    // The first of the system's own list may be far slower. That list stays if OpenSSL lacks one of these, as under
    // FIPS.
    if (::SSL_CTX_ctrl(context, SSL_CTRL_SET_GROUPS_LIST, 0, const_cast<char*>("X25519:P-256:P-384")) != 1) {
      ::ERR_clear_error();
    }
    ::SSL_CTX_clear_options(context, kWithoutForwardSecrecy | kMiddleboxPadding);
    ::SSL_CTX_set_options(context, kChaChaIfEitherPrefers);
    ::SSL_CTX_ctrl(context, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF, nullptr);
    ::SSL_CTX_set_psk_use_session_callback(context, &offer_key);
    ::SSL_CTX_set_psk_find_session_callback(context, &find_key);
  }

  TlsContext(const TlsContext&) = delete;
  TlsContext& operator=(const TlsContext&) = delete;
  ~TlsContext() = default;

  [[nodiscard]] SSL_CTX* get() const noexcept { return context_.get(); }
  [[nodiscard]] std::uint64_t records_per_key() const noexcept { return records_per_key_; }

 private:
  static constexpr std::string_view kIdentity = "lockstep";
  static constexpr auto kWithoutForwardSecrecy = SSL_OP_ALLOW_NO_DHE_KEX;
  static constexpr auto kMiddleboxPadding = SSL_OP_ENABLE_MIDDLEBOX_COMPAT;
  static constexpr auto kChaChaIfEitherPrefers = SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA;

  struct Free {
    void operator()(SSL_CTX* context) const noexcept { ::SSL_CTX_free(context); }
  };

  [[nodiscard]] static bool has_aes_instructions() {
#if defined(__aarch64__)
    return (::getauxval(AT_HWCAP) & HWCAP_AES) != 0;
#else
    return __builtin_cpu_supports("aes");
#endif
  }

  /// OpenSSL takes it over. Its cipher fixes only the hash, which both suites share.
  [[nodiscard]] static SSL_SESSION* new_session(SSL* connection) {
    constexpr std::array<unsigned char, 2> kAes128GcmSha256{0x13, 0x01};
    const auto& self = *static_cast<const TlsContext*>(::SSL_CTX_get_ex_data(::SSL_get_SSL_CTX(connection), 0));
    const SSL_CIPHER* const cipher = ::SSL_CIPHER_find(connection, kAes128GcmSha256.data());
    SSL_SESSION* const session = ::SSL_SESSION_new();
    if (session != nullptr && cipher != nullptr &&
        ::SSL_SESSION_set1_master_key(session, self.psk_.data(), self.psk_.size()) == 1 &&
        ::SSL_SESSION_set_cipher(session, cipher) == 1 &&
        ::SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1) {
      return session;
    }
    ::SSL_SESSION_free(session);
    return nullptr;
  }

  static int offer_key(SSL* connection, const EVP_MD* /*hash*/, const unsigned char** identity, std::size_t* length,
                       SSL_SESSION** session) {
    *identity = reinterpret_cast<const unsigned char*>(kIdentity.data());
    *length = kIdentity.size();
    *session = new_session(connection);
    return *session != nullptr ? 1 : 0;
  }

  static int find_key(SSL* connection, const unsigned char* identity, std::size_t length, SSL_SESSION** session) {
    if (std::string_view{reinterpret_cast<const char*>(identity), length} != kIdentity) return 0;
    *session = new_session(connection);
    return *session != nullptr ? 1 : 0;
  }

  Key::Bytes psk_;
  std::uint64_t records_per_key_;
  std::unique_ptr<SSL_CTX, Free> context_;
};

}  // namespace lockstep::detail
