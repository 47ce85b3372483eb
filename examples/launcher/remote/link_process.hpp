// The child process at the near end of a connection to an agent.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string>
#include <vector>

#include "launcher/agent/frame_stream.hpp"
#include "launcher/library.hpp"
#include "launcher/system/pipes.hpp"

namespace launcher {

/// An ssh, or the agent itself on this machine, with what it has written to standard error.
class LinkProcess {
 public:
  /// @throws Error if it cannot be started.
  LinkProcess(const std::string& path, std::vector<std::string> arguments, bool is_agent);

  LinkProcess(const LinkProcess&) = delete;
  LinkProcess& operator=(const LinkProcess&) = delete;
  ~LinkProcess() { end(); }

  /// Its standard input and output, until a session takes them.
  [[nodiscard]] FrameStream& stream() noexcept { return stream_; }

  /// As of the last `advance`.
  [[nodiscard]] bool has_ended() const noexcept { return pid_ == 0; }
  [[nodiscard]] const std::string& errors() const noexcept { return errors_; }

  /// The last line of `errors`, in brackets after a blank; empty if there is none.
  [[nodiscard]] std::string last_words() const;

  void watch(PollSet& poll_set) const;
  void advance();

  /// Kills an ssh. An agent must live to clean up, so it is only told.
  void end();

 private:
  static constexpr std::size_t kMaxErrorBytes = 8192;

  bool is_agent_;
  FrameStream stream_;
  File errors_file_;
  std::string errors_;
  pid_t pid_ = 0;
};

}  // namespace launcher
