// A TCP proxy on loopback, which records what passes and may alter it.
#pragma once

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <fstream>
#include <functional>
#include <lockstep/base/file.hpp>
#include <sstream>
#include <string>
#include <thread>

#include "support/network.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {

/// A process that passes every connection to its address on to a loopback port.
class Relay {
 public:
  enum class From : std::uint8_t { dialler, listener };

  /// Called for each byte, with its offset in its direction of its connection.
  using Edit = std::function<void(From from, std::size_t offset, char& byte)>;

  explicit Relay(std::uint16_t target, const Edit& edit = {}) : process_{[&] { return serve(target, edit); }} {}

  [[nodiscard]] std::string address() const { return port_.addresses()[0]; }

  /// All that has passed so far.
  [[nodiscard]] std::string seen() const {
    std::ostringstream all;
    all << std::ifstream{scratch_.path("seen"), std::ios::binary}.rdbuf();
    return all.str();
  }

 private:
  [[noreturn]] std::string serve(std::uint16_t target, const Edit& edit) const {
    const detail::File record{::open(scratch_.path("seen").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)};
    const auto pass = [&](From from, int source, int sink) {
      std::array<char, 1 << 16> bytes{};
      std::size_t offset = 0;
      for (ssize_t count = 0; (count = ::read(source, bytes.data(), bytes.size())) > 0;) {
        const auto size = static_cast<std::size_t>(count);
        for (std::size_t index = 0; edit && index < size; ++index) edit(from, offset++, bytes[index]);
        if (::write(record.get(), bytes.data(), size) < 0 || ::send(sink, bytes.data(), size, MSG_NOSIGNAL) < 0) break;
      }
      ::shutdown(sink, SHUT_WR);
    };
    port_.occupy(0);
    for (std::deque<detail::File> sockets;;) {
      const int dialler = sockets.emplace_back(port_.accept(0)).get();
      const int listener = sockets.emplace_back(connect_to(target)).get();
      std::thread{pass, From::dialler, dialler, listener}.detach();
      std::thread{pass, From::listener, listener, dialler}.detach();
    }
  }

  Scratch scratch_;
  Ports port_{1};
  Process process_;
};

}  // namespace lockstep::test
