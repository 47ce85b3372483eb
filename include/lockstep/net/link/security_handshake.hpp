// How every connection starts, before it carries a message.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/net/link/close_reason.hpp>
#include <lockstep/net/link/link.hpp>
#include <lockstep/net/link/security.hpp>
#include <lockstep/net/link/stream.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

namespace lockstep::detail {

/// The first bytes in each direction, in the clear. They serve only to say why two ends cannot talk: nothing in them
/// is trusted, and none can lower the protection. The magic and the version stay where they are in every version.
struct Greeting {
  static constexpr std::uint32_t kMagic = 0x54'53'4b'4cU;  // "LKST"
  static constexpr std::uint16_t kVersion = 2;
  static constexpr std::size_t kStableBytes = 6;
  static constexpr std::size_t kBytes = 23;

  std::uint32_t magic = kMagic;
  std::uint16_t version = kVersion;
  SecurityLevel level = SecurityLevel::encrypt;
  std::uint32_t fingerprint = 0;
  std::uint64_t job = 0;
  std::uint32_t rank = 0;

  friend auto fields(Greeting& m) { return std::tie(m.magic, m.version, m.level, m.fingerprint, m.job, m.rank); }
};

/// The first bytes inside TLS: how this end sees the connection.
struct ChannelBinding {
  static constexpr std::size_t kBytes = 10;

  SecurityLevel level = SecurityLevel::encrypt;
  bool is_local = false;
  std::uint64_t route = 0;  ///< A digest of the host and of both addresses. A relay between the ends changes it.

  friend auto fields(ChannelBinding& m) { return std::tie(m.level, m.is_local, m.route); }
};

/// Greetings, the TLS handshake, and channel bindings; the dialling end speaks first in each. The link then stays
/// encrypted, unless both ends see one and the same connection within their host, or both were told to only
/// authenticate.
class SecurityHandshake {
 public:
  enum class Step : std::uint8_t { wants_read, wants_write, done, failed };

  SecurityHandshake(const Security& security, Stream& stream, const LinkEnds& ends, bool has_dialled)
      : security_{&security}, stream_{&stream}, ends_{&ends}, has_dialled_{has_dialled} {
    if (has_dialled) output_ = greeting();
  }

  /// Goes as far as it can without waiting.
  [[nodiscard]] Step advance() {
    for (;;) {
      if (const auto stop = send()) return *stop;
      if (failure_) return Step::failed;
      if (phase_ == Phase::done) {
        if (stream_->tls() != nullptr) encrypts_ ? stream_->tls()->read_ahead() : stream_->stop_tls();
        return Step::done;
      }
      if (const auto stop = phase_ == Phase::tls ? shake_hands() : receive()) return *stop;
    }
  }

  /// After `Step::failed`.
  [[nodiscard]] CloseReason failure() const { return failure_.value_or(CloseReason{}); }

  [[nodiscard]] bool has_received() const noexcept { return phase_ != Phase::greeting || !input_.empty(); }

 private:
  enum class Phase : std::uint8_t { greeting, tls, binding, done };
  using Cause = CloseReason::Cause;

  [[nodiscard]] std::string greeting() const {
    return encode(Greeting{.level = security_->level,
                           .fingerprint = security_->fingerprint,
                           .job = security_->job,
                           .rank = security_->rank});
  }

  [[nodiscard]] ChannelBinding binding() const {
    const auto [from, to] =
        has_dialled_ ? std::pair{ends_->local, ends_->remote} : std::pair{ends_->remote, ends_->local};
    return {security_->level, ends_->is_local(),
            digest_of(text(security_->host, " ", from.to_string(), " ", to.to_string()))};
  }

  [[nodiscard]] Step end(const Transfer& ending) {
    if (!failure_) failure_ = {Cause::closed, stream_->describe(ending)};
    return Step::failed;
  }

