// Ports and hosts for tests. Nothing here reaches beyond loopback and the namespaces that it makes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/base/file.hpp>
#include <string>
#include <vector>

#include "support/process.hpp"

namespace lockstep::test {

/// Loopback ports that are bound but not listening: a worker can listen on one, and nothing else is given it.
class Ports {
 public:
  explicit Ports(std::size_t count);

  [[nodiscard]] std::uint16_t operator[](std::size_t index) const { return numbers_[index]; }
  /// "host:port" for each.
  [[nodiscard]] std::vector<std::string> addresses(const std::string& host = "127.0.0.1") const;
  /// Makes one listen, as another program's would.
  void occupy(std::size_t index) const;
  /// Waits for a connection to one that is occupied.
  [[nodiscard]] detail::File accept(std::size_t index) const;

 private:
  std::vector<detail::File> sockets_;
  std::vector<std::uint16_t> numbers_;
};

/// Connects to a loopback port, waiting until something listens there.
[[nodiscard]] detail::File connect_to(std::uint16_t port);

/// Network namespaces on one bridge, each with an interface called eth0. They have no names, and end with this object.
class Hosts {
 public:
  explicit Hosts(std::size_t count);

  /// False where namespaces cannot be made; a note has then been printed.
  [[nodiscard]] bool exist() const noexcept { return exist_; }
  /// "10.77.0.1" for host 0, and so on.
  [[nodiscard]] static std::string ip(std::size_t host);
  /// That with a port for `worker`: 7000 for worker 0, and so on.
  [[nodiscard]] static std::string address(std::size_t host, std::size_t worker);
  /// Moves the calling process to a host.
  void enter(std::size_t host) const;
  /// Runs a shell command on a host, and says whether it succeeded.
  [[nodiscard]] bool run(std::size_t host, const std::string& command) const;

 private:
  std::deque<Process> keepers_;  // one for each host, and a last one for the bridge
  bool exist_ = false;
};

}  // namespace lockstep::test
