// What the launcher needs to know of the machine that it runs on.
#pragma once

#include <sys/socket.h>
#include <sys/utsname.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/hosts.hpp"

namespace launcher {

[[nodiscard]] utsname this_system();

[[nodiscard]] std::string working_folder();

/// An IP address as text; empty for any other kind.
[[nodiscard]] std::string numeric(const sockaddr* address);

/// `hosts`, with all that name this machine marked and made one. No name is looked up, since that can take long.
[[nodiscard]] std::vector<Host> with_local_marked(const std::vector<Host>& hosts);

/// The result of looking for a program.
struct FoundProgram {
  std::string path{};
  int error = 0;  ///< As `errno`.
};

/// Looks for `name` as a shell does.
[[nodiscard]] FoundProgram find_program(const std::string& name, const std::string& search_path);

[[nodiscard]] FoundProgram find_program(const std::string& name);

/// A file's CRC-32C and size, which guard against a mistake but not an attack. Empty if it cannot be read.
[[nodiscard]] std::string digest_of_file(const std::string& path);

/// `bytes` from the kernel's generator, a multiple of 8, in hexadecimal.
[[nodiscard]] std::string random_hex(std::size_t bytes);

}  // namespace launcher
