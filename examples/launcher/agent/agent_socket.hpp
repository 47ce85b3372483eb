// The socket in an agent's private folder, through which a later login reaches that agent.
#pragma once

#include <string>

#include "launcher/library.hpp"

namespace launcher {

/// A descriptor that only names `folder`. Empty if that is not there.
[[nodiscard]] File open_folder(const std::string& folder);

/// Non-blocking. Empty where the file system has no sockets.
[[nodiscard]] File listen_in(const File& folder);

/// The main function of a relay, which joins its standard input and output to the agent in `folder`.
[[noreturn]] void run_relay(const std::string& folder);

/// Tells the agent in `folder` to end, if there is one, and waits a while until it and its workers have.
void dismiss_agent(const std::string& folder);

}  // namespace launcher
