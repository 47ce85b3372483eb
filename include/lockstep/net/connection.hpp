// A TCP connection that carries control messages.
#pragma once

#include <lockstep/net/sockets.hpp>
// Asio's other headers come after ours, which prepares for them.
#include <asio/read.hpp>
#include <asio/write.hpp>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <lockstep/core/file.hpp>
#include <lockstep/net/frame.hpp>
#include <lockstep/net/message.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// Lives as long as it is reading or writing, or someone holds it. It never reads past the end of a frame.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Handlers {
    std::function<void(Connection&, Message)> on_message;
    /// Called at most once, and not after `drop` or `release`.
    std::function<void(const Closure&)> on_closed;
    /// If there is one, it takes over a connection whose frame is of another generation, just after that header.
    std::function<void(File, const FrameHeader&)> on_other_generation{};
  };

  Connection(Socket socket, std::uint32_t generation) : socket_{std::move(socket)}, generation_{generation} {}

  /// Starts reading. May be called again, from a handler too, to replace the handlers. `header` is the first
  /// frame's, if another connection has read that.
  void listen(Handlers handlers, const std::optional<FrameHeader>& header = {}) {
    const bool first = handlers_ == nullptr;
    handlers_ = std::make_shared<Handlers>(std::move(handlers));
    if (!first) return;
    header_ = header.value_or(FrameHeader{});
    header ? read_body() : read_header();
  }

  /// The other end has passed the handshake, so it may send long messages.
  void trust() noexcept { longest_body_ = kMaxBody; }

  /// Ends the connection if what is sent is not taken for that long. TCP alone would try for minutes, ever more rarely.
  void give_up_after(Duration limit) {
    const auto millis = static_cast<int>(
        std::min<std::int64_t>(std::chrono::ceil<std::chrono::milliseconds>(limit).count(), INT32_MAX));
    ::setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_USER_TIMEOUT, &millis, sizeof millis);
  }

  void send(Message message) { send(std::make_shared<const std::string>(encode(std::move(message), generation_))); }

  /// For a frame that goes to many.
  void send(std::shared_ptr<const std::string> frame) {
    if (finishing_ || !is_open()) return;
    outbox_.push_back(std::move(frame));
    if (outbox_.size() == 1) write();
  }

  /// Sends what is queued and then the end of the stream. The connection closes when the other side does the same:
  /// closing with input unread would reset it, and could take the last messages with it.
  void finish() {
    finishing_ = true;
    asio::error_code ignored;
    if (outbox_.empty()) socket_.shutdown(Socket::shutdown_send, ignored);  // NOLINT(bugprone-unused-return-value)
  }

  void drop() { close(socket_); }

  /// Gives up the socket once all that is queued has been sent. Call it from the handler of the last message that was
  /// meant for this object.
  void release(std::function<void(File)> take) {
    take_ = std::move(take);
    if (outbox_.empty()) hand_over();
  }

  /// The address of this end. For a connection that was dialled, that is the one of the route to the other.
  [[nodiscard]] asio::ip::address local_address() const {
    asio::error_code ignored;
    return socket_.local_endpoint(ignored).address();
  }

  /// For messages.
  [[nodiscard]] std::string remote_host() const {
    asio::error_code ignored;
    const std::string host = socket_.remote_endpoint(ignored).address().to_string();
    constexpr std::string_view mapped = "::ffff:";
    return host.starts_with(mapped) ? host.substr(mapped.size()) : host;
  }

  [[nodiscard]] bool is_open() const { return socket_.is_open(); }

 private:
  void hand_over() {
    asio::error_code ignored;
    if (is_open()) std::exchange(take_, nullptr)(File{socket_.release(ignored)});
  }

  void read_header() {
    asio::async_read(socket_, asio::buffer(&header_, sizeof header_),
                     [self = shared_from_this()](const asio::error_code& error, std::size_t) {
                       if (self->still_good(error)) self->read_body();
                     });
  }

  void read_body() {
    if (handlers_->on_other_generation && header_.generation != generation_ &&
        !fault_of(header_, header_.generation, longest_body_)) {
      asio::error_code ignored;
      return handlers_->on_other_generation(File{socket_.release(ignored)}, header_);
    }
    if (const auto fault = fault_of(header_, generation_, longest_body_)) {
      fault->cause == Closure::Cause::other_version ? show_own_version(*fault) : end(*fault);
      return;
    }
    body_.resize(header_.length);
    asio::async_read(socket_, asio::buffer(body_),
                     [self = shared_from_this()](const asio::error_code& error, std::size_t) {
                       if (self->still_good(error)) self->deliver();
                     });
  }

  /// Any frame tells the other end. Its input is then read to the end, since closing on that would reset the frame
  /// away.
  void show_own_version(const Closure& fault) {
    send(Refusal{});
    finish();
    const auto handlers = std::exchange(handlers_, std::make_shared<Handlers>(Handlers{{}, [](const Closure&) {}}));
    body_.resize(kMaxHandshakeBody);
    asio::async_read(socket_, asio::buffer(body_),
                     [self = shared_from_this(), handlers](const asio::error_code&, std::size_t) { self->drop(); });
    handlers->on_closed(fault);
  }

  void deliver() {
    auto message = decode(header_.kind, body_);
    if (!message) {
      end({Closure::Cause::malformed, "it sent a malformed message"});
      return;
    }
    const auto handlers = handlers_;  // alive even if it replaces itself
    handlers->on_message(*this, std::move(*message));
    if (is_open() && !take_) read_header();
  }

  // A failed write is left for the reader to find, after the messages that may explain it.
  void write() {
    asio::async_write(socket_, asio::buffer(*outbox_.front()),
                      [self = shared_from_this()](const asio::error_code&, std::size_t) {
                        self->outbox_.pop_front();
                        if (!self->outbox_.empty()) {
                          self->write();
                        } else if (self->take_) {
                          self->hand_over();
                        } else if (self->finishing_) {
                          self->finish();
                        }
                      });
  }

  bool still_good(const asio::error_code& error) {
    if (error) end({Closure::Cause::closed, ending_of(error)});
    return is_open();
  }

  void end(const Closure& closure) {
    if (!is_open()) return;
    drop();
    handlers_->on_closed(closure);
  }

  Socket socket_;
  std::uint32_t generation_;
  std::shared_ptr<Handlers> handlers_;
  FrameHeader header_;
  std::string body_;
  std::uint32_t longest_body_ = kMaxHandshakeBody;
  std::deque<std::shared_ptr<const std::string>> outbox_;
  std::function<void(File)> take_;
  bool finishing_ = false;
};

}  // namespace lockstep::detail
