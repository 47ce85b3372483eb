// A worker's one listening port.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/connection.hpp>
#include <lockstep/net/frame.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/sockets.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// Accepts connections and hands each on with its first message. One that sends nothing, or garbage, is dropped and
/// delays nobody. It must outlive the run of its `io_context`.
class Listener {
 public:
  /// Must give the connection new handlers, release it or drop it.
  using Greeter = std::function<void(Connection&, const Message&)>;

  Listener(Acceptor acceptor, std::uint32_t generation, Duration patience, Greeter greeter,
           std::function<void(const std::string&)> warn)
      : acceptor_{std::move(acceptor)},
        pause_{acceptor_.get_executor()},
        generation_{generation},
        patience_{patience},
        greeter_{std::move(greeter)},
        warn_{std::move(warn)} {
    accept();
  }

  void stop() { close(acceptor_); }

 private:
  void accept() {
    acceptor_.async_accept([this](const asio::error_code& error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (!error) {
        await_greeting(std::move(socket));
        accept();
        return;
      }
      // Most likely out of descriptors, so trying again at once would spin.
      warn_once("cannot accept a connection: " + error.message() + "; see ulimit -n");
      pause_.expires_after(std::chrono::milliseconds{100});
      pause_.async_wait([this](const asio::error_code&) { accept(); });
    });
  }

  /// Whatever goes wrong here goes wrong at every new attempt.
  void warn_once(const std::string& warning) {
    if (std::exchange(last_warning_, warning) != warning) warn_(warning);
  }

  void await_greeting(Socket socket) {
    configure(socket);
    const auto connection = std::make_shared<Connection>(std::move(socket), generation_);
    // The handlers own the timer, so replacing them cancels it.
    const auto deadline = std::make_shared<Timer>(acceptor_.get_executor(), patience_);
    deadline->async_wait([stray = std::weak_ptr{connection}, pending = std::weak_ptr{deadline}](const auto&) {
      const auto silent = stray.lock();
      if (silent && !pending.expired()) silent->drop();
    });
    connection->listen(
        {.on_message = [this, deadline](Connection& from, const Message& first) { greeter_(from, first); },
         .on_closed =
             [this](std::string_view why) {
               if (why == kOtherVersion) warn_once(text("dropped a worker's connection: ", why));
             }});
  }

  Acceptor acceptor_;
  Timer pause_;
  std::uint32_t generation_;
  Duration patience_;
  Greeter greeter_;
  std::function<void(const std::string&)> warn_;
  std::string last_warning_;
};

}  // namespace lockstep::detail
