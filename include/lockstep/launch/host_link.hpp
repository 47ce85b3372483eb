// The launcher's connection to one host's agent.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/options.hpp>
#include <lockstep/launch/process.hpp>
#include <lockstep/launch/protocol.hpp>
#include <lockstep/launch/ssh.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

/// A file to send. It stays open, so that a rebuild does not change what a restart sends.
class Cargo {
 public:
  explicit Cargo(const std::string& path) : file_{::open(path.c_str(), O_RDONLY | O_CLOEXEC)} {
    struct stat facts{};
    if (!file_ || ::fstat(file_.get(), &facts) != 0) fail_with_errno("read " + path_in_quotes(path));
    size_ = static_cast<std::size_t>(facts.st_size);
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  [[nodiscard]] std::string piece(std::size_t offset) const {
    std::string bytes(std::min<std::size_t>(size_ - offset, 65536), '\0');
    if (::pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) != std::ssize(bytes)) {
      throw Error{"the program changed while it was being sent"};
    }
    return bytes;
  }

 private:
  File file_;
  std::size_t size_ = 0;
};

/// What goes to a remote host, if anything.
struct Luggage {
  std::optional<Cargo> agent{};
  std::optional<Cargo> program{};
};

class HostLink {
 public:
  /// Starts ssh, or the agent itself on this machine. `prepare` goes once the luggage is there.
  HostLink(const Host& host, const LaunchOptions& options, const Luggage& luggage, Packet prepare)
      : host_{&host}, options_{&options}, luggage_{&luggage}, prepare_{std::move(prepare)} {
    Pipe input = make_pipe();
    Pipe output = make_pipe();
    Pipe errors = make_pipe();
    Spawn plan{options.agent,
               {"lockstep-agent", "--agent"},
               own_variables(),
               {input.reader.get(), output.writer.get(), errors.writer.get()},
               true};
    line_ = Line{std::move(output.reader), std::move(input.writer)};
    errors_file_ = non_blocking(std::move(errors.reader));
    if (!host.is_local) {
      plan.arguments = ssh_command(host, options);
      plan.path = plan.arguments.front();
      if (find_program(plan.path).error != 0) {
        throw Error{text("there is no program ", in_quotes(plan.path), " here; install openssh-client")};
      }
      line_.send_text(bootstrap_script(luggage.agent->size()));
    }
    pid_ = spawn(std::move(plan));
  }

  HostLink(const HostLink&) = delete;
  HostLink& operator=(const HostLink&) = delete;
  ~HostLink() { abandon(); }

  [[nodiscard]] const Host& host() const noexcept { return *host_; }
  /// Why the host is of no more use; empty while it is.
  [[nodiscard]] const std::string& problem() const noexcept { return problem_; }
  [[nodiscard]] bool has_ended() const noexcept { return pid_ == 0; }
  [[nodiscard]] bool is_logging_in() const noexcept { return stage_ == Stage::logging_in && !has_ended(); }

  /// Dropped until the agent runs, since a shell would read it.
  void send(const Packet& packet) {
    if (stage_ == Stage::talking) line_.send(packet);
  }

  void watch(Waiter& waiter) {
    load();
    // An agent cannot speak before it has arrived.
    if (line_.flush() && stage_ == Stage::shipping) silence_.heard(Clock::now());
    load();
    line_.watch(waiter);
    waiter.add(errors_file_);
  }

  /// What the agent has said since the last call.
  [[nodiscard]] std::vector<Packet> advance(TimePoint now) {
    if (has_ended()) return {};
    const bool has_exited = ::waitpid(pid_, nullptr, WNOHANG) != 0;
    if (has_exited) pid_ = 0;
    const bool has_heard = line_.fill();
    while (has_exited && line_.fill()) {
    }
    errors_ += read_some(errors_file_);
    if (errors_.size() > kMostErrorBytes) errors_.erase(0, errors_.size() - kMostErrorBytes);
    if (has_heard && stage_ >= Stage::talking) silence_.heard(now);
    std::vector<Packet> packets = listen(now);
    if (has_exited) {
      fail(why_it_ended());
    } else {
      keep_alive(now);
    }
    return packets;
  }

