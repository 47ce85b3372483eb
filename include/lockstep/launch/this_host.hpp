// What the launcher needs to know of the machine that it runs on.
#pragma once

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <lockstep/core/environment.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/host_list.hpp>
#include <lockstep/launch/hosts.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace lockstep::detail::launcher {

[[nodiscard]] inline utsname this_system() {
  utsname system{};
  ::uname(&system);
  return system;
}

[[nodiscard]] inline std::string working_folder() {
  std::error_code ignored;
  return std::filesystem::current_path(ignored);
}

/// An IP address as text; empty for any other kind.
[[nodiscard]] inline std::string numeric(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return {};
  std::array<char, NI_MAXHOST> name{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(address, size, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  return name.data();
}

[[nodiscard]] inline bool is_loopback_name(std::string_view name) {
  return lowered(name) == "localhost" || name == "::1" ||
         (name.starts_with("127.") && name.find_first_not_of("0123456789.") == std::string_view::npos);
}

/// `hosts`, with all that name this machine marked and made one. No name is looked up, since that can take long.
[[nodiscard]] inline std::vector<Host> with_local_marked(const std::vector<Host>& hosts) {
  const std::string own = lowered(this_system().nodename);
  const std::string own_short = own.substr(0, own.find('.'));
  std::vector<std::string> names{own, own_short, own_short + ".local"};
  if (ifaddrs* interfaces = nullptr; ::getifaddrs(&interfaces) == 0) {
    for (const ifaddrs* at = interfaces; at != nullptr; at = at->ifa_next) names.push_back(numeric(at->ifa_addr));
    ::freeifaddrs(interfaces);
  }
  std::vector<Host> marked;
  for (Host host : hosts) {
    const bool is_here = is_loopback_name(host.name) || std::ranges::count(names, lowered(host.name)) > 0;
    host.is_local = is_here && host.user.empty() && host.ssh_port == 0;
    add_host(marked, host);
  }
  return marked;
}

struct FoundProgram {
  std::string path{};
  int error = 0;  ///< As `errno`.
};

/// Looks for `name` as a shell does.
[[nodiscard]] inline FoundProgram find_program(const std::string& name, const std::string& search_path) {
  const auto check = [](const std::string& path) {
    struct stat facts{};
    if (::stat(path.c_str(), &facts) != 0) return errno;
    if (S_ISDIR(facts.st_mode)) return EISDIR;
    return ::access(path.c_str(), X_OK) == 0 ? 0 : errno;
  };
  if (name.find('/') != std::string::npos) return {name, check(name)};
  for (const std::string& folder : split(search_path, ":")) {
    if (const std::string path = text(folder, "/", name); check(path) == 0) return {path};
  }
  return {name, ENOENT};
}

[[nodiscard]] inline FoundProgram find_program(const std::string& name) {
  return find_program(name, process_environment("PATH").value_or("/usr/local/bin:/usr/bin:/bin"));
}

/// `bytes` from the kernel's generator, 256 at most, in hexadecimal.
[[nodiscard]] inline std::string random_hex(std::size_t bytes) {
  std::vector<std::uint8_t> random(bytes);
  if (::getentropy(random.data(), bytes) != 0) throw Error{"the system gives no random numbers: " + error_text(errno)};
  constexpr std::string_view digits = "0123456789abcdef";
  std::string out;
  for (const std::uint8_t byte : random) out += {digits[byte / 16U], digits[byte % 16U]};
  return out;
}

}  // namespace lockstep::detail::launcher
