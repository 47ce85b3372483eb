#include "launcher/remote/host_link.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "launcher/remote/ssh.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {

UploadFile::UploadFile(const std::string& path) : file_{::open(path.c_str(), O_RDONLY | O_CLOEXEC)} {
  struct stat info{};
  if (!file_ || ::fstat(file_.get(), &info) != 0) fail_with_errno("read " + path_in_quotes(path));
  size_ = static_cast<std::size_t>(info.st_size);
}

std::string UploadFile::chunk(std::size_t offset) const {
  std::string bytes(std::min<std::size_t>(size_ - offset, 65536), '\0');
  if (::pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) != std::ssize(bytes)) {
    throw Error{"the program changed while it was being sent"};
  }
  return bytes;
}

HostLink::HostLink(const Host& host, const LaunchOptions& options, const UploadSet& uploads, Prepare prepare)
    : host_{&host}, options_{&options}, uploads_{&uploads}, prepare_{std::move(prepare)} {
  if (host.is_local) {
    process_ =
        std::make_unique<LinkProcess>(options.agent, std::vector<std::string>{"lockstep-agent", "--agent"}, true);
    return;
  }
  if (find_program(options.ssh.front()).error != 0) {
    throw Error{text("there is no program ", in_quotes(options.ssh.front()), " here; install openssh-client")};
  }
  process_ = std::make_unique<LinkProcess>(options.ssh.front(), ssh_command(host, options, Login::first), false);
  process_->stream().send_bytes(bootstrap_script(uploads.agent->size()));
}

void HostLink::send(Packet packet) {
  if (stage_ == Stage::connected) session_.send(std::move(packet));
}

void HostLink::watch(PollSet& poll_set) {
  const TimePoint now = Clock::now();
  queue_upload();
  // During its own upload the agent sends no heartbeat, so progress counts as one.
  if (process_->stream().flush() && stage_ == Stage::uploading) stage_deadline_.restart(now);
  session_.flush(now);
  queue_upload();
  if (session_.backlog() > 0) session_.flush(now);
  process_->watch(poll_set);
  session_.watch(poll_set);
  if (reconnector_) reconnector_->watch(poll_set);
  if (prepare_ && stage_ == Stage::connected && session_.backlog() == 0) poll_set.skip_wait();
}

std::vector<Packet> HostLink::advance(TimePoint now) {
  process_->advance();
  if (stage_ < Stage::connected) advance_login(now);
  if (stage_ == Stage::leaving) advance_leaving(now);
  if (stage_ != Stage::connected) return {};
  std::vector<Packet> packets = receive(now);
  if (is_out_of_reach()) {
    advance_outage(now);
  } else {
    end_outage();
  }
  return packets;
}

void HostLink::hang_up() {
  if (stage_ == Stage::leaving) return;
  if (stage_ == Stage::logging_in && !host_->is_local) process_->end();
  // An ssh in an outage only gets the time to pass the goodbye on to the kernel, which goes on trying.
  stage_deadline_ = Deadline{Clock::now(), is_out_of_reach() ? Duration{kHeartbeatInterval} : Deadline::kNever};
  session_.stream().send(Goodbye{});
  session_.stream().flush();
  session_.stream().hang_up();
  process_->stream().hang_up();
  reconnector_.reset();
  stage_ = Stage::leaving;
}

void HostLink::fail(std::string why) {
  if (stage_ != Stage::leaving) problem_ = std::move(why);
  hang_up();
}

void HostLink::queue_upload() {
  if (stage_ == Stage::uploading && process_->stream().backlog() == 0 && sent_ < uploads_->agent->size()) {
    const std::string chunk = uploads_->agent->chunk(sent_);
    sent_ += chunk.size();
    process_->stream().send_bytes(chunk);
  }
  if (stage_ != Stage::connected || !prepare_) return;
  if (!prepare_->is_copied || sent_ == uploads_->program->size()) {
    session_.send(*std::exchange(prepare_, std::nullopt));
  } else if (session_.backlog() == 0) {
    std::string chunk = uploads_->program->chunk(sent_);
    sent_ += chunk.size();
    session_.send(ProgramChunk{std::move(chunk)});
  }
}