  /// The agent then kills what is left, cleans up and ends.
  void hang_up() {
    if (stage_ == Stage::logging_in && !host_->is_local) abandon();
    line_.hang_up();
    stage_ = Stage::leaving;
  }

 private:
  enum class Stage : std::uint8_t { logging_in, shipping, talking, leaving };
  static constexpr std::size_t kMostErrorBytes = 8192;

  /// A local agent must live to clean up, so it is only told.
  void abandon() {
    line_ = Line{};
    errors_file_ = File{};
    if (has_ended()) return;
    ::kill(-pid_, host_->is_local ? SIGHUP : SIGKILL);
    ::waitpid(std::exchange(pid_, 0), nullptr, host_->is_local ? WNOHANG : 0);
  }

  void fail(std::string why) {
    if (problem_.empty() && stage_ != Stage::leaving) problem_ = std::move(why);
    hang_up();
  }

  void enter(Stage stage, TimePoint now) {
    stage_ = stage;
    sent_ = 0;
    silence_.heard(now);
  }

  /// Keeps a little of the luggage queued.
  void load() {
    const std::optional<Cargo>& cargo = stage_ == Stage::shipping ? luggage_->agent : luggage_->program;
    if (stage_ != Stage::shipping && (stage_ != Stage::talking || !prepare_)) return;
    if (host_->is_local || !cargo || sent_ == cargo->size()) {
      if (stage_ == Stage::talking) line_.send(*std::exchange(prepare_, std::nullopt));
    } else if (line_.backlog() == 0) {
      const std::string piece = cargo->piece(sent_);
      sent_ += piece.size();
      stage_ == Stage::shipping ? line_.send_text(piece) : line_.send({Say::piece, {piece}});
    }
  }

  [[nodiscard]] std::vector<Packet> listen(TimePoint now) {
    if (stage_ == Stage::logging_in && line_.skip_past(kSendAgent)) enter(Stage::shipping, now);
    if (stage_ < Stage::talking && line_.skip_past(kGreeting)) enter(Stage::talking, now);
    if (stage_ != Stage::talking) return {};
    try {
      std::vector<Packet> packets = line_.receive();
      for (const Packet& packet : packets) {
        if (packet.kind == Say::problem) fail(packet.at(0));
      }
      return packets;
    } catch (const Error& error) {
      fail(std::string{cause_of(error)});
      return {};
    }
  }

  void keep_alive(TimePoint now) {
    if (stage_ == Stage::talking && now >= next_beat_) {
      line_.send({Say::beat});
      next_beat_ = now + kBeat;
    }
    const Duration silence = silence_.tick(now, kBeat);
    const Duration limit = options_->liveness_timeout + (host_->is_local ? kSetUpSilence : Duration{});
    if (stage_ == Stage::logging_in && silence > 4 * options_->connect_timeout + std::chrono::seconds{2}) {
      fail(text("no shell has started there. Check that `ssh ", destination_of(*host_),
                " true` ends soon and without a question, or raise --connect-timeout."));
    } else if (stage_ == Stage::shipping && silence > kSetUpSilence) {
      fail(text("sending the launcher's agent has stood still for ", kSetUpSilence, ". Check the network."));
    } else if (stage_ == Stage::talking && silence > limit) {
      fail(text("nothing was heard from it for ", limit,
                ". It is asleep, or the network is cut. On a shaky network, raise LOCKSTEP_LIVENESS_TIMEOUT."));
      abandon();
    }
  }

  [[nodiscard]] std::string why_it_ended() const {
    if (stage_ < Stage::talking && !host_->is_local) return explain_ssh_failure(*host_, errors_);
    const std::vector<std::string> lines = split(errors_, "\r\n");
    return text(host_->is_local ? "the launcher's agent has ended" : "the ssh connection has ended",
                lines.empty() ? "" : text(" (", lines.back(), ")"), ".");
  }

  const Host* host_;
  const LaunchOptions* options_;
  const Luggage* luggage_;
  std::optional<Packet> prepare_;
  Line line_;
  File errors_file_;
  std::string errors_;
  pid_t pid_ = 0;
  Stage stage_ = Stage::logging_in;
  std::size_t sent_ = 0;
  SilenceMeter silence_{Clock::now()};
  TimePoint next_beat_;
  std::string problem_;
};

}  // namespace lockstep::detail::launcher
