// Answering the calls to a worker's port.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/connection.hpp>
#include <lockstep/net/frame.hpp>
#include <lockstep/net/handshake.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <lockstep/net/sockets.hpp>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// Accepts connections and takes each through the handshake. One that sends nothing, or garbage, is dropped and delays
/// nobody. It must outlive the run of its `io_context`.
class Listener {
 public:
  struct Handlers {
    /// Must give the connection new handlers, release it, drop it or `refuse` it.
    std::function<void(Connection&, const Doorkeeper&)> on_guest;
    /// With the rank that the caller claims.
    std::function<void(std::size_t, const Refusal&)> on_refused;
    /// Whether the job has failed or a worker has left it.
    std::function<bool()> is_ending;
    std::function<void(const std::string&)> warn;
    /// As in `Connection::Handlers`.
    std::function<void(File, const FrameHeader&)> on_other_generation{};
  };

  Listener(Acceptor acceptor, const ControlPlan& plan, std::uint32_t generation, Handlers handlers)
      : acceptor_{std::move(acceptor)},
        pause_{acceptor_.get_executor()},
        plan_{&plan},
        generation_{generation},
        handlers_{std::move(handlers)} {
    if (acceptor_.is_open()) accept();
  }

  /// A connection that another listener has accepted, and read `header` from.
  void adopt(File connected, const FrameHeader& header) {
    Socket socket{acceptor_.get_executor()};
    asio::error_code error;
    socket.assign(Tcp::v4(), connected.get(), error);  // NOLINT(bugprone-unused-return-value); any family will do
    if (error) return;
    connected.release();
    await_handshake(std::move(socket), header);
  }

  void stop() {
    ::shutdown(acceptor_.native_handle(), SHUT_RDWR);  // or a forked child's copy would keep the port
    close(acceptor_);
  }

  /// Tells both sides why. A worker that is only looking for its own chief is no news here.
  void refuse(Connection& from, const Hello& hello, const Refusal& refusal) {
    // The caller most likely wants this worker's next strategy, on the same port, and will call again.
    if (handlers_.is_ending()) return from.drop();
    if (!refusal.other_job || hello.intent != Intent::search) {
      warn_once(text(refusal.why, " It called from ", from.remote_host(), "."));
      handlers_.on_refused(hello.from, refusal);
    }
    from.send(refusal);
    from.finish();
  }

 private:
  /// Beyond one for each worker. The oldest goes first, since a worker needs only a moment.
  static constexpr std::size_t kMostStrangers = 128;
  /// So that a stranger can fill neither the log nor memory.
  static constexpr std::size_t kMostWarnings = 64;
  static constexpr std::chrono::milliseconds kPause{100};

  /// Lives as long as the connection's first handlers do.
  struct Stranger {
    Stranger(const ControlPlan& plan, const Executor& executor, const std::shared_ptr<Connection>& own)
        : doorkeeper{plan}, deadline{executor, plan.settings.liveness_timeout}, connection{own} {}

    Doorkeeper doorkeeper;
    Timer deadline;
    std::weak_ptr<Connection> connection;
    TimePoint accepted = Clock::now();
    bool has_spoken = false;
  };

  void accept() {
    acceptor_.async_accept([this](const asio::error_code& error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (!error) await_handshake(std::move(socket));
      if (!error || (error == asio::error::no_descriptors && drop_idle_stranger())) {
        accept();
        return;
      }
      warn_once("cannot accept a connection: " + error.message() + "; see ulimit -n");
      pause_.expires_after(kPause);  // trying again at once would spin
      pause_.async_wait([this](const asio::error_code&) { accept(); });
    });
  }

  /// Whatever goes wrong here goes wrong at every new attempt.
  void warn_once(const std::string& warning) {
    if (warnings_.size() < kMostWarnings && warnings_.insert(warning).second) handlers_.warn(warning);
  }

  static void drop(const std::weak_ptr<Stranger>& pending) {
    const auto stranger = pending.lock();
    const auto connection = stranger ? stranger->connection.lock() : nullptr;
    if (connection) connection->drop();
  }

  /// Drops the oldest that has had time to speak and has not, if there is one.
  bool drop_idle_stranger() {
    const auto idle = std::ranges::find_if(strangers_, [](const std::weak_ptr<Stranger>& pending) {
      const auto stranger = pending.lock();
      return stranger && !stranger->has_spoken && Clock::now() - stranger->accepted >= kPause;
    });
    if (idle == strangers_.end()) return false;
    drop(*idle);
    strangers_.erase(idle);
    return true;
  }

  void make_room() {
    const std::size_t most = plan_->addresses.size() + kMostStrangers;
    if (strangers_.size() < most) return;
    std::erase_if(strangers_, [](const std::weak_ptr<Stranger>& pending) { return pending.expired(); });
    if (strangers_.size() < most || drop_idle_stranger()) return;
    drop(strangers_.front());
    strangers_.pop_front();
  }

  void await_handshake(Socket socket, const std::optional<FrameHeader>& header = {}) {
    make_room();
    configure(socket);
    const auto connection = std::make_shared<Connection>(std::move(socket), generation_);
    const auto stranger = std::make_shared<Stranger>(*plan_, acceptor_.get_executor(), connection);
    strangers_.emplace_back(stranger);
    stranger->deadline.async_wait([pending = strangers_.back()](const asio::error_code&) { drop(pending); });
    connection->listen(
        {.on_message = [this, stranger](Connection& from, const Message& message) { hear(from, *stranger, message); },
         .on_closed =
             [this, host = connection->remote_host()](const Closure& closure) {
               if (closure.cause != Closure::Cause::other_version) return;
               warn_once(text(plan_->name(plan_->self), " refused a worker at ", host, ": ", closure.why, "."));
             },
         .on_other_generation = handlers_.on_other_generation},
        header);
  }

  void hear(Connection& from, Stranger& stranger, const Message& message) {
    stranger.has_spoken = true;
    const Doorkeeper& doorkeeper = stranger.doorkeeper;
    std::visit(Overloaded{[&](const Challenge& challenge) { from.send(challenge); },
                          [&](Doorkeeper::Guest) { handlers_.on_guest(from, doorkeeper); },
                          [&](const Refusal& refusal) { refuse(from, doorkeeper.hello(), refusal); },
                          [&](OutOfTurn) { from.drop(); }},
               stranger.doorkeeper.received(message));
  }

  Acceptor acceptor_;
  Timer pause_;
  const ControlPlan* plan_;
  std::uint32_t generation_;
  Handlers handlers_;
  std::deque<std::weak_ptr<Stranger>> strangers_;
  std::set<std::string> warnings_;
};

}  // namespace lockstep::detail
