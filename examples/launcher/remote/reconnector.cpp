#include "launcher/remote/reconnector.hpp"

#include <utility>

#include "launcher/agent/session.hpp"
#include "launcher/remote/ssh.hpp"

namespace launcher {

Reconnector::Reconnector(const Host& host, const LaunchOptions& options, AgentAddress agent)
    : host_{&host}, options_{&options}, agent_{std::move(agent)} {}

void Reconnector::watch(PollSet& poll_set) const {
  if (ssh_) ssh_->watch(poll_set);
}

std::unique_ptr<LinkProcess> Reconnector::advance(TimePoint now) {
  if (!ssh_ && now >= due_) start(now);
  if (!ssh_) return nullptr;
  ssh_->advance();
  ssh_->stream().flush();
  ssh_->stream().fill();
  if (ssh_->stream().skip_past(kGreeting)) {
    due_ = now + (2 * kOutageAfter);  // the time for this connection to prove itself
    return std::move(ssh_);
  }
  const bool has_found_none = ssh_->stream().skip_past(kAgentIsGone);
  if (!has_found_none && !ssh_->has_ended() && now < due_) return nullptr;
  is_agent_gone_ |= has_found_none;
  last_words_ = ssh_->last_words();
  due_ = now + (has_found_none || has_refused_key(ssh_->errors()) ? kLongPause : kPause);
  ssh_.reset();
  return nullptr;
}

void Reconnector::start(TimePoint now) {
  try {
    ssh_ = std::make_unique<LinkProcess>(options_->ssh.front(), ssh_command(*host_, *options_, Login::later), false);
    ssh_->stream().send_bytes(attach_script(agent_));
    due_ = now + options_->login_limit();
  } catch (const Error& error) {
    last_words_ = text(" (", cause_of(error), ")");
    due_ = now + kPause;
  }
}

}  // namespace launcher
