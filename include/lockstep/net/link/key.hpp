// The key that a job's processes share.
#pragma once

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/net/link/secret_file.hpp>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// A key that is derived from the user's secret. Each use takes a key of its own from it, by a label.
class Key {
 public:
  using Bytes = std::array<unsigned char, 32>;

  /// From the option or `LOCKSTEP_SECRET`, or else `LOCKSTEP_SECRET_FILE`, or else the user's key file.
  /// @throws ConfigError if a file cannot be used; Error if OpenSSL fails.
  explicit Key(const Settings& settings, const Environment& environment = process_environment) {
    // A trainer may call `exit` while the network thread is in OpenSSL.
    ::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
    std::string secret = settings.secret;
    if (secret.empty()) {
      is_default_ = settings.secret_file.empty();
      SecretFile file = is_default_ ? default_secret_file(environment) : named_secret_file(settings.secret_file);
      path_ = std::move(file.path);
      secret = std::move(file.secret);
    }
    root_ = secret.size() < kShortSecretBytes ? stretch(secret) : hmac(kSalt, secret);
  }

  [[nodiscard]] Bytes derive(std::string_view label) const {
    return hmac({reinterpret_cast<const char*>(root_.data()), root_.size()}, label);
  }

  /// For people to compare. It proves nothing.
  [[nodiscard]] std::uint32_t fingerprint() const {
    std::uint32_t start = 0;
    std::memcpy(&start, derive("fingerprint").data(), sizeof start);
    return start;
  }

  /// What to do where the other end of a link has another key. The listening end's is the one to keep, and `host` is
  /// that end.
  [[nodiscard]] std::string cure(const std::string& host, bool has_dialled) const {
    if (path_.empty()) return "Give all workers the same LOCKSTEP_SECRET";
    if (!is_default_) return "Give all workers the same text in LOCKSTEP_SECRET_FILE";
    constexpr std::string_view kUsual = ".config/lockstep/secret";
    const std::string remote = host.find(':') == std::string::npos ? host : text("[", host, "]");
    return text(has_dialled ? "Copy its key here: scp " : "If it is yours, run there: scp ",
                shell_word(text(remote, ":", has_dialled ? kUsual : path_)), " ",
                has_dialled ? shell_word(path_) : text("~/", kUsual),
                " ; or give all workers the same LOCKSTEP_SECRET");
  }

  /// "LOCKSTEP_SECRET", or a file's name in quotes.
  [[nodiscard]] std::string origin() const { return path_.empty() ? "LOCKSTEP_SECRET" : path_in_quotes(path_); }

  /// Takes the same time wherever the two differ.
  [[nodiscard]] static bool matches(std::string_view given, std::string_view right) {
    return given.size() == right.size() && ::CRYPTO_memcmp(given.data(), right.data(), right.size()) == 0;
  }

 private:
  static constexpr std::size_t kShortSecretBytes = 32;
  static constexpr std::string_view kSalt = "lockstep key 1";

  [[nodiscard]] static const unsigned char* bytes_of(std::string_view letters) {
    return reinterpret_cast<const unsigned char*>(letters.data());
  }

  [[nodiscard]] static Bytes hmac(std::string_view key, std::string_view message) {
    Bytes code{};
    if (::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(message), message.size(), code.data(),
               nullptr) == nullptr) {
      throw Error{"OpenSSL cannot compute HMAC-SHA256; check its configuration, and the memory limit"};
    }
    return code;
  }

  /// A handshake lets the other end test guesses of the secret off line, so each guess is made to cost 16 MiB of
  /// scrypt.
  [[nodiscard]] static Bytes stretch(std::string_view secret) {
    Bytes key{};
    if (::EVP_PBE_scrypt(secret.data(), secret.size(), bytes_of(kSalt), kSalt.size(), 1U << 14U, 8, 2, 0, key.data(),
                         key.size()) != 1) {
      throw Error{
          text("OpenSSL cannot stretch a short secret with scrypt; use one of ", kShortSecretBytes, " bytes or more")};
    }
    return key;
  }

  Bytes root_{};
  std::string path_;  // empty for a secret that came as text
  bool is_default_ = false;
};

}  // namespace lockstep::detail