  [[nodiscard]] std::optional<Step> send() {
    while (!output_.empty()) {
      const Transfer result = stream_->write(std::as_bytes(std::span{output_}));
      if (result.status == Transfer::Status::blocked) return Step::wants_write;
      if (result.status == Transfer::Status::ended) return end(result);
      output_.erase(0, result.bytes);
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Step> receive() {
    const std::size_t wanted = phase_ == Phase::greeting ? Greeting::kBytes : ChannelBinding::kBytes;
    std::string more(wanted - input_.size(), '\0');
    const Transfer result = stream_->read(std::as_writable_bytes(std::span{more}));
    if (result.status == Transfer::Status::blocked) return Step::wants_read;
    if (result.status == Transfer::Status::ended) return end(result);
    input_.append(more, 0, result.bytes);

    if (phase_ == Phase::greeting && input_.size() >= Greeting::kStableBytes) check_version();
    if (failure_ || input_.size() < wanted) return std::nullopt;
    phase_ == Phase::greeting ? check_greeting() : check_binding();
    input_.clear();
    return std::nullopt;
  }

  void check_version() {
    std::string_view start = input_;
    Greeting theirs;
    if (!decode_from(start, theirs.magic) || !decode_from(start, theirs.version) || theirs.magic != Greeting::kMagic) {
      failure_ = {Cause::not_lockstep, "it does not speak lockstep's protocol"};
    } else if (theirs.version != Greeting::kVersion) {
      failure_ = {Cause::other_job,
                  text("it speaks version ", theirs.version, " of lockstep's protocol, and this worker version ",
                       Greeting::kVersion, ". Build all workers with the same lockstep")};
      if (has_dialled_) return;
      output_ = greeting();
      // Closing with the rest of its first message unread would reset the greeting away.
      std::string rest(kHandshakeLimits.body_bytes, '\0');
      static_cast<void>(stream_->read(std::as_writable_bytes(std::span{rest})));
    }
  }

  void check_greeting() {
    theirs_ = decode<Greeting>(input_).value_or(Greeting{});
    if (!has_dialled_) output_ = greeting();
    if (theirs_.level != security_->level) return refuse_level(theirs_.level);
    if (theirs_.fingerprint != security_->fingerprint && security_->key) {
      return refuse(text("it has another key. Its fingerprint is ", hex(theirs_.fingerprint, 8),
                         ", and this worker's is ", hex(security_->fingerprint, 8), ", from ", security_->key->origin(),
                         ". ",
                         security_->key->cure(has_dialled_ ? ends_->remote.host : ends_->local.host, has_dialled_)));
    }
    phase_ = security_->tls ? Phase::tls : Phase::done;
  }

  [[nodiscard]] std::optional<Step> shake_hands() {
    if (stream_->tls() == nullptr && security_->tls) stream_->start_tls(*security_->tls, has_dialled_);
    TlsSession& tls = *stream_->tls();
    const Transfer result = tls.handshake();
    if (result.status == Transfer::Status::blocked) return tls.has_output() ? Step::wants_write : Step::wants_read;
    if (result.status == Transfer::Status::ended) {
      if (stream_->is_corrupted())
        refuse(text("it did not prove that it has this job's key (TLS: ", tls.fault(), "). Check that address"));
      return end(result);
    }
    output_ = encode(binding());
    phase_ = Phase::binding;
    return std::nullopt;
  }

  void check_binding() {
    const ChannelBinding own = binding();
    const ChannelBinding theirs = decode<ChannelBinding>(input_).value_or(ChannelBinding{});
    if (theirs.level != own.level) return refuse_level(theirs.level);  // somebody has altered a greeting
    const bool stays_on_host = own.is_local && theirs.is_local && own.route == theirs.route;
    encrypts_ = own.level == SecurityLevel::encrypt && !stays_on_host;
    phase_ = Phase::done;
  }

  void refuse_level(SecurityLevel theirs) {
    refuse(text("its LOCKSTEP_SECURITY is ", name_of(theirs), ", but this worker's is ", name_of(security_->level),
                ". Give all workers the same"));
  }

  void refuse(std::string why) {
    failure_ = {theirs_.job == security_->job ? Cause::incompatible : Cause::other_job, std::move(why)};
    if (theirs_.job == security_->job) failure_->claimed_rank = theirs_.rank;
  }

  const Security* security_;
  Stream* stream_;
  const LinkEnds* ends_;
  bool has_dialled_;
  Phase phase_ = Phase::greeting;
  std::string input_;
  std::string output_;
  Greeting theirs_;
  bool encrypts_ = true;
  std::optional<CloseReason> failure_;
};

}  // namespace lockstep::detail
