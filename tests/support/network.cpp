#include "support/network.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <lockstep/base/text.hpp>
#include <stdexcept>
#include <thread>
#include <utility>

namespace lockstep::test {
namespace {

using detail::File;
using detail::text;

sockaddr_in loopback(std::uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return address;
}

File open_socket() {
  File socket{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (!socket) throw std::runtime_error{"no socket"};
  return socket;
}

std::string keep_a_namespace() {
  Process::say(::unshare(CLONE_NEWNET) == 0 ? "made" : "refused");
  wait_for_ever();
}

}  // namespace

Ports::Ports(std::size_t count) {
  while (sockets_.size() < count) {
    File socket = open_socket();
    sockaddr_in address = loopback(0);
    socklen_t length = sizeof address;
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    const int on = 1;  // set after the bind, so that the kernel picks a port that is wholly free
    if (::bind(socket.get(), generic, length) != 0 || ::getsockname(socket.get(), generic, &length) != 0 ||
        ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0) {
      throw std::runtime_error{"no free port"};
    }
    numbers_.push_back(ntohs(address.sin_port));
    sockets_.push_back(std::move(socket));
  }
}

std::vector<std::string> Ports::addresses(const std::string& host) const {
  std::vector<std::string> all;
  all.reserve(numbers_.size());
  for (const std::uint16_t port : numbers_) all.push_back(text(host, ":", port));
  return all;
}

void Ports::occupy(std::size_t index) const {
  if (::listen(sockets_[index].get(), SOMAXCONN) != 0) throw std::runtime_error{"cannot listen"};
}

File Ports::accept(std::size_t index) const { return File{::accept(sockets_[index].get(), nullptr, nullptr)}; }

File connect_to(std::uint16_t port) {
  const sockaddr_in address = loopback(port);
  for (int attempt = 0; attempt < 3000; ++attempt) {
    File socket = open_socket();
    if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return socket;
    std::this_thread::sleep_for(std::chrono::milliseconds{10});
  }
  throw std::runtime_error{text("nothing listens on port ", port)};
}

Hosts::Hosts(std::size_t count) {
  while (keepers_.size() <= count) {
    if (keepers_.emplace_back(keep_a_namespace).next_line() == "made") continue;
    std::puts("SKIPPED: network namespaces cannot be made here; that takes root");
    return;
  }
  exist_ = run(count, "ip link add switch type bridge && ip link set switch up");
  for (std::size_t host = 0; exist_ && host < count; ++host) {
    exist_ = run(count, text("ip link add port", host, " up master switch type veth peer name eth0 netns ",
                             keepers_[host].id())) &&
             run(host, text("ip address add ", ip(host), "/24 dev eth0 && ip link set eth0 up && ip link set lo up"));
  }
  if (!exist_) throw std::runtime_error{"cannot join the namespaces; is iproute2 installed?"};
}

std::string Hosts::ip(std::size_t host) { return text("10.77.0.", host + 1); }

std::string Hosts::address(std::size_t host, std::size_t worker) { return text(ip(host), ":", 7000 + worker); }

void Hosts::enter(std::size_t host) const {
  const File space{::open(text("/proc/", keepers_[host].id(), "/ns/net").c_str(), O_RDONLY | O_CLOEXEC)};
  if (::setns(space.get(), CLONE_NEWNET) != 0) throw std::runtime_error{"cannot enter the namespace"};
}

bool Hosts::run(std::size_t host, const std::string& command) const {
  Process shell{[&]() -> std::string {
    enter(host);
    ::execl("/bin/sh", "sh", "-c", command.c_str(), nullptr);
    return "no shell";
  }};
  return shell.finish().empty();
}

}  // namespace lockstep::test