void HostLink::advance_login(TimePoint now) {
  FrameStream& stream = process_->stream();
  stream.fill();
  if (stream.skip_past(kGreeting)) {
    session_ = Session{std::exchange(stream, {}), now};
    stage_ = Stage::connected;
    sent_ = 0;
  } else if (process_->has_ended()) {
    fail(host_->is_local ? text("the launcher's agent has ended", process_->last_words(), ".")
                         : explain_ssh_failure(*host_, process_->errors()));
  } else if (stage_ == Stage::logging_in && stream.skip_past(kSendAgent)) {
    stage_ = Stage::uploading;
    stage_deadline_ = Deadline{now, kSetUpTimeout};
  } else if (stage_deadline_.tick(now, kHeartbeatInterval) == Deadline::Status::expired) {
    fail(stage_ == Stage::uploading
             ? text("sending the launcher's agent has stood still for ", kSetUpTimeout, ". Check the network.")
             : text("no shell has started there. Check that `ssh ", destination_of(*host_),
                    " true` ends soon and without a question, or raise --connect-timeout."));
  }
}

std::vector<Packet> HostLink::receive(TimePoint now) {
  try {
    std::vector<Packet> packets = session_.receive(now);
    for (const Packet& packet : packets) {
      if (const auto* const address = std::get_if<AgentAddress>(&packet)) agent_ = *address;
      if (const auto* const problem = std::get_if<Problem>(&packet)) fail(problem->why);
    }
    return packets;
  } catch (const Error& error) {
    fail(std::string{cause_of(error)});
    return {};
  }
}

void HostLink::advance_outage(TimePoint now) {
  if (!reconnector_ && agent_ && !host_->is_local) reconnector_.emplace(*host_, *options_, *agent_);
  if (std::unique_ptr<LinkProcess> ssh = reconnector_ ? reconnector_->advance(now) : nullptr) switch_to(std::move(ssh));

  // While the old ssh lives, the new login may only have been led to another machine of that name.
  if (process_->has_ended() && (!reconnector_ || reconnector_->is_agent_gone())) {
    return fail(text(host_->is_local ? "the launcher's agent has ended" : "the ssh connection has ended",
                     process_->last_words(), reconnector_ ? ", and so has the launcher's agent." : "."));
  }
  const Duration limit = options_->outage_limit();
  if (silence() >= limit) {
    return fail(text("nothing was heard from it for ", limit,
                     ". It is asleep, or the network is cut. To wait longer, raise LOCKSTEP_JOIN_TIMEOUT."));
  }
  longest_silence_ = std::max(longest_silence_, silence());
  if (const Duration due = std::max<Duration>(kFirstOutageWarning, 2 * warned_at_); silence() >= due) {
    warned_at_ = due;
    notice_ = text(host_->name, " is out of reach: nothing was heard from it for ", due,
                   reconnector_ ? reconnector_->last_words() : "", ". Its workers go on, and lockstep-run ",
                   reconnector_ ? "keeps reconnecting" : "waits", " for up to ", limit, " (LOCKSTEP_JOIN_TIMEOUT).");
  }
}

void HostLink::end_outage() {
  if (stage_ != Stage::connected) return;
  if (std::exchange(warned_at_, {}) != Duration{}) {
    notice_ = text(host_->name, " is back after ", std::chrono::floor<std::chrono::seconds>(longest_silence_));
  }
  longest_silence_ = {};
  reconnector_.reset();
  if (replaced_.size() > 1) replaced_.resize(1);
}

void HostLink::switch_to(std::unique_ptr<LinkProcess> ssh) {
  ssh->stream().send(Resume{++connections_});
  process_->stream() = std::exchange(session_.stream(), {});
  session_.resume(std::exchange(ssh->stream(), {}));
  replaced_.push_back(std::exchange(process_, std::move(ssh)));
}

void HostLink::advance_leaving(TimePoint now) {
  if (stage_deadline_.tick(now, kHeartbeatInterval) == Deadline::Status::expired) process_->end();
  for (FrameStream* const stream : {&process_->stream(), &session_.stream()}) {
    stream->fill();
    if (process_->has_ended()) *stream = {};
  }
}

}  // namespace launcher
