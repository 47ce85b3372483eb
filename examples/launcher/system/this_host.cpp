#include "launcher/system/this_host.hpp"

#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <lockstep/base/random_token.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <span>
#include <system_error>

#include "launcher/library.hpp"
#include "launcher/options/host_list.hpp"

namespace launcher {

using lockstep::detail::crc32c;
using lockstep::detail::random_token;

utsname this_system() {
  utsname system{};
  ::uname(&system);
  return system;
}

std::string working_folder() {
  std::error_code ignored;
  return std::filesystem::current_path(ignored);
}

std::string numeric(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return {};
  std::array<char, NI_MAXHOST> name{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(address, size, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  return name.data();
}

std::vector<Host> with_local_marked(const std::vector<Host>& hosts) {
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

FoundProgram find_program(const std::string& name, const std::string& search_path) {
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

FoundProgram find_program(const std::string& name) {
  return find_program(name, process_environment("PATH").value_or("/usr/local/bin:/usr/bin:/bin"));
}

std::string digest_of_file(const std::string& path) {
  const File file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  std::vector<std::byte> block(std::size_t{1} << 18U);
  std::uint32_t crc = 0;
  for (std::int64_t size = 0;;) {
    const ssize_t count = ::read(file.get(), block.data(), block.size());
    if (count <= 0) return count == 0 ? text(hex(crc, 8), "/", size) : "";
    crc = crc32c(std::span{block}.first(static_cast<std::size_t>(count)), crc);
    size += count;
  }
}

std::string random_hex(std::size_t bytes) {
  std::string out;
  while (out.size() < 2 * bytes) out += hex(random_token(), 16);
  return out;
}

}  // namespace launcher
