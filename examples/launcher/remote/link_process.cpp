#include "launcher/remote/link_process.hpp"

#include <sys/wait.h>

#include <csignal>
#include <utility>

#include "launcher/options/hosts.hpp"
#include "launcher/system/process.hpp"

namespace launcher {

LinkProcess::LinkProcess(const std::string& path, std::vector<std::string> arguments, bool is_agent)
    : is_agent_{is_agent} {
  Pipe input = make_pipe();
  Pipe output = make_pipe();
  Pipe errors = make_pipe();
  stream_ = FrameStream{std::move(output.reader), std::move(input.writer)};
  errors_file_ = non_blocking(std::move(errors.reader));
  pid_ = spawn({.path = path,
                .arguments = std::move(arguments),
                .variables = own_variables(),
                .streams = {input.reader.get(), output.writer.get(), errors.writer.get()},
                .is_link = true});
}

std::string LinkProcess::last_words() const {
  const std::vector<std::string> lines = split(errors_, "\r\n");
  return lines.empty() ? "" : text(" (", trimmed(lines.back()), ")");
}

void LinkProcess::watch(PollSet& poll_set) const {
  stream_.watch(poll_set);
  poll_set.add(errors_file_);
}

void LinkProcess::advance() {
  if (!has_ended() && ::waitpid(pid_, nullptr, WNOHANG) != 0) pid_ = 0;
  errors_ += read_some(errors_file_);
  if (errors_.size() > kMaxErrorBytes) errors_.erase(0, errors_.size() - kMaxErrorBytes);
}

void LinkProcess::end() {
  errors_file_ = File{};
  if (has_ended()) return;
  ::kill(-pid_, is_agent_ ? SIGHUP : SIGKILL);
  ::waitpid(std::exchange(pid_, 0), nullptr, is_agent_ ? WNOHANG : 0);
}

}  // namespace launcher
