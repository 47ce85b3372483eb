#include "launcher/agent/launcher_link.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <optional>
#include <utility>
#include <variant>

#include "launcher/agent/agent_socket.hpp"

namespace launcher {

LauncherLink::LauncherLink(FrameStream first, const std::string& folder, TimePoint now)
    : session_{std::move(first), now}, folder_{open_folder(folder)}, listener_{listen_in(folder_)} {
  session_.stream().send_bytes(kGreeting);
  if (listener_) session_.send(AgentAddress{folder, ::getpid(), folder_.get()});
}

void LauncherLink::watch(PollSet& poll_set, TimePoint now) {
  session_.flush(now);
  session_.watch(poll_set);
  poll_set.add(listener_);
  for (const FrameStream& candidate : candidates_) candidate.watch(poll_set);
}

std::vector<Packet> LauncherLink::advance(TimePoint now) {
  accept();
  for (FrameStream& candidate : candidates_) advance_candidate(candidate);
  std::erase_if(candidates_, [](const FrameStream& candidate) { return !candidate.is_open(); });

  const bool was_open = session_.stream().is_open();
  std::vector<Packet> packets = session_.receive(now);
  if (was_open && !session_.stream().is_open()) {
    is_over_ |= session_.is_in_contact() || !is_remote() || !has_workers_ || !listener_;
    session_.stream().hang_up();
  }
  is_over_ |= session_.has_got_goodbye() || session_.silence() >= outage_limit_;
  return packets;
}

void LauncherLink::accept() {
  File socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
  if (!socket) return;
  if (candidates_.size() == kMaxCandidates) candidates_.pop_front();
  File writer = duplicate(socket.get());
  candidates_.emplace_back(std::move(socket), std::move(writer)).send_bytes(kGreeting);
}

void LauncherLink::advance_candidate(FrameStream& candidate) {
  candidate.flush();
  candidate.fill();
  const std::optional<Frame> frame = candidate.receive();
  if (!frame) return;
  if (std::holds_alternative<Goodbye>(*frame)) {
    is_over_ = true;  // the connection stays open, so that its end tells when the workers are gone
    return;
  }
  FrameStream stream = std::exchange(candidate, {});
  const auto* const resume = std::get_if<Resume>(&*frame);
  if (resume == nullptr || resume->connection <= connection_) return;
  connection_ = resume->connection;
  session_.resume(std::move(stream));
}

}  // namespace launcher
