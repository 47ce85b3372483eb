// The launcher's connection to one host's agent.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "launcher/agent/protocol.hpp"
#include "launcher/agent/session.hpp"
#include "launcher/library.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/options/options.hpp"
#include "launcher/remote/link_process.hpp"
#include "launcher/remote/reconnector.hpp"
#include "launcher/system/pipes.hpp"

namespace launcher {

/// A file to send. It stays open, so that a rebuild does not change what a restart sends.
class UploadFile {
 public:
  explicit UploadFile(const std::string& path);
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  [[nodiscard]] std::string chunk(std::size_t offset) const;

 private:
  File file_;
  std::size_t size_ = 0;
};

/// The files that are sent to each remote host.
struct UploadSet {
  std::optional<UploadFile> agent{};
  std::optional<UploadFile> program{};
};

/// The launcher's end of the session with one agent: it logs in, uploads the files, carries packets, reconnects in an
/// outage, and decides when the host is lost.
class HostLink {
 public:
  /// Starts ssh, or the agent itself on this machine. `prepare` goes once the uploads are done.
  HostLink(const Host& host, const LaunchOptions& options, const UploadSet& uploads, Prepare prepare);

  [[nodiscard]] const Host& host() const noexcept { return *host_; }
  /// Why the host has failed; empty if it has not.
  [[nodiscard]] const std::string& problem() const noexcept { return problem_; }
  [[nodiscard]] bool has_ended() const noexcept { return stage_ == Stage::leaving && process_->has_ended(); }
  [[nodiscard]] bool is_logging_in() const noexcept { return stage_ == Stage::logging_in; }
  [[nodiscard]] const std::optional<AgentAddress>& agent() const noexcept { return agent_; }

  /// Whether the host is in an outage, and not lost yet.
  [[nodiscard]] bool is_out_of_reach() const noexcept {
    return stage_ == Stage::connected && (session_.is_silent() || process_->has_ended());
  }
  [[nodiscard]] Duration silence() const noexcept { return session_.silence(); }

  /// What there is to say of an outage since the last call; empty if nothing.
  [[nodiscard]] std::string take_notice() { return std::exchange(notice_, {}); }

  /// Dropped until the agent runs.
  void send(Packet packet);
  void watch(PollSet& poll_set);

  /// The packets that have come since the last call.
  [[nodiscard]] std::vector<Packet> advance(TimePoint now);

  /// The agent then kills what is left, cleans up and ends.
  void hang_up();

 private:
  enum class Stage : std::uint8_t { logging_in, uploading, connected, leaving };
  static constexpr std::chrono::seconds kFirstOutageWarning{5};

  void fail(std::string why);

  /// Queues the next chunk of an upload, or `prepare` after the last.
  void queue_upload();
  void advance_login(TimePoint now);
  [[nodiscard]] std::vector<Packet> receive(TimePoint now);
  void advance_outage(TimePoint now);
  void end_outage();
  void switch_to(std::unique_ptr<LinkProcess> ssh);
  void advance_leaving(TimePoint now);

  const Host* host_;
  const LaunchOptions* options_;
  const UploadSet* uploads_;
  std::optional<Prepare> prepare_;
  std::unique_ptr<LinkProcess> process_;
  /// The first ssh is kept to the end, since a host may kill the processes of a login that has closed. A later one is
  /// kept until the agent has left it, or the agent could take its end for the launcher's.
  std::vector<std::unique_ptr<LinkProcess>> replaced_;
  Session session_{{}, Clock::now()};
  std::optional<AgentAddress> agent_;
  std::optional<Reconnector> reconnector_;
  std::uint64_t connections_ = 0;
  Stage stage_ = Stage::logging_in;
  std::size_t sent_ = 0;
  Deadline stage_deadline_{Clock::now(), options_->login_limit()};  ///< Of any stage but `connected`.
  Duration warned_at_{};
  Duration longest_silence_{};  ///< Of this outage.
  std::string notice_;
  std::string problem_;
};

}  // namespace launcher
